"""Serve an MP4's H.264 at rtsp://127.0.0.1:PORT/clip, and print the port.

Usage: rtsp_server.py VIDEO PORT [USER PASSWORD]. It runs on Debian's Python, which has GStreamer's
bindings, and ends with its stdin.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

video, port, *login = sys.argv[1:]
Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch("( filesrc name=file ! qtdemux ! rtph264pay name=pay0 config-interval=-1 )")
factory.connect(
    "media-constructed",
    lambda _, media: media.get_element().get_by_name("file").set_property("location", video),
)
if login:
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.add_basic(GstRtspServer.RTSPAuth.make_basic(*login), token)
    server.set_auth(auth)
    rights = "viewer, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(rights))
server.get_mount_points().add_factory("/clip", factory)
assert server.attach(None)
print(server.get_bound_port(), flush=True)
loop = GLib.MainLoop()
GLib.io_add_watch(0, GLib.PRIORITY_DEFAULT, GLib.IO_HUP, lambda *_: loop.quit())
loop.run()
