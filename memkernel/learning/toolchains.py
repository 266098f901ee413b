"""Which toolchain is the newest that the team uses, since evidence from older ones weighs less."""

import re
from collections.abc import Iterable, Iterator, Mapping

from memkernel.learning import groups
from memkernel.records import Attempt
from memkernel.store.transaction import Transaction

Versions = dict[str, list[int]]  # By tool, its major and minor version.
_SCOPE = groups.scope("toolchains")
_MOST_TOOLS, _MOST_TOOLCHAINS = 8, 200
_VERSION = re.compile(r"(\d{1,9})\.(\d{1,9})|^\D?(\d{1,9})$")


def versions(toolchain: Mapping[str, str]) -> Versions:
    found = {}
    for name, text in sorted(toolchain.items())[:_MOST_TOOLS]:
        if version := _VERSION.search(text):
            tool = "clang" if "clang" in text.lower() else name.lower()  # `cc` can be either.
            found[tool] = [int(version[1] or version[3]), int(version[2] or 0)]
    return found


def observations(attempt: Attempt) -> Iterator[groups.Observation]:
    if attempt.trust != "claimed" and (used := versions(attempt.toolchain)):
        yield groups.Observation(None, [attempt.language, used], scopes=[_SCOPE])


def newest(toolchains: Iterable[Versions]) -> Versions:
    return dict(sorted(tool for toolchain in toolchains for tool in toolchain.items()))


def in_use(db: Transaction) -> dict[str, Versions]:
    """The newest version of each tool, by language."""
    found: dict[str, Versions] = {}
    for group in groups.sample(db, [(_SCOPE, _MOST_TOOLCHAINS)], _MOST_TOOLCHAINS):
        language, used = group.features
        found[language] = newest([found.get(language, {}), used])
    return found
