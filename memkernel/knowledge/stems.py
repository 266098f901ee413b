"""Words without their endings, so that two wordings can be compared with no model."""

import re
from functools import lru_cache

_STEM = 6  # Letters kept, so that `vectorize` meets `vectorised`.
_WORD = re.compile(r"[a-z]{3,}|\d{2,}")


def stems(text: str) -> frozenset[str]:
    return frozenset({*map(stem, {*_WORD.findall(text.lower())})})


@lru_cache(maxsize=8192)
def stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)[:_STEM]
