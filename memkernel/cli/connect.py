"""Which memory a command works on."""

from typing import TYPE_CHECKING

from memkernel.errors import InputError

if TYPE_CHECKING:
    from memkernel.client import Client
    from memkernel.memory import Memory


def open_memory() -> "Memory | Client":
    from memkernel.settings import Settings

    if Settings().url:
        from memkernel.client import Client

        return Client()
    from memkernel.memory import Memory

    return Memory()


def require_local(command: str) -> None:
    from memkernel.settings import Settings

    if Settings().url:
        raise InputError(f"{command} works on the store itself; unset MEMKERNEL_URL to run it here")
