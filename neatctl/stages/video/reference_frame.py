"""A decoder's frame in a neat buffer."""

from __future__ import annotations

from typing import Any

from neatctl.errors import AccessError
from neatctl.memory.mapping import MapMode, Mapping
from neatctl.memory.tensor import Tensor


class ReferenceFrame(Tensor):
    """A picture in a neat buffer that must not change, since a decoder predicts from it."""

    __slots__ = ()

    @classmethod
    def of(cls, picture: Tensor) -> ReferenceFrame:
        """Return a hold of its own on the picture."""
        return cls(picture._memory.share(), picture._geometry, owner=True)

    @property
    def readonly(self) -> bool:
        return True

    def map(self, mode: MapMode | None = None, **options: Any) -> Mapping:
        if mode not in (None, MapMode.READ):
            raise AccessError(
                "this frame is read-only (the decoder may still predict from it). Map it with "
                "MapMode.READ, and write to a tensor of your own"
            )
        return super().map(MapMode.READ, **options)

    def poke(self, index: Any, value: Any) -> None:
        self.map(MapMode.WRITE)

    def share(self, *, readonly: bool = False) -> Tensor:
        return self.of(self)

    __copy__ = share
