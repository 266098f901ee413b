"""Places a hardware name in the hierarchy any, vendor, architecture, device."""

import re
import tomllib
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

_NOT_SAID = re.compile(r"\((r|tm)\)|(cpu )?@.*|\b(\d+-core )?processor\b", re.IGNORECASE)
_WORDS = ("ti", "titan", "ada", "laptop")  # The rest of a model's name is in capitals.


class Hardware(NamedTuple):
    device: str
    architecture: str | None = None
    vendor: str | None = None
    kind: Literal["cpu", "gpu"] | None = None

    def levels(self) -> dict[str, str]:
        """Those that are known, widest first."""
        levels = {"vendor": self.vendor, "arch": self.architecture, "device": self.device}
        return {level: name for level, name in levels.items() if name}


def spelling(name: str) -> str:
    """The name without case, punctuation or trade marks. It still tells an SXM from a PCIe card."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"\((r|tm)\)", "", name.lower()))) or name


@lru_cache(maxsize=1024)
def read_hardware(name: str) -> Hardware:
    words = spelling(name)
    for vendor in _vendors():
        for architecture in vendor["architectures"]:
            device = _match(architecture.get("devices"), words)
            if device or _match(architecture["names"], words):
                device = device.replace(" ", "") if device else words
                return Hardware(device, architecture["name"], vendor["name"], vendor["kind"])
    for vendor in _vendors():
        if _match(vendor["names"], words):
            return Hardware(words, None, vendor["name"], vendor["kind"])
    return Hardware(words, kind="cpu" if "cpu" in words.split() else None)


def short_name(name: str) -> str:
    """As people write it: `H100` for `NVIDIA H100 80GB HBM3`."""
    if model := model_in(name):
        words = re.sub(r"(?<=tx|rx)(?=\d)|(?<=\d)(?=ti|xt)", " ", model).split()
        return " ".join(word.title() if word in _WORDS else word.upper() for word in words)
    return " ".join(_NOT_SAID.sub(" ", name).split()) or name


def includes(asked: str, other: str) -> bool:
    """Whether `other` is that device, or one of the kind that `Hopper`, `sm_90` or `EPYC` names."""
    ours, theirs = read_hardware(asked), read_hardware(other)
    if ours.device == theirs.device or model_in(asked):
        return ours.device == theirs.device
    if ours.kind == "gpu" and ours.architecture:
        return ours.architecture == theirs.architecture
    known = spelling(" ".join(filter(None, [other, *theirs[1:]])))
    return {*ours.device.split()} <= {*known.split()}


@lru_cache(maxsize=1024)
def model_in(name: str) -> str | None:
    """The known device that a name or a short text mentions."""
    patterns = (one.get("devices") for vendor in _vendors() for one in vendor["architectures"])
    return next(filter(None, (_match(pattern, spelling(name)) for pattern in patterns)), None)


def _match(pattern: str | None, words: str) -> str | None:
    found = re.search(rf"\b(?:{pattern})\b", words) if pattern else None
    return found.group() if found else None


@cache
def _vendors() -> list[dict[str, Any]]:
    text = (files(__package__) / "hardware.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["vendor"])
