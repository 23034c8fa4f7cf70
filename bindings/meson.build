python = import('python').find_installation(pure: false)

source = custom_target(
  input: ['generate.py', neat_headers],
  output: '_neat.c',
  command: [python, '@INPUT0@', '@OUTPUT@', neat_headers],
)

# A top-level module, so that `import neatctl` also works from a source tree.
python.extension_module(
  '_neat',
  [source, 'hold.c', 'module.c', 'port.c', 'stages.c', 'window.c'],
  c_args: ['-Wno-unused-parameter', '-Wno-missing-field-initializers'],
  include_directories: [neat_include, '../libneat'],
  link_with: neat_objects,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: neat_dependencies,
  install: true,
)

install_subdir(
  '../neatctl',
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: [
    '__pycache__',
    'cli/__pycache__',
    'diagnosis/__pycache__',
    'memory/__pycache__',
    'pipeline/__pycache__',
    'stages/__pycache__',
  ],
)
