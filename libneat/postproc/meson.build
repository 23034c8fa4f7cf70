# The scans of a head are plain loops, which the compiler vectorises only at -O3.
neat_parts += static_library(
  'neat-postproc',
  'boxes.c',
  'head.c',
  'top_k.c',
  c_args: ['-O3', '-fno-semantic-interposition'],
  include_directories: neat_private_include,
  dependencies: neat_dependencies,
  pic: true,
)
