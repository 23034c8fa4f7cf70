"""Whether GStreamer and the cameras can be used. Both are optional, so never `failed`."""

import contextlib
import importlib
from collections.abc import Iterator

from neatctl._native import decode
from neatctl.diagnosis.finding import Finding, Result, as_root
from neatctl.diagnosis.machine import Machine

_NO_CAMERA = Finding(
    "cameras", "note", "none", "If one is attached, load its driver or apply its overlay."
)


def check_media(machine: Machine) -> Iterator[Finding]:
    # Starting GStreamer scans every plugin, which takes a slow board minutes the first time.
    nodes = any(name.startswith(("video", "media")) for name in machine.names("/dev"))
    if not nodes and (version := _version_unstarted()):
        yield Finding("gstreamer", "ok", version)
        yield _NO_CAMERA
        return

    from neatctl.stages.gst.cameras import survey

    found = survey()
    # Warn only on a board with the module: a laptop's webcam is seldom meant for neat.
    trouble: Result = "warning" if machine.loaded and found.cameras else "note"
    if found.problem:
        fix = "On Debian or Ubuntu:" if found.fix else "Try it alone, with gst-inspect-1.0."
        commands = [
            as_root(command.removeprefix("sudo "))[0] if command.startswith("sudo ") else command
            for command in found.fix
        ]
        yield Finding("gstreamer", trouble, found.problem, fix, tuple(commands))
    else:
        libcamera = f"{'with' if found.libcamera else 'without'} libcamerasrc"
        yield Finding("gstreamer", "ok", f"{found.gstreamer}, {libcamera}")

    if not found.cameras:
        yield _NO_CAMERA
    if any(not camera.problem for camera in found.cameras):
        trouble = "note"  # The others may be an infrared sensor, or a stage of an ISP.
    for camera in found.cameras:
        subject = f"{camera.device} ({camera.name})" if camera.name else camera.device
        if camera.problem:
            cause, _, way_out = camera.problem.partition(". ")
            fix = way_out or "See what it offers: neatctl cameras"
            yield Finding("cameras", trouble, f"{subject}: {cause}", fix)
        elif camera.path == "copy":
            fix = "Give CameraInput allow_cpu_fallback=True."
            yield Finding("cameras", "note", f"{subject} needs a copy: {camera.why}", fix)
        else:
            yield Finding("cameras", "ok", f"{subject}, by the {camera.path} path")


def _version_unstarted() -> str | None:
    with contextlib.suppress(ImportError):
        bridge = importlib.import_module("_neat_gst")
        return decode(bridge.ffi.gc(bridge.lib.bridge_version(), bridge.lib.bridge_free_text))
    return None
