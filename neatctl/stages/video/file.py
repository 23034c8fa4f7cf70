"""Frames from a video file: borrowed from the decoder, or decoded where a device can read them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from neatctl._libraries import require
from neatctl._native import libav
from neatctl.errors import UnsupportedError
from neatctl.imaging.preprocess import preprocess
from neatctl.memory.foreign import pyav
from neatctl.memory.foreign.borrow import crop_image
from neatctl.memory.image import ImageFormat, describe
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.contract import MemoryContract, StageContext
from neatctl.pipeline.errors import SourceError
from neatctl.pipeline.sample import Sample
from neatctl.pipeline.spec import TensorSpec
from neatctl.pipeline.stage import Source
from neatctl.pipeline.tracing.collector import Conversion, ConversionKind
from neatctl.stages._support import check_file, check_threads, picture_settings, quoted
from neatctl.stages.video import alpha
from neatctl.stages.video.decoder import Decoder
from neatctl.stages.video.still import Still, open_still

_PHOTOS = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".tif", ".tiff", ".heic", ".avif")
_COLOUR_TAGS = ("matrix", "range", "siting", "transfer", "peak_nits", "primaries")
_SHAPE_TAGS = ("rotation", "mirror", "pixel_aspect")


class VideoFile(Source):
    """Decode a video with FFmpeg, or a picture or an animation with Pillow.

    `threads` is for the decoder, which by default uses every core. The other arguments override
    what the file says, as in `Tensor.borrow`. If a device or an external engine reads a video's
    frames, they are decoded straight into `nv12_decode`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        matrix: str | None = None,
        range: str | None = None,
        rotation: int | None = None,
        mirror: bool | None = None,
        pixel_aspect: float | None = None,
        transfer: str | None = None,
        primaries: str | None = None,
    ) -> None:
        self.path = check_file(path, "video", SourceError)
        self._threads = check_threads(threads)
        self._overrides: dict[str, Any] = {
            "matrix": matrix,
            "range": range,
            "rotation": rotation,
            "mirror": mirror,
            "pixel_aspect": pixel_aspect,
            "transfer": transfer,
            "primaries": primaries,
        }
        describe("I420", 2, 2, (), (), **self._overrides)  # To refuse a bad one now.
        self._av = require("av", "reading video", oldest=(14, 1))
        self._length: int | None = None

    @property
    def length(self) -> int | None:
        return self._length

    def open(self) -> None:
        self._pid = os.getpid()
        self._decoder: Decoder | Still = self._open_still() or self._open_video()
        self._length = self._decoder.length
        self._conversions: list[Conversion] = []
        self._stored: ImageFormat | None = None  # The decoder's, if the frame is made from it.
        self._refusal = ""

    def _open_video(self) -> Decoder:
        return Decoder(self._av, self.path, self._threads)

    def _open_still(self) -> Still | None:
        """Return None for a video, which may also be pictures end to end, as raw MJPEG is."""
        still = open_still(self.path) if os.path.isfile(self.path) else None
        if still is None or still.is_multi_picture_jpeg or self.path.lower().endswith(_PHOTOS):
            return still
        with contextlib.suppress(SourceError), contextlib.closing(self._open_video()) as video:
            if video.is_picture_stream():
                still.close()
                return None
        return still

    def close(self) -> None:
        if self._pid != os.getpid():  # A forked child would wait for threads that it lacks.
            return
        self._decoder.close()
        del self._decoder

    def samples(self) -> Iterator[Sample]:
        decoder, is_first = None, True
        while decoder is not self._decoder:
            decoder = self._decoder
            fps = None if isinstance(decoder, Still) else decoder.fps
            for picture, pts in self._pictures(decoder):
                if is_first:  # Only a decoded frame tells what the later stages will get.
                    is_first, self._refusal = False, self._restart_in_place(TensorSpec.of(picture))
                    if decoder is not self._decoder:
                        break
                self._borrowed = picture.borrowed
                yield Sample(picture, pts=pts, fps=fps)

    def _pictures(self, decoder: Decoder | Still) -> Iterator[tuple[Tensor, float | None]]:
        if isinstance(decoder, Still):
            yield from decoder.pictures(**self._overrides)
            return
        # Not kept in `self`: it has threads, which a forked child that freed it would wait for.
        reformatter = self._av.video.reformatter.VideoReformatter()
        tags = self._overrides | {
            "pixel_aspect": self._overrides["pixel_aspect"] or decoder.pixel_aspect
        }
        for frame, pts in decoder.frames():
            picture = self._as_shown(frame, reformatter, tags)
            if any(decoder.crop):
                picture = Tensor(*crop_image(picture.map(), *decoder.crop), owner=True)
            yield decoder.direct.adopt(picture) if decoder.direct else picture, pts

    def _restart_in_place(self, spec: TensorSpec) -> str:
        """If hardware reads the frames, start again in memory that it reaches, or say why not."""
        hardware = [contract for contract in self.reader_contracts(spec) if contract.needs_segment]
        if not hardware:
            return ""
        if all(contract.in_place or contract.dense for contract in hardware):
            return "its readers need a copy anyway, to change it or to have it dense"
        if isinstance(self._decoder, Still):
            return "Pillow decodes only into its own memory"
        if self._stored:
            return "the CPU makes opaque sRGB of it"
        if self._decoder.is_pipe:
            return "a pipe can't be read again from its first frame"
        decoder = self._open_video()
        try:
            decoder.render_directly(self, spec)
            decoder, self._decoder = self._decoder, decoder
        except UnsupportedError as error:
            return str(error)
        finally:
            decoder.close()
        return ""

    def contract(self, context: StageContext) -> MemoryContract:
        assert context.frame is not None
        assert context.frame.image is not None
        image = self._stored or context.frame.image
        settings = {"codec": self._decoder.codec} | picture_settings(image)
        direct = self._decoder.direct if isinstance(self._decoder, Decoder) else None
        if direct and not self._borrowed:
            why = f"FFmpeg decodes straight into neat buffers. {direct.note}".rstrip(". ")
            settings |= {"path": "pool", "why": why}
        elif direct or self._refusal:
            why = (direct.refusal if direct else self._refusal) or "FFmpeg moved or converted it"
            settings |= {"path": "copy", "why": f"the frame is not decoded in place, since {why}"}
        return dataclasses.replace(
            super().contract(context),
            engine="ffmpeg" if isinstance(self._decoder, Decoder) else "pillow",
            allocator="the decoder",
            conversions=self._conversions,
            settings=settings,
            assumed=[name for name in image.assumed if name in settings],
        )

    def _as_shown(self, frame: Any, reformatter: Any, tags: dict[str, Any]) -> Tensor:
        """Borrow the frame or, if it is transparent, make opaque sRGB of it."""
        self._conversions, self._stored = [], None
        try:
            pyav.check_colour(libav.frame_tags(frame), tags["matrix"], tags["transfer"])
        except UnsupportedError as error:
            raise SourceError(f"can't read {quoted(self.path)}: {error}") from None
        picture = self._borrow(frame, reformatter, tags)
        opacity = alpha.transparency(frame, picture)
        if opacity is None:
            return picture

        image = self._stored = picture.image
        assert image is not None
        pixels = np.empty((image.height, image.width, 3), np.uint8)
        reason, remedy = "Transparency is shown over white", "Encode the video without alpha"
        with self._converting(image.format, "RGB", pixels.nbytes, reason, remedy):
            unturned = Tensor.borrow(
                picture.map().planes,
                image.format,
                **{name: getattr(image, name) for name in _COLOUR_TAGS},
            )
            preprocess(unturned, pixels, fit="stretch")
            pixels = alpha.over_white(pixels, opacity)
        return Tensor.borrow(pixels, "RGB", **{name: getattr(image, name) for name in _SHAPE_TAGS})

    def _borrow(self, frame: Any, reformatter: Any, tags: dict[str, Any]) -> Tensor:
        try:
            return Tensor.borrow(frame, **tags)
        except UnsupportedError:
            pass
        # YUV stays YUV, so that the matrix and the range are applied as for any other frame.
        old = frame.format
        if old.is_rgb or old.has_palette or old.name.startswith("xyz"):
            new, pixel_bytes = "rgb24", 3
        elif len(old.components) <= 2:
            new, pixel_bytes = "gray", 1
        elif old.components[0].bits > 8:
            new, pixel_bytes = "yuv444p10le", 6
        else:
            new, pixel_bytes = "yuvj444p" if old.name.startswith("yuvj") else "yuv444p", 3
        nbytes = frame.width * frame.height * pixel_bytes
        reason = f"Preprocessing does not read {old.name} in place"
        try:
            with self._converting(old.name, new, nbytes, reason, "Encode the video as yuv420p"):
                frame = reformatter.reformat(frame, format=new)
        except self._av.FFmpegError as error:
            raise SourceError(f"can't convert {old.name} frames: {error.strerror}") from None
        return Tensor.borrow(frame, **tags)

    def _converting(
        self, src: str, dst: str, nbytes: int, reason: str, remedy: str
    ) -> contextlib.AbstractContextManager[object]:
        """Record a conversion of this frame, in the plan and in the ledger."""
        conversion = Conversion(
            kind=ConversionKind.CONVERT,
            src=src,
            dst=dst,
            bytes_copied=nbytes,
            reason=reason,
            remedy=remedy,
        )
        self._conversions.append(conversion)
        return self.copying(conversion)
