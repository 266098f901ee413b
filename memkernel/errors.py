"""Errors that a user can act on. Each message names the cause and the remedy."""


class MemkernelError(Exception):
    """The job could not be done."""


class UnavailableError(MemkernelError):
    """The database or the service is down or busy, and the same call may work later."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # seconds


class BusyError(UnavailableError):
    """Another writer has held the database for longer than the caller would wait."""


class InputError(MemkernelError, ValueError):
    """What was asked is wrong, or cannot be done on this machine."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(InputError):
    """An id names nothing in the memory."""


class ConflictError(InputError):
    """A key or a name is already in use for something else."""


class ForbiddenError(InputError):
    """The token is missing or wrong, or its role is too low."""
