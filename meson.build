project(
  'neat',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release'],
)

add_project_arguments('-D_GNU_SOURCE', '-D_FILE_OFFSET_BITS=64', language: 'c')
cc = meson.get_compiler('c')

subdir('libneat')
if get_option('python')
  subdir('libneat/vulkan')
  subdir('bindings')
endif
