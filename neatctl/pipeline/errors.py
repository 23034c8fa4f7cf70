"""What can go wrong in a pipeline, beyond the errors of memory."""

from neatctl.errors import NeatError, SegmentFullError


class PlanError(NeatError):
    """The stages do not fit together, the memory, or the conversion policy."""


class NoRoomError(PlanError, SegmentFullError):
    """The plan's pools do not fit."""


class CopyError(NeatError, AssertionError):
    """Bytes were copied inside `zero_copy`. Test runners take it for a failed assertion."""


class SourceError(NeatError):
    """A source can't be opened, or ended badly after the frames that it had."""


class ModelError(NeatError):
    """A model can't be loaded or run, or is not one that takes an image."""
