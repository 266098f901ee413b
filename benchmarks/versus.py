"""Recording in this version beside another, for `service.py --against`.

Each version has a server on a new store, and a process with that version's own `Client`. They are
sent the same attempts in turns, so that both meet the same noise. A line of a log is the body of a
`POST /v1/attempts`, with a real source.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import chain, count, cycle, takewhile
from pathlib import Path

import numpy as np
from figures import milliseconds, show
from servers import Server, environment
from workload import Workload

from memkernel import Client, Report

_BATCH, _TURN, _TURNS = 200, 100, 10
_SIZES = 99_000, 990_000  # Bytes. The limit is a million.
_REPEATS = 3


class Version:
    def __init__(self, server: Server, sender: subprocess.Popen) -> None:
        self.server, self._sender = server, sender

    def record(self, reports: list[dict], batch: bool = False) -> float:
        """The milliseconds that it took for each."""
        print(json.dumps([reports, batch]), file=self._sender.stdin, flush=True)
        return float(self._sender.stdout.readline()) / len(reports)


@contextmanager
def _start(checkout: Path, home: Path) -> Iterator[Version]:
    with Server(home, checkout) as server:
        server.client().suggest("load the embedding model")
        env = environment(home, url=server.url, token=server.token) | {"PYTHONPATH": str(checkout)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, __file__], env=env, text=True, **pipes) as sender:
            yield Version(server, sender)


def _send() -> None:
    with Client(timeout=600) as client:
        for line in sys.stdin:
            fields, batch = json.loads(line)
            reports = [Report(**one) for one in fields]
            call = (client.record_all, [reports]) if batch else (client.record, reports)
            print(milliseconds(*call).sum(), flush=True)


def versus(checkout: Path, logs: list[Path], scratch: Path) -> list[bool]:
    real = [list(map(json.loads, log.read_text().splitlines())) for log in logs]
    with ExitStack() as stack:
        checkouts = {"theirs": checkout.resolve(), "ours": Path(__file__).resolve().parents[1]}
        both = [stack.enter_context(_start(c, scratch / name)) for name, c in checkouts.items()]
        workload = Workload("versus", both[0].server.client())
        made_up = [r.model_dump(mode="json", exclude_unset=True) for r in workload.reports(3000)]
        for version in both:
            version.record(made_up[:1900], batch=True)
            version.record(made_up[1900:2000])
        turns = [made_up[2000 + _TURN * n :][:_TURN] for n in range(_TURNS)]
        met = [_compare("singly, no source", both, turns, least=2.5)]
        # Each part of a log is sent once, so that no cache has met its sources.
        turns = [log[:_TURN] for log in real]
        met.append(_compare("singly, real sources", both, turns))
        turns = [log[_TURN:][:_BATCH] for log in real]
        met.append(_compare(f"real sources in batches of {_BATCH}", both, turns, True, least=5))
        turns = [log[_TURN + _BATCH :][:_BATCH] for log in real]
        for name, version, most in zip(checkouts, both, (None, 3), strict=True):
            met.append(_suggest_meanwhile(name, version, turns, workload, most))
        return met + _growth(both[1], list(chain(*real)), scratch)


def _compare(
    name: str,
    both: list[Version],
    turns: list[list[dict]],
    batch: bool = False,
    least: float | None = None,
) -> bool:
    theirs, ours = np.mean([[one.record(turn, batch) for one in both] for turn in turns], axis=0)
    show(f"record, {name}: theirs, ms", theirs)
    show("  ours, ms", ours)
    return show("  times as quick", theirs / ours, least=least)


def _suggest_meanwhile(
    name: str, version: Version, turns: list[list[dict]], workload: Workload, most: float | None
) -> bool:
    """Asks again and again, from the moment that a batch is sent until it has been stored."""
    idle, busy = [], []
    with version.server.client() as client, ThreadPoolExecutor(1) as pool:
        for turn in turns:
            idle += [*milliseconds(client.suggest, [workload.text() for _ in range(60)])[10:]]
            sent = pool.submit(version.record, turn, batch=True)
            texts = (workload.text() for _ in takewhile(lambda _, s=sent: not s.done(), count()))
            busy += [*milliseconds(client.suggest, texts)]
            sent.result()
    show(f"suggest, {name}: idle median, ms", median := np.median(idle))
    show(f"  p95 of {len(busy)} during the batches, ms", p95 := np.percentile(busy, 95))
    show("  the longest, ms", max(busy))
    return show("  p95 over the idle median", p95 / median, most=most)


def _growth(version: Version, real: list[dict], scratch: Path) -> list[bool]:
    """A large file is made of real kernels, and its child of their real children."""
    real = [one for one in real if one["verdict"] == "passed"]
    sources, met = {one["key"]: one["source"] for one in real}, []
    for language, suffix in (("cuda", ".cu"), ("triton", ".py")):
        pairs = [
            (sources[one["parent_key"]], one["source"])
            for one in real
            if one["language"] == language and one.get("parent_key") in sources
            if one["source"].startswith("#include" if language == "cuda" else "import")
        ]
        pairs, times = cycle(pairs), []
        for size in _SIZES * _REPEATS:
            # Ten small files stand against one large, so that both hold as many kernels.
            files = [_joined(pairs, size) for _ in range(max(_SIZES) // size)]
            recorded = [_record_pair(version, language, *file) for file in files]
            ingested = [_ingest_pair(scratch, suffix, *file) for file in files]
            times.append([np.mean(recorded), np.mean(ingested)])
        small, large = np.reshape(times, (_REPEATS, 2, 2)).mean(axis=0)
        for name, a, b in zip(("record", "ingest"), small, large, strict=True):
            show(f"{name} {language}, {_SIZES[1]:,} bytes, s", b / 1000)
            met.append(show("  over a tenth of that size", b / a, most=12))
    return met


def _joined(pairs: Iterator[tuple[str, str]], size: int) -> tuple[str, str]:
    before = after = ""
    for number, pair in enumerate(pairs):
        # Each kernel gets a name of its own, or only the last of that name would be read.
        old, new = (re.sub(r"\w*kernel\w*", rf"\g<0>_{number}", source) for source in pair)
        if max(len((before + old).encode()), len((after + new).encode())) >= size:
            break
        before, after = f"{before}{old}\n", f"{after}{new}\n"
    return before, after


def _record_pair(version: Version, language: str, before: str, after: str) -> float:
    key = os.urandom(6).hex()
    fields = {"task": {"name": key}, "hardware": "H100", "language": language, "verdict": "passed"}
    parent = fields | {"key": key, "source": before, "latency_ms": 2}
    return version.record([parent, fields | {"parent_key": key, "source": after, "latency_ms": 1}])


def _ingest_pair(scratch: Path, suffix: str, before: str, after: str) -> float:
    """Of a repository with two commits. It is timed in this process, to leave out the start."""
    from memkernel import Memory
    from memkernel.ingest.intake import Options
    from memkernel.ingest.run import ingest

    (folder := scratch / os.urandom(6).hex()).mkdir()
    git = ["git", "-C", folder, "-c", "user.name=benchmark", "-c", "user.email=none@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    for text, message in ((before, "Add the kernels"), (after, "Make the kernels faster")):
        (folder / f"kernels{suffix}").write_text(text)
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", message], check=True)
    with Memory(scratch / "ingested") as memory:
        start = time.perf_counter()
        said = ingest(memory, str(folder), Options())
        assert said["added"]["kernels"], said
        return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    _send()
