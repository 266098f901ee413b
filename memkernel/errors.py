"""Errors that a user can act on. Each message names the cause and the remedy."""


class MemkernelError(Exception):
    """The job could not be done."""


class InputError(MemkernelError, ValueError):
    """What was asked is wrong, or cannot be done on this machine."""


class NotFoundError(InputError):
    """An id names nothing in the memory."""
