"""The named kinds of change, and the detectors for tags, from `techniques.toml`."""

import tomllib
from importlib.resources import files
from typing import Any

from memkernel.records import Record


class Detector(Record):
    """When a tag holds: any one of these is enough."""

    c: tuple[dict[str, Any], ...] = ()
    python: tuple[dict[str, Any], ...] = ()
    flags: tuple[str, ...] = ()
    analysis: str | None = None


class Technique(Detector):
    title: str
    description: str


_DATA = tomllib.loads((files(__package__) / "techniques.toml").read_text(encoding="utf-8"))
TECHNIQUES = {name: Technique(**table) for name, table in _DATA["technique"].items()}
FACTS = {name: Detector(**table) for name, table in _DATA["fact"].items()}
