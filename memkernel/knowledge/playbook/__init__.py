"""The motifs that come with the package."""

import tomllib
from importlib.resources import files

from memkernel.errors import MemkernelError
from memkernel.records import Lesson, Provenance


def texts() -> dict[str, str]:
    """By the name of the file."""
    paths = sorted(files(__package__).iterdir(), key=lambda path: path.name)
    return {p.name: p.read_text(encoding="utf-8") for p in paths if p.name.endswith(".toml")}


def lessons() -> dict[str, Lesson]:
    """By id."""
    found = {}
    for name, text in texts().items():
        provenance = Provenance(origin="starter", path=name)
        try:
            for table in tomllib.loads(text).get("motif", []):
                id = table.pop("id")
                found[id] = Lesson(**table, provenance=provenance)
        except (ValueError, KeyError) as error:
            raise MemkernelError(f"The playbook's file {name} is not valid: {error}") from error
    return found
