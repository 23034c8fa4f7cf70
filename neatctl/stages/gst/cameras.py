"""Finds the cameras of this machine, and the path that each would take. Starts none of them."""

from __future__ import annotations

import errno
import grp
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

from neatctl._text import printable
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.planner.board import Board
from neatctl.stages.gst import loader, v4l2
from neatctl.stages.gst.modes import JPEG, Choice, Mode, Wish, choose, names

LIBCAMERA = "libcamera:"
# Builds of libcamerasrc that capture into a pool that they are offered have this property.
POOL_PROPERTY = "external-buffer-mode"
GET_LIBCAMERA = "sudo apt install gstreamer1.0-libcamera libcamera-ipa"
GET_JPEG_DECODER = "sudo apt install gstreamer1.0-plugins-good"
NO_EXPORT = "this machine has no memory that neat can export: load the module, or allow a dma-heap"


class Camera(NamedTuple):
    device: str
    """What `CameraInput` takes."""
    name: str = ""
    driver: str = ""
    modes: tuple[Mode, ...] = ()
    path: str | None = None
    why: str = ""
    """Why it takes the pool path, or why it can't."""
    problem: str | None = None
    needs_graph: bool = False
    has_signal: bool = False

    @property
    def is_libcamera(self) -> bool:
        return self.device.startswith(LIBCAMERA)

    def choose(self, wish: Wish) -> Choice | None:
        """The best mode for `wish`. A JPEG mode is left for last while its decoder is missing."""
        choice = choose(self.modes, wish)
        if choice and choice.mode.format == JPEG and not _has_element("jpegdec"):
            return choose([mode for mode in self.modes if mode.format != JPEG], wish) or choice
        return choice


class Survey(NamedTuple):
    cameras: list[Camera]
    gstreamer: str | None = None
    """Its version."""
    problem: str | None = None
    """Why GStreamer can't be used; `fix` has the commands."""
    fix: tuple[str, ...] = ()
    libcamera: bool = False


def survey() -> Survey:
    """List every camera. Those that V4L2 drives are listed even without GStreamer."""
    try:
        found = Survey(_libcameras(), loader.version(), None, (), _has_libcamera())
    except loader.GStreamerMissing as missing:
        found = Survey([], None, missing.problem, missing.fix)
    nodes = list(_nodes())
    # Each camera of libcamera's has several such nodes, which are of no use by themselves.
    graphs = [] if found.cameras else [_as_graph(n) for n in nodes if n.needs_graph][:1]
    usable = [*(n for n in nodes if not n.needs_graph), *found.cameras]
    return found._replace(cameras=[*map(_in_default_mode, usable), *graphs])


def _in_default_mode(camera: Camera) -> Camera:
    choice = None if camera.problem else camera.choose(Wish())
    if choice and choice.mode.format == JPEG:
        return camera._replace(path="pool", why="its JPEG frames are decoded into neat's buffers")
    return camera


def find(device: str | None) -> Camera:
    """The camera of that name, or the first that works. Raises `SourceError` if there is none."""
    if device is None:
        # libcamera takes long to start, so it is asked only if V4L2 has nothing.
        usable = (n for n in _nodes() if not (n.problem or n.needs_graph))
        found = [*itertools.islice(usable, 1)]
        found = found or _libcameras() or survey().cameras
        if not found:
            more = "" if _has_libcamera() else f" For a MIPI CSI camera, run: {GET_LIBCAMERA}"
            raise SourceError(f"there is no camera: neither V4L2 nor libcamera has one.{more}")
        camera = found[0]
    elif device.startswith("/dev/") or os.path.exists(device):
        camera = _node(device)[0]
    else:
        camera = _named(device)
    if camera.has_signal:
        camera = _following_signal(camera)
    if camera.problem:
        raise SourceError(f"can't use the camera {printable(camera.device)}: {camera.problem}")
    return camera


def _following_signal(camera: Camera) -> Camera:
    try:
        v4l2.follow_signal(camera.device)
    except OSError as error:
        if error.errno in (errno.ENOLINK, errno.ENOLCK, errno.ERANGE):
            problem = "its input has no signal that it can take. Check the cable and the sender"
            return camera._replace(problem=problem)
        return camera._replace(problem=_denial(camera.device, error))
    return _node(camera.device)[0]


