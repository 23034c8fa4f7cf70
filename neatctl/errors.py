"""The exceptions that neat raises."""


class NeatError(Exception):
    """Base of neat's errors. `errno` is libneat's code, if the error came from there."""

    errno: int | None = None


class InvalidArgumentError(NeatError, ValueError):
    """A name, size, shape or range is not valid."""


class AccessError(NeatError):
    """The CPU level, the tags or the permissions forbid this access."""


class SegmentFullError(NeatError):
    """There is no room for a buffer in its segment, or for a segment in memory."""


class NotFoundError(NeatError):
    """There is no segment, buffer or engine of that name or id."""


class ExistsError(NeatError):
    """The name is taken."""


class BusyError(NeatError):
    """A holder, a view or an engine is in the way."""


class ReleasedError(NeatError):
    """The object was released, closed or destroyed."""


class NeatTimeoutError(NeatError, TimeoutError):
    """A wait ran out."""


class EndOfStreamError(NeatError, EOFError):
    """A channel's publisher has closed, and all that it sent has been received."""


class UnsupportedError(NeatError):
    """This backend, board or format can't do that."""


class BackendError(NeatError):
    """The backend or a device is missing, damaged or out of a resource."""
