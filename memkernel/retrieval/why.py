"""Says in one line what a forecast rests on."""

from memkernel.knowledge.distil import Tally
from memkernel.knowledge.hardware import read_hardware
from memkernel.records import Motif
from memkernel.retrieval.question import Reading

_WAYS = {"win": "faster", "loss": "slower"}


def why(motif: Motif, tally: Tally, reading: Reading) -> str:
    clauses = []
    if tally.tasks:
        wins, losses = tally.findings["win"], tally.findings["loss"]
        clauses.append(
            f"{_count(wins, 'win')}, {_count(losses, 'loss', 'losses')} "
            f"on {_count(tally.tasks, 'task')}"
        )
    if flat := tally.findings["inconclusive"]:
        clauses.append(f"no clear effect in {_count(flat, 'attempt')}")
    if not clauses:
        clauses.append("not timed yet" if tally.findings["unmeasured"] else "untried here")
        held = sorted(reading.situation.tags.intersection(motif.requires))
        clauses += [f"fits {', '.join(held)}"] if held else []
    elif reading.hardware and read_hardware(reading.hardware).device not in tally.devices:
        others = ", ".join(sorted(tally.devices)[:3])
        clauses.append(f"none yet on {reading.hardware}, so inferred from {others}")
    for kind, phrase in (("claimed", "claimed"), ("rewound", "when rewound, measured")):
        ways = ((tally.findings[f"{kind} {found}"], way) for found, way in _WAYS.items())
        if told := " and ".join(f"{way} {_count(n, 'time')}" for n, way in ways if n):
            clauses.append(f"{phrase} {told}")
    if tally.examples:
        clauses.append(f"{_count(tally.examples, 'example')} in ingested code")
    return " ".join("; ".join(clauses).split())


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"
