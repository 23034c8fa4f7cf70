"""Opening a video's container with PyAV, and what it says of how the frames are shown."""

from __future__ import annotations

from typing import IO, Any, NamedTuple

from neatctl._native import libav
from neatctl.memory.foreign.pyav import orientation
from neatctl.pipeline.errors import SourceError
from neatctl.stages._support import quoted

_OPTIONS = {
    "protocol_whitelist": "file",  # A playlist must not reach the network.
    "pattern_type": "none",  # "%d" in a name is not a pattern.
    "flv_full_metadata": "1",  # It has the size of the file.
}


class Display(NamedTuple):
    """How a container has one video stream shown."""

    size: tuple[int, int]
    """The width and height of a decoded frame."""
    crop: tuple[int, ...]
    """The pixels to hide at its top, bottom, left and right."""
    rotation: int
    mirror: bool


def open_container(av: Any, file: str | IO[bytes]) -> Any:
    # The prefix keeps "12:30.mp4" from being read as a protocol.
    source = f"file:{file}" if isinstance(file, str) else file
    return av.open(source, container_options=_OPTIONS, metadata_errors="replace")


def video_streams(av: Any, container: Any) -> list[Any]:
    cover = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover]


def check_dolby_vision(decoder: Any, name: str) -> None:
    profile, compatibility = libav.dolby_vision(decoder) or (0, 0)
    # The other profiles have a base layer in plain SDR, HLG or PQ.
    if profile == 5 or (profile in (10, 20) and not compatibility):
        raise SourceError(
            f"{name} is Dolby Vision of profile {profile}, which would come out in green "
            "and purple. Convert it to SDR or HDR10, as FFmpeg's libplacebo filter does"
        )


def read_displays(av: Any, path: str) -> set[Display]:
    """One for each video stream, or none if FFmpeg can't read the file. Refuses Dolby Vision 5."""
    try:
        container = open_container(av, path)
    except (av.FFmpegError, OSError, UnicodeError):
        return set()
    displays = set()
    with container:
        for stream in video_streams(av, container):
            if decoder := stream.codec_context:
                check_dolby_vision(decoder, quoted(path))
                size, crop = (decoder.width, decoder.height), libav.container_crop(decoder)
                displays.add(Display(size, crop, *orientation(libav.container_matrix(decoder))))
    return displays
