"""Still pictures and animations, read with Pillow as a viewer shows them."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neatctl._libraries import require
from neatctl.memory.foreign.pyav import PRIMARIES, TRANSFERS
from neatctl.memory.tensor import Tensor
from neatctl.pipeline.errors import SourceError
from neatctl.stages._support import quoted

# By Pillow's names. Pillow is not asked to guess: it claims MPEG video, and runs Ghostscript.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM",
    "PPM": rb"P[1-6]\s",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PSD": rb"8BPS",
    "QOI": rb"qoif",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avif)",
    "HEIF": rb"....ftyp(hei[cxms]|mif1)",
}
_SUFFIXES = {".dds": "DDS", ".ico": "ICO", ".pcx": "PCX", ".sgi": "SGI", ".tga": "TGA"}
# The further frames of other kinds are thumbnails, layers, depth maps or gain maps.
_SEQUENCES = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")
# The clockwise turn, and then the mirroring, for each EXIF orientation.
_ORIENTATIONS = {
    2: (0, True),
    3: (180, False),
    4: (180, True),
    5: (90, True),
    6: (90, False),
    7: (270, True),
    8: (270, False),
}
_HEAD_BYTES = 65536
_UNSPECIFIED = 2  # In H.273.
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _PHOTOMETRIC, _ORIENTATION = 254, 258, 262, 274  # TIFF tags


class Still:
    """An open picture file. `open_still` makes one."""

    def __init__(self, path: str, file: IO[bytes], image: Any, head: bytes) -> None:
        self._name, self._file, self._image = quoted(path), file, image
        self._primaries, curve = _colour_codes(image, head)
        self._transfer = TRANSFERS.get(curve)
        self.codec: str = image.format.lower()
        self.length: int | None = None if getattr(image, "is_animated", False) else 1
        self.is_multi_picture_jpeg = "mp" in image.info

    def close(self) -> None:
        self._file.close()

    def pictures(self, **overrides: Any) -> Iterator[tuple[Tensor, float]]:
        """Yield each frame or page, and its time. `overrides` are as for `Tensor.borrow`."""
        given: dict[str, Any] = {"range": "full", "transfer": self._transfer}
        given |= {name: value for name, value in overrides.items() if value is not None}
        milliseconds = 0.0
        with _reading(self._name):
            for image in self._frames():
                profile = None if self._transfer else image.info.get("icc_profile")
                pixels = _pixels(image, profile)
                # `_pixels` has applied a profile, which comes before the file's codes.
                is_coded = not (profile or overrides.get("transfer"))
                primaries = PRIMARIES.get(self._primaries) if is_coded else None
                rotation, mirror = _orientation(image)
                tags = {"rotation": rotation, "mirror": mirror, "primaries": primaries, **given}
                format = "GRAY8" if pixels.ndim == 2 else "RGB"
                yield Tensor.borrow(pixels, format, **tags), milliseconds / 1000
                # Browsers show a frame for 100 ms if it asks for 10 ms or less.
                duration = image.info.get("duration") or 0
                milliseconds += duration if duration > 10 else 100

    def _frames(self) -> Iterator[Any]:
        image = self._image
        if image.format not in _SEQUENCES:
            image.load()
            yield image
            return
        # An animated PNG may start with a picture for viewers that can't animate.
        for index in itertools.count(1 if image.info.get("default_image") else 0):
            try:
                image.seek(index)
            except EOFError:
                if not self._ends_after(index):
                    raise EOFError(f"it stops after frame {index}") from None
                return
            is_thumbnail = image.format == "TIFF" and image.tag_v2.get(_SUBFILE_TYPE, 0) & 1
            if index == 0 or not is_thumbnail:
                image.load()
                yield image

    def _ends_after(self, frames: int) -> bool:
        if self._image.format != "GIF":
            return bool(frames >= getattr(self._image, "n_frames", 1))
        # A GIF has no count, but an empty block and a trailer. Some have padding after that.
        self._file.seek(max(self._file.seek(0, os.SEEK_END) - 4096, 0))
        return b"\0;" in self._file.read()


def open_still(path: str) -> Still | None:
    """Open a regular file. Return None if it is not of a kind that Pillow reads."""
    with contextlib.ExitStack() as cleanup:
        with _reading(quoted(path)):
            file = cleanup.enter_context(open(path, "rb"))
            head = file.read(_HEAD_BYTES)
            file.seek(0)
        kinds = (kind for kind, start in _SIGNATURES.items() if re.match(start, head, re.DOTALL))
        kind = next(kinds, _SUFFIXES.get(os.path.splitext(path)[1].lower()))
        if kind is None:
            return None
        require("PIL", "reading a picture", oldest=(11, 3))
        from PIL import Image, UnidentifiedImageError

        if kind == "HEIF":
            heif = require("pillow_heif", "reading a HEIC picture", extra="heif")
        with _reading(quoted(path)):
            try:
                image = (
                    heif.HeifImageFile(file) if kind == "HEIF" else Image.open(file, "r", [kind])
                )
            except UnidentifiedImageError:
                if kind == "AVIF":  # FFmpeg would give one tile of it.
                    raise
                return None  # Such as a 12-bit JPEG, which FFmpeg reads.
            still = Still(path, file, image, head)
        cleanup.pop_all()
        return still


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Pillow's plugins report a bad file with almost any type of exception."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise SourceError(
            f"the picture {name} is damaged, cut short or not supported ({error})"
        ) from None


def _colour_codes(image: Any, head: bytes) -> tuple[int, int]:
    """Return the H.273 codes of the primaries and the curve. Pillow reports only a HEIC's."""
    codes = []
    if image.format == "HEIF" and (nclx := image.info.get("nclx_profile")):
        codes = [(nclx["color_primaries"], nclx["transfer_characteristics"])]
    elif image.format in ("AVIF", "PNG"):
        found = re.findall(rb"colrnclx\0(.)\0(.)|\0\0\0\x04cICP(.)(.)", head, re.DOTALL)
        pairs = (b"".join(groups) for groups in found)
        codes = [(pair[0], pair[1]) for pair in pairs if pair[1] != _UNSPECIFIED]  # As alpha's is.
    # With a gain map, the file also has the codes of the HDR picture that could be made from it.
    if len({curve for _, curve in codes}) > 1:
        codes = [pair for pair in codes if pair[1] not in TRANSFERS]
    return codes[0] if codes else (_UNSPECIFIED, _UNSPECIFIED)


