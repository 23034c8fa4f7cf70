"""The user's meta, which travels with a buffer through a channel as JSON."""

import dataclasses
import json
from typing import Any

import numpy as np

from neatctl.errors import InvalidArgumentError


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if hasattr(type(value), "__json__"):  # Such as a Detection, whose mask is compressed.
        return value.__json__()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"it holds a {type(value).__name__}")


_encoder = json.JSONEncoder(separators=(",", ":"), default=_plain)


def encode_meta(meta: Any) -> bytes:
    """Return the user's meta as JSON."""
    try:
        return _encoder.encode(meta).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(
            f"can't send this meta: {error}. Use dicts, lists, text, numbers and numpy arrays"
        ) from error
