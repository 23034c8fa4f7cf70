"""What can go wrong in a pipeline, beyond the errors of memory."""

from neatctl.memory.errors import NeatError


class PlanError(NeatError):
    """The stages do not fit together, the memory, or the conversion policy."""


class SourceError(NeatError):
    """A source can't be opened, or ended badly after the frames that it had."""


class ModelError(NeatError):
    """A model can't be loaded or run, or is not one that takes an image."""
