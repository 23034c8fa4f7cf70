"""FFmpeg's `get_buffer2`, the callback by which a decoder is given memory for each picture.

PyAV does not expose it, and no header says which FFmpeg a wheel carries. So the three fields that
are needed are found by the values that FFmpeg's own functions say they hold. Only the head of
`AVFrame` is declared, which has stood still since FFmpeg 2.
"""

from __future__ import annotations

import errno
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from neatctl._native import libav
from neatctl.errors import UnsupportedError

_DIRECT_RENDERING = 1 << 1  # AV_CODEC_CAP_DR1
_WORDS_SEARCHED = 96
_DECLARATIONS = """
typedef struct {
    uintptr_t data[8];
    int linesize[8];
    void *extended_data;
    int width, height, nb_samples, format;
} AVFrame;
int avcodec_default_get_buffer2(void *context, AVFrame *frame, int flags);
void avcodec_align_dimensions2(void *context, int *width, int *height, int alignments[8]);
void avcodec_flush_buffers(void *context);
const char *av_get_pix_fmt_name(int format);
AVFrame *av_frame_alloc(void);
int av_frame_get_buffer(AVFrame *frame, int align);
uintptr_t av_frame_get_plane_buffer(AVFrame *frame, int plane);
void av_frame_free(AVFrame **frame);
uintptr_t av_buffer_alloc(size_t size);
uintptr_t av_buffer_ref(uintptr_t buffer);
int av_buffer_get_ref_count(uintptr_t buffer);
void av_buffer_unref(uintptr_t *buffer);
"""


class Request(NamedTuple):
    """A picture that the decoder is about to write, with the margins that it works in."""

    format: str
    width: int
    height: int
    alignment: int


class Grant(NamedTuple):
    addresses: Sequence[int]
    strides: Sequence[int]
    owner: object
    """Kept for as long as the decoder, or a frame of it, refers to the memory."""


class Allocator:
    """Makes a PyAV decoder that has yet to decode take its pictures from `allocate`.

    That is called on any of the decoder's threads, but on one at a time. If it returns None,
    FFmpeg allocates. What it raises fails the picture, and is raised again by `collect`.
    """

    def __init__(self, av: Any, decoder: Any, allocate: Callable[[Request], Grant | None]) -> None:
        if not decoder.codec.capabilities & _DIRECT_RENDERING:
            raise UnsupportedError(f"FFmpeg's {decoder.name} decoder writes only to its own memory")
        self._decoder = decoder
        self._allocate: Callable[[Request], Grant | None] | None = allocate
        self._lent: dict[int, object] = {}
        self._errors: list[BaseException] = []
        try:
            self._ffi, self._lib, self._buf_word = _library(av.codec.context.__file__)
            self._context, self._word = self._find_callback()
            self._callback = self._ffi.callback(
                "int(void *, AVFrame *, int)", self._get_buffer, -errno.ENOMEM, self._note_error
            )
        except (OSError, AttributeError, LookupError, MemoryError) as error:
            raise UnsupportedError(
                f"the decoders of PyAV {av.__version__} can't be given memory here ({error})"
            ) from None
        self._default = self._context[self._word]
        self._context[self._word] = int(self._ffi.cast("uintptr_t", self._callback))

    def collect(self) -> None:
        """Release the pictures that the decoder is done with, and raise what `allocate` raised."""
        self._sweep()
        if self._errors:
            raise self._errors.pop()

    def close(self) -> None:
        """Let the decoder's threads finish, and restore FFmpeg's allocator.

        An old PyAV joins those threads with the GIL held, so a callback would deadlock it.
        """
        if self._decoder.is_open:
            self._lib.avcodec_flush_buffers(self._context)
        self._context[self._word] = self._default
        while self._lent:
            self._unref(self._lent.popitem()[0])
        self._errors.clear()
        self._allocate = self._callback = None

    def _find_callback(self) -> tuple[Any, int]:
        """Return the AVCodecContext as an array of words, and the index of `get_buffer2`."""
        address = libav.codec_context(self._decoder)
        default = int(self._ffi.cast("uintptr_t", self._lib.avcodec_default_get_buffer2))
        words = libav.peek_words(address, _WORDS_SEARCHED)
        if default not in words:
            raise LookupError("its get_buffer2 was not found")
        return self._ffi.cast("uintptr_t *", address), words.index(default)

    def _get_buffer(self, context: Any, frame: Any, flags: int) -> int:
        ffi, lib = self._ffi, self._lib
        self._sweep()
        size, alignments = ffi.new("int[]", [frame.width, frame.height]), ffi.new("int[8]")
        lib.avcodec_align_dimensions2(context, size, size + 1, alignments)
        name = ffi.string(lib.av_get_pix_fmt_name(frame.format)).decode()
        grant = self._allocate and self._allocate(Request(name, size[0], size[1], max(alignments)))
        if grant is None:
            return int(lib.avcodec_default_get_buffer2(context, frame, flags))
        # FFmpeg counts the frame's references on this one-byte AVBuffer. The count is polled,
        # since a callback at the last release could come after the interpreter has exited.
        if not (token := lib.av_buffer_alloc(1)):
            raise MemoryError
        if not (theirs := lib.av_buffer_ref(token)):
            self._unref(token)
            raise MemoryError
        self._lent[token] = grant.owner
        ffi.cast("uintptr_t *", frame)[self._buf_word] = theirs
        frame.data, frame.linesize = list(grant.addresses), list(grant.strides)
        frame.extended_data = frame.data
        return 0

    def _sweep(self) -> None:
        for token in list(self._lent):
            # Taken out first, since two threads may sweep.
            if (owner := self._lent.pop(token, None)) is None:
                continue
            if self._lib.av_buffer_get_ref_count(token) > 1:
                self._lent[token] = owner
            else:
                self._unref(token)

    def _unref(self, token: int) -> None:
        self._lib.av_buffer_unref(self._ffi.new("uintptr_t *", token))

    def _note_error(self, _: object, error: BaseException, __: object) -> None:
        self._errors[:] = [error.with_traceback(None)]


@functools.cache
def _library(extension: str) -> tuple[Any, Any, int]:
    """The FFmpeg that this extension is linked to, and at which word an AVFrame has `buf`."""
    import cffi  # Its parser is slow to load, and most runs never come here.

    ffi: Any = cffi.FFI()
    ffi.cdef(_DECLARATIONS)
    lib = ffi.dlopen(extension)
    frame = lib.av_frame_alloc()
    try:
        frame.width, frame.height, frame.format = 64, 2, 0
        if lib.av_frame_get_buffer(frame, 0) or frame.extended_data != frame.data:
            raise LookupError("its AVFrame is not as expected")
        words = ffi.cast("uintptr_t *", frame)
        buffer = lib.av_frame_get_plane_buffer(frame, 0)
        for index in range(_WORDS_SEARCHED):
            if words[index] == buffer:
                return ffi, lib, index
        raise LookupError("its AVFrame has no buffers")
    finally:
        lib.av_frame_free(ffi.new("AVFrame **", frame))
