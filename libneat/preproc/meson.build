neat_sources += files('display.c', 'format.c', 'image.c')

# The kernels count on the unrolling of -O3, which a distribution's -O2 would not give them.
neat_parts += static_library(
  'neat-preproc',
  'avx2.c',
  'colour.c',
  'filter.c',
  'frame.c',
  'gather.c',
  'geometry.c',
  'kernels.c',
  'neon.c',
  'overlap.c',
  'plain.c',
  'preprocessor.c',
  'regions.c',
  'resampler.c',
  'tensor.c',
  'tonemap.c',
  'two_pass.c',
  'workers.c',
  c_args: ['-O3', '-fno-math-errno', '-fno-semantic-interposition', '-fno-trapping-math'],
  include_directories: neat_private_include,
  dependencies: neat_dependencies,
  pic: true,
)
