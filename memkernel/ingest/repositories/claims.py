"""What a commit message or a comment says about speed."""

import re
from typing import Literal

from memkernel.records import Example

_LONGEST = 20_000
_FILLER = {"when", "with", "that", "each", "from", "into", "kernel", "kernels", "loop"}
_N = r"(?<![\d.,])(\d{1,9}(?:\.\d{1,9})?)"
_TIME = rf"{_N}\s*(s|ms|us|\u00b5s|\u03bcs|ns)\b"
_QUICKER = r"(?:faster|speed.?up|quicker)"
_FACTOR = re.compile(
    rf"{_N}\s*(?:[x\u00d7]|times)\W{{0,3}}{_QUICKER}|(?:{_QUICKER}|speeds? .{{0,40}}? by)\W{{0,4}}"
    rf"(?:of |by )?~?{_N}\s*[x\u00d7](?!\w)|{_QUICKER}.{{0,60}}\(~?{_N}[x\u00d7]\)",
    re.IGNORECASE,
)
_PERCENT = re.compile(
    rf"(?<!-){_N}\s*%\W{{0,3}}{_QUICKER}|(?:{_QUICKER}|speeds? up).{{0,40}}? by ~?{_N}\s*%",
    re.IGNORECASE,
)
_TIMES = re.compile(rf"{_TIME}\s*(?:to|-+>|=>|\u2192)\s*{_TIME}")
_UNITS = {"s": 1e6, "ms": 1e3, "us": 1, "\u00b5s": 1, "\u03bcs": 1, "ns": 1e-3}
# A figure in such a sentence is not what this change was measured to do to the kernel.
_NO_CLAIM = re.compile(
    r"\b(should|could|would|might|may|will|hop\w+|expect\w*|estimat\w+|theor\w+|todo|not|still"
    r"|(was|were) \S+ faster|compil\w+ time|build|timeout|tests?|ci)\b|n't\b",
    re.IGNORECASE,
)
# And in such a one it is a best case, against something else, or may be read in two ways.
_DOUBT = re.compile(
    r"\b(py)?torch\b|cublas|eager|hugging|\bhf\b|\bup ?to\b|at (best|most)|\d,\d{3}"
    r"|\d[x%]?\s*([-~\u2013]|to)\s*[\d.,]+\s*[x%\u00d7]|\b(than|over|vs|versus|compared (to|with))"
    r"\b(?!\W*(the |our )?(before|previous|old|original|main|master|\d))",
    re.IGNORECASE,
)
# What people call a technique in a subject that has no other word on speed.
_NAMES = {
    r"vectori[sz]|float[24]|(vector|wide|128.bit) (load|store|access)": "vectorised-access",
    r"vectori[sz]|simd|avx|\bsse|neon|intrinsics": "simd-intrinsics simd-reduction vector-maths",
    r"shared.mem|\bsmem\b": "shared-memory-tile block-reduction shared-atomics",
    r"\btil(e|es|ed|ing)\b|blocking": "shared-memory-tile cache-blocking register-tile warp-tile",
    r"coalesc": "coalescing",
    r"bank.conflict|swizzl": "padding swizzle",
    r"\bomp\b|openmp|paralleli[sz]|multi.?thread": "threads",
    r"(reorder|swap|interchang)\w* (\w+ ){0,3}loops|loop (order|interch)|locality": "interchange",
    r"auto.?tun": "autotuning",
    r"online.softmax": "online-softmax",
    r"\bfus(e|es|ing|ion)\b": "fusion fewer-passes",
    r"^(?!.*remov).*(\b(block|tile).?size|threads per block|num_warps)": "block-size",
    r"unroll": "unrolling",
    r"prefetch|double.?buffer": "prefetch double-buffering",
    r"\bshuffl|shfl": "warp-shuffle",
    r"tensor.?cores?|wmma": "tensor-cores",
    r"restrict": "restrict-pointers",
    r"fast.?math": "fast-maths",
}
_FAULT = re.compile(
    r"\b(wrong|incorrect|nans?|errors?|bugs?|bugfix|crash\w*|fail\w*|overflow\w*|race|illegal|oom"
    r"|out.of|precision|accuracy|stabil\w+|support\w*|(hot)?fix(es|ed|ing)?\b"
    r"(?!.*(perf|slow|speed|latency|throughput|recompil|coalesc|bank.conflict)))\b"
)
_ALREADY_FAST = re.compile(r"\b(in|of|for|to|from) (the )?(optimi[sz]ed|fast.path|efficient)")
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


def intent(message: str) -> Literal["speed", "named", "other", "unknown"]:
    """Why a commit was made, by its subject, or by a gain that its body claims."""
    subject = _ALREADY_FAST.sub("", message.partition("\n")[0][:400].lower())
    if (_NEVER.search(subject) and "recompil" not in subject) or is_slower(subject):
        return "other"
    faulty = _FAULT.search(subject)
    repair = faulty and re.match(r"\W*(bug|hot)?fix", subject)
    if (_SPEED.search(subject) and not repair) or _claimed(subject):
        return "speed"
    if not (faulty or _OTHER.search(subject)) and gain(message)[1]:
        return "speed"
    if not faulty and _named(subject):
        return "named"
    return "other" if faulty or _OTHER.search(subject) else "unknown"


def _named(subject: str) -> set[str]:
    """The techniques that a subject may be naming."""
    found = (names for words, names in _NAMES.items() if re.search(words, subject[:400].lower()))
    return {name for names in found for name in names.split()}


def may_mean(subject: str, example: Example) -> bool:
    """Whether a subject that is silent on speed speaks of this change, or of nothing at all."""
    if (is_named := example.technique in _named(subject)) or _OTHER.search(subject):
        return is_named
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

    It is in doubt when figures differ, when something became slower, or for a sentence's wording.
    """
    found = _claimed(message)
    figures = {figure for gains in found.values() for figure in gains}
    doubted = any(map(_DOUBT.search, found)) or is_slower(message[:_LONGEST])
    sure = len(figures) == 1 and not doubted and 1 < min(figures) < 1e4
    subject = " ".join(message[:_LONGEST].partition("\n")[0].split())
    quote = ". ".join([subject, *(first for first in list(found)[:1] if first not in subject)])
    return quote[:400], figures.pop() if sure else None


def _claimed(message: str) -> dict[str, list[float]]:
    subject, _, body = message[:_LONGEST].partition("\n")
    sentences = re.split(r"(?<=[.!?])\s+|\n[ \t]*(?:[\n|*]|- )", f"{subject}\n\n{body}")
    sentences = [" ".join(s.split()) for s in sentences if not _NO_CLAIM.search(s)]
    return {sentence: gains for sentence in sentences if (gains := _gains(sentence))}


def _gains(sentence: str) -> list[float]:
    sentence = re.sub(r"(?<=\d),(?=\d)", ".", sentence)
    gains = [float("".join(groups)) for groups in _FACTOR.findall(sentence)]
    gains += [1 + float("".join(groups)) / 100 for groups in _PERCENT.findall(sentence)]
    for old, old_unit, new, new_unit in _TIMES.findall(sentence) if not gains else ():
        gains.append(float(old) * _UNITS[old_unit] / (float(new) * _UNITS[new_unit] or 1e30))
    return [round(figure, 3) for figure in gains]
