gst_dependencies = []
has_gstreamer = true
foreach name : ['base', 'video', 'allocators']
  part = dependency(
    f'gstreamer-@name@-1.0',
    version: '>=1.20',
    required: get_option('gstreamer'),
    include_type: 'system',
  )
  gst_dependencies += part
  has_gstreamer = has_gstreamer and part.found()
endforeach

gst_include = include_directories('.', '../include', '../src')
gst_sources = files('allocator.c', 'wrapper.c', 'pool.c')
bridge_header = files('bridge/bridge.h')
bridge_sources = files(
  'bridge/bridge.c',
  'bridge/camera.c',
  'bridge/capture.c',
  'bridge/decoders.c',
  'bridge/frame.c',
  'bridge/in_flight.c',
  'bridge/picture.c',
  'bridge/registry.c',
  'bridge/rtsp.c',
  'bridge/settings.c',
  'bridge/sink.c',
  'bridge/pools.c',
)

if get_option('library') and has_gstreamer
  libneat_gst = shared_library(
    'neat-gst',
    gst_sources,
    include_directories: gst_include,
    link_with: libneat,
    link_args: [
      '-Wl,--version-script=' + meson.current_source_dir() / 'libneat-gst.map',
      # A GType can't be unregistered.
      '-Wl,-z,nodelete',
    ],
    link_depends: 'libneat-gst.map',
    dependencies: gst_dependencies,
    version: meson.project_version(),
    soversion: 0,
    install: true,
  )
  install_headers('../include/neat/gst.h', subdir: 'neat')
  import('pkgconfig').generate(
    libneat_gst,
    description: 'A GStreamer allocator and buffer pool over neat segments',
    requires: [libneat, 'gstreamer-1.0'],
  )
endif
