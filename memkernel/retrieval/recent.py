"""A cache that is bounded by the size of what it holds."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

Name = TypeVar("Name")
Value = TypeVar("Value")


class Recent(Generic[Name, Value]):
    """Keeps one version of each value, and drops the least recently used."""

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._held: OrderedDict[Name, tuple[int, Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def current(self, versions: dict[Name, int]) -> dict[Name, Value]:
        """Those that are held in just these versions."""
        found = {}
        with self._lock:
            for name, version in versions.items():
                if (held := self._held.get(name)) and held[0] == version:
                    self._held.move_to_end(name)
                    found[name] = held[1]
        return found

    def keep(self, name: Name, version: int, value: Value, size: int) -> Value:
        with self._lock:
            if old := self._held.pop(name, None):
                self._room += old[2]
            self._held[name] = version, value, size
            self._room -= size
            while self._room < 0:
                self._room += self._held.popitem(last=False)[1][2]
        return value
