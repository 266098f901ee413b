"""Saves a small store and its export, which every later version must open whole.

Run `python -m tests.released.stores` once for each release. Never change what it has saved.
"""

import gzip
import json
import tempfile
from collections import Counter
from pathlib import Path

from memkernel import Lesson, Memory, Task
from memkernel.ingest.logs import archive
from memkernel.records import Example, Extract, FoundKernel, Provenance
from memkernel.records.service import Verify
from memkernel.service.jobs import Jobs
from memkernel.service.tokens import Tokens
from memkernel.store import backups
from memkernel.version import VERSION
from tests.builders import CPU, PLAIN, SOFTMAX, THREADED, bare
from tests.cli.test_upkeep import teach
from tests.knowledge.test_merging import AGAIN, FRACTION

FOLDER = Path(__file__).parent


def fill(home):
    teach(home)
    where = Provenance(origin="history", repository="kernels", commit="c0ffee", path="softmax.c")
    seen = {"technique": "threads", "title": "Share the rows", "language": "c"}
    with Memory(home) as memory:
        memory.add_extract(
            Extract(
                location="kernels",
                part="history",
                cursor="c0ffee",
                kernels=[FoundKernel(name="run", language="c", source=PLAIN, provenance=where)],
                examples=[Example(**seen, before=PLAIN, after=THREADED, provenance=where)],
                reports=[bare(key="from a log", latency_ms=3, toolchain={"cc": "gcc 12.2"})],
                tasks=[Task(name="never tried")],
            )
        )
        for lesson in (FRACTION, AGAIN):
            memory.add_motif(lesson)
        memory.retract(memory.add_motif(Lesson(**seen, before="a", after="b")).id, "a mistake")
        memory.record(bare(verdict="compile_error", reason="NUL \0, ü and 漢"), reporter="ann")
        memory.suggest("softmax")
        tokens, jobs = Tokens(memory._database), Jobs(memory._database)
        secrets = {name: tokens.create_token(name, "write").token for name in ("ann", "gone")}
        tokens.revoke_token("gone")
        job = jobs.submit(Verify(kind="verify", problem="a", kernel="b"), "ann")
        return {"tokens": secrets, "job": job.id} | findings(memory)


def findings(memory):
    """What has been learned, as far as it does not depend on the priors of one version."""
    evidence = {motif.id: memory.evidence(motif.id) for motif in memory.motifs()}
    tiles = [{"TILE": 8}, {"TILE": 32}]
    return {
        "attempts": [attempt.model_dump(mode="json") for attempt in memory.attempts()],
        "evidence": {id: e.model_dump() for id, e in evidence.items() if e.tasks or e.examples},
        "best tile": memory.rank(SOFTMAX, tiles, hardware=CPU, language="c")[0].index,
    }


if __name__ == "__main__":
    (saved := FOLDER / VERSION).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        expected = fill(home := Path(scratch))
        backups.backup(home, copy := home / "copy.db")
        with Memory(home) as memory:
            lines = archive.lines(memory.export(), Counter())
            export = "".join(f"{line}\n" for line in lines)
        files = {"memory.db": copy.read_bytes(), "export.jsonl": export.encode()}
        for name, content in (files | {"expected.json": json.dumps(expected).encode()}).items():
            (saved / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))
