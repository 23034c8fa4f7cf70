"""The boxes that `preprocess` cuts from a frame, and the items of a batch that it fills."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neatctl._native import integer
from neatctl.errors import InvalidArgumentError
from neatctl.memory.geometry import Geometry
from neatctl.memory.tensor import Tensor


def box_array(regions: ArrayLike) -> NDArray[np.float64]:
    """Return the boxes as an array of `struct neat_box`. libneat checks their values."""
    try:
        boxes = np.ascontiguousarray(regions, np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidArgumentError(
            f"regions must be boxes of four numbers, (x0, y0, x1, y1): {error}"
        ) from None
    if boxes.shape != (0,) and boxes.shape[1:] != (4,):
        raise InvalidArgumentError(
            f"regions has shape {boxes.shape}. Give a list of boxes, [(x0, y0, x1, y1), ...]"
        )
    return boxes


def batch_size(geometry: Geometry) -> int:
    """Return how many items a tensor holds."""
    return geometry.shape[0] if len(geometry.shape) == 4 else 1


def item_stride(geometry: Geometry) -> int:
    """Return the bytes from one item to the next, or 0 if there is only one."""
    return geometry.strides[0] if batch_size(geometry) > 1 else 0


def batch_items(batch: Tensor, slot: Any, count: int) -> tuple[Tensor, int]:
    """Return what to map to write `count` items from `slot` on, and their offset in the mapping."""
    geometry = batch._geometry
    size, first = batch_size(geometry), integer(slot, "slot")
    if first + count > size:
        raise InvalidArgumentError(
            f"the tensor is a batch of {size}, so {count} from slot {first} on do not fit. "
            "Give fewer regions, a lower slot or a larger batch"
        )
    if size > 1 and geometry.strides[0] <= 0:
        raise InvalidArgumentError(
            f"can't use a batch with strides {geometry.strides}: no stride may be 0 or negative"
        )
    if batch.borrowed or count in (0, size):
        return batch, first * item_stride(geometry)
    # Mapping only these items limits cache maintenance to them.
    return batch.narrow(first, count), 0
