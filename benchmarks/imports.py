"""Imports each log under a folder, and checks its count against an independent one.

    python benchmarks/imports.py FOLDER [--hardware NAME]

Files that are not Kernel Tuner caches, JSON Lines or TSV are passed over. Each file is then
imported again, which must add nothing.
"""

import argparse
import gzip
import json
import sys
import tempfile
import time
from pathlib import Path

from memkernel import InputError, Memory
from memkernel.ingest.intake import Options
from memkernel.ingest.run import ingest


def count_rows(path: Path) -> int | None:
    if path.name.endswith((".json", ".json.gz")):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            return len(json.load(file).get("cache", ())) or None
    if path.suffix in (".jsonl", ".tsv"):
        return sum(map(bool, path.read_bytes().splitlines())) - (path.suffix == ".tsv")
    return None


def timed(memory: Memory, path: Path, hardware: str) -> tuple[dict, float]:
    start = time.perf_counter()
    try:
        summary = ingest(memory, str(path), Options())
    except InputError as error:
        if "--hardware" not in str(error):
            raise
        start = time.perf_counter()
        summary = ingest(memory, str(path), Options(hardware=hardware))
    return summary, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hardware", default="unnamed", help="for files that ask for it")
    arguments = parser.parse_args()
    wrong = total = seconds = rerun_seconds = 0
    print(f"{'file':<55}{'rows':>8}{'attempts':>10}{'tasks':>7}{'seconds':>9}{'again':>7}")
    with tempfile.TemporaryDirectory() as home, Memory(home) as memory:
        for path in sorted(arguments.folder.rglob("*.*")):
            if (rows := count_rows(path)) is None:
                continue
            first, took = timed(memory, path, arguments.hardware)
            second, again = timed(memory, path, arguments.hardware)
            attempts, tasks = first["added"]["attempts"], first["added"]["tasks"]
            # A file of workloads adds tasks, some of which a trace may have brought already.
            counted = attempts or tasks + first["duplicates"]
            right = counted == rows == second["duplicates"] and not first["skipped"]
            right = right and not any(second["added"].values())
            name = str(path.relative_to(arguments.folder))
            figures = f"{rows:>8}{attempts:>10}{tasks:>7}{took:>9.1f}{again:>7.1f}"
            print(f"{name:<55}{figures}{'' if right else '  WRONG'}", flush=True)
            wrong, total = wrong + (not right), total + rows
            seconds, rerun_seconds = seconds + took, rerun_seconds + again
        size = Path(home, "memory.db").stat().st_size
    print(
        f"{total:,} rows in {seconds:.0f} s, and again in {rerun_seconds:.0f} s; "
        f"the store holds {size / 1e6:.0f} MB; {wrong} files are wrong"
    )
    return 1 if wrong or not total else 0


if __name__ == "__main__":
    sys.exit(main())
