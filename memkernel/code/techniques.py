"""The named kinds of change, and the detectors for tags, from `techniques.toml`."""

import tomllib
from importlib.resources import files
from typing import Any

from pydantic import Field

from memkernel.records import Language, Record


class Detector(Record):
    """When a tag holds: any one of these is enough."""

    languages: tuple[Language, ...] = ("c", "cuda", "triton", "torch")
    names: str | None = None
    pragma: str | None = None
    c: tuple[dict[str, Any], ...] = ()
    python: tuple[dict[str, Any], ...] = ()
    flags: tuple[str, ...] = ()
    idiom: str | None = None
    analysis: str | None = None


class Technique(Detector):
    title: str
    when: str
    description: str
    avoid: str
    priority: int = 0
    requires: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    cures: str | None = None
    words: str | None = None
    fewer: str | None = None
    more: str | None = None
    alters: str | None = None
    host: bool = False  # Whether it shows in the code that launches a kernel.
    undo: dict[str, tuple[dict[str, Any], ...]] = Field(default={})

    def wording(self, name: str) -> dict[str, Any]:
        """The words and preconditions of a motif that has none of its own."""
        return {
            "technique": name,
            "title": f"{self.title} when {self.when}",
            "symptom": f"{self.when[0].upper()}{self.when[1:]}. {self.description}",
            "avoid": self.avoid,
            "requires": self.requires,
            "excludes": (*self.excludes, f"uses:{name}"),
        }


_DATA = tomllib.loads((files(__package__) / "techniques.toml").read_text(encoding="utf-8"))
TECHNIQUES = {name: Technique(**table) for name, table in _DATA["technique"].items()}
FACTS = {name: Detector(**table) for name, table in _DATA["fact"].items()}
SIGNS = {name: Detector(**table) for name, table in _DATA["sign"].items()}
