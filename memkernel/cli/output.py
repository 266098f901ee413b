"""How every command ends: one JSON document or text, and a short message for an error."""

import functools
import json
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer

from memkernel.errors import InputError, MemkernelError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]


def print_json(document: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(document, indent=2, default=to_jsonable_python))


def printable(text: str) -> str:
    """Stored text must not be able to steer a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else "\ufffd" for c in text)


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def run(**options: Any) -> None:
        from pydantic import ValidationError

        def fail(message: str, status: int) -> NoReturn:
            if options["as_json"]:
                print_json({"error": message})
            print(f"memkernel: {printable(message)}", file=sys.stderr)
            raise typer.Exit(status)

        try:
            command(**options)
        except MemkernelError as error:
            fail(str(error), 2 if isinstance(error, InputError) else 1)
        except ValidationError as error:
            first = error.errors()[0]
            fail(f"{'.'.join(map(str, first['loc'])) or error.title}: {first['msg']}", 2)
        except KeyboardInterrupt:
            fail("interrupted; every finished attempt is recorded, and `list` shows them", 130)

    return run
