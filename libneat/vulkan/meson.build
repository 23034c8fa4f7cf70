vulkan = dependency('vulkan', version: '>=1.1', required: get_option('vulkan'))
glslang = find_program('glslangValidator', native: true, required: get_option('vulkan'))
has_vulkan = vulkan.found() and glslang.found()

if has_vulkan
  vulkan_header = files('engine.h')
  vulkan_include = include_directories('.', '../include', '../src', '../preproc')
  vulkan_sources = files('device.c', 'import.c', 'job.c', 'pipeline.c', 'tables.c')
  vulkan_sources += custom_target(
    input: 'preprocess.comp',
    output: 'preprocess.spv.h',
    command: [glslang, '--quiet', '--target-env', 'vulkan1.1', '--vn', 'preprocess_spirv', '-o', '@OUTPUT@', '@INPUT@'],
  )
endif
