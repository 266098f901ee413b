"""What `Database` needs of a kind of database, and the JSON that each stores."""

import json
from typing import Any, Protocol

from pydantic_core import PydanticSerializationError, from_json, to_json
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from memkernel.errors import MemkernelError

WAIT_SECONDS = 30  # For another writer.


class Backend(Protocol):
    """Its engine commits each statement, until one of these three begins a transaction."""

    name: str  # For messages, so it holds no password.
    engine: Engine
    reading: str  # One snapshot.
    writing: str  # After every earlier writer has committed, and before any later one begins.
    aside: str  # Beside other writers, where the database allows that.

    def explain(self, error: SQLAlchemyError) -> MemkernelError | None:
        """None for what can only be a fault of ours."""


def dumps(value: Any) -> str:
    """Several times quicker than `json`, which is left only the texts that are not Unicode."""
    try:
        return to_json(value).decode()
    except PydanticSerializationError:
        return json.dumps(value)


def loads(stored: str) -> Any:
    try:
        return from_json(stored)
    except ValueError:
        return json.loads(stored)
