"""An error without what differs from one occurrence to the next."""

import re

_PLACE = re.compile(r"(?<!\S)(\S+(:\d+:\d+|\(\d+\))|\.*/\S+):|\(first use in this function\)")
_QUOTED = re.compile(r"(?<!\w)['\"`\u2018][^'\"`\u2019]{0,200}['\"`\u2019]")
_NUMBER = re.compile(r"(?<![\w.])-?\d[\w.,]*(?<![.,])")
_HINT = re.compile(r"[;.] did you mean.*", re.IGNORECASE)


def signature(error: str) -> str:
    """Of a log, the first compiler error; of a traceback, the last line."""
    lines = error.strip().splitlines() or [""]
    line = next((line for line in lines if " error:" in line), lines[-1])[:1000]
    line = _NUMBER.sub("N", _QUOTED.sub("X", _PLACE.sub("", _HINT.sub("", line))))
    return " ".join(line.split())[:200]
