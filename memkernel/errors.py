"""Errors that a user can act on. Each message names the cause and the remedy."""


class MemkernelError(Exception):
    """The job could not be done."""


class UnavailableError(MemkernelError):
    """The database is down or busy, and the same call may work later."""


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
