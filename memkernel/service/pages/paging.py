"""What the lists share: a search box's words, and one page of rows."""

from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from fastapi import Query

SIZE = 50
T = TypeVar("T")
Words = Annotated[str, Query(max_length=256)]


@dataclass(frozen=True)
class Rows(Generic[T]):
    """Given up to one row more than a page, which shows that another follows."""

    found: list[T]
    offset: int
    size: int = SIZE

    @property
    def shown(self) -> list[T]:
        return self.found[: self.size]

    @property
    def more(self) -> bool:
        return len(self.found) > self.size
