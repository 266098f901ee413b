"""The harness on a Ray cluster. Only `connection` imports Ray."""

from memkernel.errors import MemkernelError


class LostError(MemkernelError):
    """A node or its worker gave no answer. It says nothing about any kernel."""
