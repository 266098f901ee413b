"""What a commit message or a comment says about speed."""

import re
from typing import Literal

from memkernel.records import Example

_FILLER = {"when", "with", "that", "each", "from", "into", "kernel", "kernels", "loop"}
_N = r"(\d+(?:\.\d+)?)"
_TIME = rf"{_N}\s*(ms|us|\u00b5s|ns)\b"
_QUICKER = r"(?:faster|speed.?up|quicker)"
_FACTOR = re.compile(
    rf"{_N}\s*[x\u00d7]\W{{0,3}}{_QUICKER}|(?:{_QUICKER}|speeds? .{{0,40}}? by)\W{{0,4}}"
    rf"(?:of |by )?~?{_N}\s*[x\u00d7](?!\w)|\(~?{_N}[x\u00d7]\)",
    re.IGNORECASE,
)
_PERCENT = re.compile(
    rf"(?<![-\d.]){_N}\s*%\W{{0,3}}{_QUICKER}|(?:{_QUICKER}|speeds? up).{{0,40}}? by ~?{_N}\s*%",
    re.IGNORECASE,
)
_TIMES = re.compile(rf"{_TIME}\s*(?:to|-+>|=>|\u2192)\s*{_TIME}")
_UNITS = {"ms": 1e3, "us": 1, "\u00b5s": 1, "ns": 1e-3}
_RIVAL = re.compile(r"\b(py)?torch\b|cublas|eager|hugging|\bhf\b", re.IGNORECASE)
_SPEED = re.compile(
    r"\b(perf|performance|optimi[sz](e|ed|es|ing|ations?)|speed(s|ing)?.?up|speeds?|faster|fast.path"
    r"|quicker|latency|throughput|accelerat(e|es|ed)|tun(e|ed|ing)|efficient|recompil\w+)\b"
    r"|\d\s*(%|ms\b)",
    re.IGNORECASE,
)
_OTHER = re.compile(
    r"\b(revert\w*|renam\w+|refactor\w*|(re)?format\w*|style|lint|typo|docs?|comments?|clean.?up"
    r"|tests?|chore|bugs?|bugfix\w*|feat|features?|support\w*|options?|add(s|ed|ing)?|implement\w*"
    r"|fix\w*|mov(e|ed|ing)|merg(e|ed)|determinis\w+|precision|stabil\w+|correct\w*|overflow|race"
    r"|handl\w+|allow\w*|enabl\w+|port\w*|draft)\b",
    re.IGNORECASE,
)
_NEVER = re.compile(
    r"^\W*(revert|renam|refactor|format|style|doc|test|chore)|compil(es?|ation)\b|determin"
)
_SLOWER = re.compile(
    r"\b(slower|slow(s|ed)? ?down|perf\w* (loss|penalty)|(is|are|its) \W?(\w+ )?slow)\b"
)
_PLAIN = re.compile(r"\b(naive|reference|baseline|direct translation)\b", re.IGNORECASE)


def intent(message: str) -> Literal["speed", "other", "unknown"]:
    """Why a commit was made, by its subject, or by a gain that its body claims."""
    subject = message.partition("\n")[0].lower()
    if (_NEVER.search(subject) and "recompil" not in subject) or is_slower(subject):
        return "other"
    if _SPEED.search(subject) or gain(subject)[1]:
        return "speed"
    return "other" if _OTHER.search(subject) else "speed" if gain(message)[1] else "unknown"


def may_mean(subject: str, example: Example) -> bool:
    """Whether a subject that is silent on speed speaks of this change, or of nothing at all."""
    words = re.findall(r"[a-z0-9]+", subject.lower())
    about = f"{example.technique} {example.title} {example.after}".lower()
    vague = len(words) <= 2 or words[0] == "update"
    return vague or any(
        word[:6] in about for word in words if len(word) > 3 and word not in _FILLER
    )


def is_slower(note: str) -> bool:
    return bool(_SLOWER.search(note.lower()))


def is_plain(note: str) -> bool:
    """Whether a step starts afresh, rather than improving on the one before."""
    return bool(_PLAIN.search(note[:80]))


def gain(message: str) -> tuple[str, float | None]:
    """The subject with the first sentence that claims a gain, and the gain if it is not in doubt.

    It is in doubt when figures differ, or when a sentence compares with some other library.
    """
    subject, _, body = message.partition("\n")
    sentences = [subject, *re.split(r"(?<=[.!?])\s+|\n\s*[\n|*-]", body[:20_000])]
    found = {" ".join(s.split()): gains for s in sentences if (gains := _gains(s))}
    figures = {figure for gains in found.values() for figure in gains}
    sure = len(figures) == 1 and not any(map(_RIVAL.search, found)) and 1 < min(figures) < 1e4
    quote = ". ".join(dict.fromkeys([" ".join(subject.split()), *list(found)[:1]]))
    return quote[:400], figures.pop() if sure else None


def _gains(sentence: str) -> list[float]:
    gains = [float("".join(groups)) for groups in _FACTOR.findall(sentence)]
    gains += [1 + float("".join(groups)) / 100 for groups in _PERCENT.findall(sentence)]
    for old, old_unit, new, new_unit in _TIMES.findall(sentence) if not gains else ():
        gains.append(float(old) * _UNITS[old_unit] / (float(new) * _UNITS[new_unit] or 1e30))
    return [round(figure, 3) for figure in gains]
