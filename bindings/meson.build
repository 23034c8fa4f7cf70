python = import('python').find_installation(pure: false)

source = custom_target(
  input: ['generate.py', neat_headers],
  output: '_neat.c',
  command: [python, '@INPUT0@', '@OUTPUT@', neat_headers],
)

sources = files(
  'buffer.c',
  'job.c',
  'mapping.c',
  'module.c',
  'pool_channel.c',
  'preprocess.c',
  'tensor.c',
  'top_k.c',
)

# A top-level module, so that `import neatctl` also works from a source tree.
extension = python.extension_module(
  '_neat',
  [source, sources],
  c_args: ['-Wno-unused-parameter', '-Wno-missing-field-initializers'],
  include_directories: [neat_include, '../libneat'],
  link_whole: neat_objects,
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'extension.map',
    '-Wl,-soname,_neat.so',
    '-Wl,-Bsymbolic',
  ],
  link_depends: 'extension.map',
  dependencies: neat_dependencies,
  install: true,
)

# Apart, so that only a program that asks for a camera needs GStreamer. It calls the libneat in
# _neat, which the loader knows by its soname, since Python has imported that first.
if has_gstreamer
  bridge = custom_target(
    input: ['generate.py', bridge_header],
    output: '_neat_gst.c',
    command: [python, '@INPUT0@', '@OUTPUT@', bridge_header],
  )
  python.extension_module(
    '_neat_gst',
    [bridge, gst_sources, element_sources, bridge_sources],
    c_args: ['-Wno-unused-parameter', '-Wno-missing-field-initializers', own_types['Bridge']],
    include_directories: gst_include,
    link_args: extension.full_path(),
    link_depends: extension,
    dependencies: gst_dependencies,
    install: true,
  )
endif

# Apart for the same reason.
if has_vulkan
  vulkan_module = custom_target(
    input: ['generate.py', vulkan_header],
    output: '_neat_vulkan.c',
    command: [python, '@INPUT0@', '@OUTPUT@', vulkan_header],
  )
  python.extension_module(
    '_neat_vulkan',
    [vulkan_module, vulkan_sources],
    c_args: ['-Wno-unused-parameter', '-Wno-missing-field-initializers'],
    include_directories: vulkan_include,
    link_args: extension.full_path(),
    link_depends: extension,
    dependencies: [vulkan, neat_dependencies],
    install: true,
  )
endif

install_subdir(
  '../neatctl',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: run_command(
    'find', '../neatctl', '-name', '__pycache__', '-printf', '%P\n',
    check: true,
  ).stdout().split(),
)
