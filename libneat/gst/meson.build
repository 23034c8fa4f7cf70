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

gst_include = include_directories('.', '../include')
gst_sources = files('allocator.c', 'wrapper.c', 'pool.c')
bridge_header = files('bridge/bridge.h')
bridge_sources = files(
  'bridge/bridge.c',
  'bridge/camera.c',
  'bridge/capture.c',
  'bridge/decoders.c',
  'bridge/feed.c',
  'bridge/registry.c',
  'bridge/rtsp.c',
  'bridge/settings.c',
  'bridge/sink.c',
  'bridge/pools.c',
  'bridge/v4l2_output.c',
)
# neatsink and neatsrc, with the parts of the bridge that they use.
element_sources = files(
  'bridge/frame.c',
  'bridge/in_flight.c',
  'bridge/outgoing.c',
  'bridge/picture.c',
  'plugin/elements.c',
  'plugin/memory.c',
  'plugin/neatsink.c',
  'plugin/neatsrc.c',
)

# The library, the plugin and the bridge may share a process, where a GType's name can be taken
# only once. So the last two rename the types.
own_types = {}
foreach owner : ['Plugin', 'Bridge']
  renames = []
  foreach name : ['Allocator', 'Pool', 'DmaBufMemory', 'PlainMemory']
    renames += [f'-DNeat@name@=Neat@owner@@name@', f'-DNeat@name@Class=Neat@owner@@name@Class']
  endforeach
  if owner == 'Bridge'
    foreach name : ['Sink', 'SinkClass', 'Src', 'SrcClass']
      renames += f'-DGstNeat@name@=NeatBridgeChannel@name@'
    endforeach
  endif
  own_types += {owner: renames}
endforeach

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
  shared_module(
    'gstneat',
    [gst_sources, element_sources, 'plugin/plugin.c'],
    c_args: [own_types['Plugin'], '-DNEAT_VERSION="@0@"'.format(meson.project_version())],
    include_directories: gst_include,
    link_with: libneat,
    link_args: [
      '-Wl,--version-script=' + meson.current_source_dir() / 'plugin/plugin.map',
      '-Wl,--no-undefined',
    ],
    link_depends: 'plugin/plugin.map',
    dependencies: gst_dependencies,
    install: true,
    install_dir: get_option('libdir') / 'gstreamer-1.0',
  )
  install_headers('../include/neat/gst.h', subdir: 'neat')
  import('pkgconfig').generate(
    libneat_gst,
    description: 'A GStreamer allocator and buffer pool over neat segments',
    requires: [libneat, 'gstreamer-1.0'],
  )
endif
