"""Says in one line what a forecast rests on."""

from collections import Counter

from memkernel.knowledge.hardware import includes, read_hardware, short_name
from memkernel.knowledge.tallies import Tally
from memkernel.records import Motif
from memkernel.retrieval.question import Reading

_WAYS = {"win": "faster", "loss": "slower"}
_NOUNS = ("activation", "convolution", "matmul", "normalisation", "reduction", "scan")
_MOST_NAMED = 3


def why(motif: Motif, tally: Tally, reading: Reading) -> str:
    clauses = []
    if tally.tasks:
        wins, losses = tally.findings["win"], tally.findings["loss"]
        score = f"{_count(wins, 'win')}, {_count(losses, 'loss', 'losses')}"
        clauses.append(f"{score} on {_count(tally.tasks, _kind_of_task(tally))}")
    if flat := tally.findings["inconclusive"]:
        clauses.append(f"no clear effect in {_count(flat, 'attempt')}")
    if not clauses:
        clauses.append("not timed yet" if tally.findings["unmeasured"] else "untried here")
        held = sorted(reading.situation.tags.intersection(motif.requires))
        clauses += [f"fits {', '.join(held)}"] if held else []
    elif (asked := reading.hardware) and not any(includes(asked, one) for one in tally.hardware):
        clauses.append(f"none yet on {short_name(asked)}, so inferred from {_kin(tally, asked)}")
    for kind, phrase in (("claimed", "claimed"), ("rewound", "when rewound, measured")):
        ways = ((tally.findings[f"{kind} {found}"], way) for found, way in _WAYS.items())
        if told := " and ".join(f"{way} {_count(n, 'time')}" for n, way in ways if n):
            clauses.append(f"{phrase} {told}")
    if tally.examples:
        clauses.append(f"{_count(tally.examples, 'example')} in ingested code")
    return " ".join("; ".join(clauses).split())


def _kind_of_task(tally: Tally) -> str:
    """Says only what holds for every win and loss."""
    family, bound = (min(seen) if len(seen) == 1 else "" for seen in (tally.families, tally.bounds))
    noun = family if family in _NOUNS else f"{family} task".strip()
    return f"{bound}-bound {noun}" if bound else noun


def _kin(tally: Tally, asked: str) -> str:
    """The closest relatives with evidence, those with the most first, and a count of the rest."""
    ours, devices = read_hardware(asked).levels().items(), Counter[str]()
    names: dict[str, str] = {}
    for name, attempts in sorted(tally.hardware.items()):
        devices[names.setdefault(read_hardware(name).device, name)] += attempts
    kinship = {name: len(read_hardware(name).levels().items() & ours) for name in devices}
    closest = [name for name, _ in devices.most_common() if kinship[name] == max(kinship.values())]
    named = list(dict.fromkeys(map(short_name, closest[:_MOST_NAMED])))
    if rest := len(devices) - len(closest[:_MOST_NAMED]):
        named.append(_count(rest, "other device"))
    return " and ".join(filter(None, [", ".join(named[:-1]), named[-1]]))


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