def _named(device: str) -> Camera:
    name = device.removeprefix(LIBCAMERA)
    known = _libcameras()
    for camera in known:
        if device == camera.device or name == camera.name:
            return camera
    if not _has_libcamera() and name != device:
        problem = f"GStreamer has no libcamerasrc. On Debian or Ubuntu, run: {GET_LIBCAMERA}"
        return Camera(device, problem=problem)
    return Camera(device, problem=f"there is no such camera. {_others(known)}")


def _others(libcameras: list[Camera] | None = None) -> str:
    found = [*(node for node in _nodes() if not node.needs_graph), *(libcameras or ())]
    return f"There is {', '.join(c.device for c in found)}" if found else "See: neatctl cameras"


def _nodes() -> Iterator[Camera]:
    found = (_node(path, hint=False) for path in v4l2.paths())
    return (camera for camera, is_camera in found if is_camera)


def _node(path: str, hint: bool = True) -> tuple[Camera, bool]:
    """Also whether it is worth listing."""
    try:
        node = v4l2.query(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTDIR):
            others = f". {_others()}" if hint else ""
            return Camera(path, problem=f"there is no such device{others}"), False
        return Camera(path, problem=_denial(path, error)), True
    if node is None:
        problem = "it is not a V4L2 device that captures video. See: neatctl cameras"
        return Camera(path, problem=problem), False
    camera = Camera(
        path,
        node.name,
        node.driver,
        node.modes,
        needs_graph=node.needs_graph,
        has_signal=node.has_signal,
    )
    readable = [mode for mode in node.modes if mode.native]
    if not readable:
        others = printable(" ".join(dict.fromkeys(mode.format for mode in node.modes)))
        problem = f"neat reads none of its formats ({others or 'it has none'})"
        camera = camera._replace(problem=problem)
    elif all(mode.separate for mode in readable):
        camera = camera._replace(path="copy", why="its driver puts each plane in its own buffer")
    elif not node.takes_dmabufs:
        camera = camera._replace(path="import", why="its driver takes no DMA-BUFs")
    else:
        camera = _with_pool(camera)
    return camera, node.has_input


def can_export() -> bool:
    """Whether neat can make DMA-BUFs on this machine."""
    board = Board()
    return board.kernel or any(name.startswith(("dmabuf:", "ion:")) for name in board.backings)


def _with_pool(camera: Camera) -> Camera:
    if can_export():
        return camera._replace(path="pool", why="it captures into neat's DMA-BUFs")
    return camera._replace(path="import", why=NO_EXPORT)


def _denial(path: str, error: OSError) -> str:
    problem = str(error.strerror).lower()
    if error.errno != errno.EACCES:
        return problem
    try:
        group = grp.getgrgid(os.stat(path).st_gid).gr_name
    except (KeyError, OSError):
        group = "root"
    if group == "root":
        return f"{problem}. Ask root for read and write access to it"
    return f"{problem}. Run `sudo usermod -aG {group} $USER`, and log in again"


def _as_graph(camera: Camera) -> Camera:
    how = "finds no camera in it" if _has_libcamera() else f"is missing. Run: {GET_LIBCAMERA}"
    return camera._replace(path=None, why="", problem=f"it needs libcamera, which {how}")


def _has_libcamera() -> bool:
    return _has_element("libcamerasrc")


def _has_element(factory: str) -> bool:
    try:
        return loader.has_element(factory)
    except loader.GStreamerMissing:
        return False


def _libcameras() -> list[Camera]:
    # It reads this once, and by default tells of every step on stderr.
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:ERROR")
    text = loader.take_text(loader.load().lib.bridge_list_devices(b"libcameraprovider"))
    found: dict[str, list[Mode]] = {}
    for line in text.split("\n")[:-1]:
        if not line.startswith("\t"):
            modes = found[line] = []
            continue
        native, *numbers = line.split()
        least_w, most_w, least_h, most_h = map(int, numbers)
        modes.append(Mode(*names(native), range(least_w, most_w + 1), range(least_h, most_h + 1)))
    cameras = [
        Camera(f"{LIBCAMERA}{index}", name, "libcamera", tuple(modes))
        for index, (name, modes) in enumerate(found.items())
    ]
    if cameras and loader.has_element("libcamerasrc", POOL_PROPERTY):
        return list(map(_with_pool, cameras))
    why = f"this libcamerasrc has no {POOL_PROPERTY}"
    return [camera._replace(path="import", why=why) for camera in cameras]
