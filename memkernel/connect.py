"""Opens the memory that the settings name: a team's service, or else the local store."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from memkernel.client import Client
    from memkernel.memory import Memory, Operations

# Both have the same methods, which raise the same errors.
MemoryLike: TypeAlias = "Operations | Client"


def open_memory() -> "Memory | Client":
    from memkernel.settings import Settings

    if Settings().url:
        from memkernel.client import Client

        return Client()
    from memkernel.memory import Memory

    return Memory()