def _orientation(image: Any) -> tuple[int, bool]:
    try:
        return _ORIENTATIONS[image.getexif()[_ORIENTATION]]
    except Exception:  # As in a viewer, EXIF that is missing or damaged means upright.
        return 0, False


def _pixels(image: Any, profile: bytes | None) -> NDArray[np.uint8]:
    """Return 8-bit grey or RGB, converted from the ICC `profile` to sRGB, and over white."""
    from PIL import Image

    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _eight_bits(image)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in (mode, "CMYK"):
        image = image.convert(mode)
    if profile:
        image = _apply_profile(image, profile)
    if image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is not None:
        image = Image.composite(image, Image.new(image.mode, image.size, "white"), alpha)
    return np.asarray(image)


def _eight_bits(image: Any) -> Any:
    """Scale deep grey, which Pillow's own conversion clips at 255."""
    from PIL import Image

    values, tags = np.asarray(image), getattr(image, "tag_v2", {})
    white = 1 if image.mode == "F" else 2 ** min(tags.get(_BITS_PER_SAMPLE, [16])[0], 16) - 1
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, and nothing says which is "
            "white. Save it with unsigned 8 or 16 bits"
        )
    levels = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == 0:  # WhiteIsZero
        levels = 255 - levels
    if "transparency" in image.info:
        levels[values == image.info["transparency"]] = 255
    return Image.fromarray(levels)


def _apply_profile(image: Any, profile: bytes) -> Any:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, source, srgb, outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):  # Viewers too ignore a profile that does not fit.
        return image
