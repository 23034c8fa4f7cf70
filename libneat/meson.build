neat_include = include_directories('include')
neat_private_include = include_directories('include', 'src')
neat_dependencies = [dependency('threads'), cc.find_library('m')]
neat_sources = []
# Static libraries of sources that need compiler flags of their own.
neat_parts = []

subdir('src')
subdir('preproc')
subdir('postproc')

neat_objects = static_library(
  'neat-objects',
  neat_sources,
  c_args: ['-DNEAT_VERSION="@0@"'.format(meson.project_version()), '-fno-semantic-interposition', '-fno-plt'],
  include_directories: neat_private_include,
  dependencies: neat_dependencies,
  link_whole: neat_parts,
  pic: true,
)
neat_headers = files('include/neat/memory.h', 'include/neat/engine.h', 'include/neat/image.h', 'include/neat/preprocess.h', 'include/neat/postprocess.h', 'include/neat/channel.h')

if get_option('library')
  libneat = shared_library(
    'neat',
    link_whole: neat_objects,
    link_args: [
      '-Wl,--version-script=' + meson.current_source_dir() / 'libneat.map',
      # Helper threads and thread destructors run this code, so dlclose must leave it mapped.
      '-Wl,-z,nodelete',
    ],
    link_depends: 'libneat.map',
    dependencies: neat_dependencies,
    version: meson.project_version(),
    soversion: 0,
    install: true,
  )
  install_headers('include/neat.h', 'include/neat.hpp')
  install_headers(neat_headers, subdir: 'neat')
  import('pkgconfig').generate(
    libneat,
    description: 'Tensor memory that the CPU and the devices share',
  )
endif

subdir('gst')
