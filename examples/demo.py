"""Optimises a few related problems in a scratch memory, to show the later ones profit."""

import os
import sys
import tempfile
from pathlib import Path

from memkernel import Memory
from memkernel.cli.app import app

EXAMPLES = Path(__file__).resolve().parent
RUNS = [
    ("softmax.py", "--budget", "10"),
    ("log_softmax.py", "--budget", "6"),
    ("softmax.py", "--budget", "2", "--set", "rows=1024", "--set", "columns=3000"),
]


def run(*arguments):
    print(f"\n$ memkernel {' '.join(arguments)}", flush=True)
    arguments = [str(EXAMPLES / a) if a.endswith(".py") else a for a in arguments]
    if status := app(arguments, standalone_mode=False):
        sys.exit(status)


def attempts_needed(attempts):
    """How many attempts it took to come within 10% of the run's best, against eager."""
    gains = [attempt.speedup.eager or 0 for attempt in attempts]
    return next(number for number, gain in enumerate(gains, 1) if gain >= 0.9 * max(gains))


def main():
    with tempfile.TemporaryDirectory(prefix="memkernel-demo-") as scratch:
        for name in ("URL", "DATABASE_URL", "CHROMA_URL"):  # Or it would teach a team's memory.
            os.environ.pop(f"MEMKERNEL_{name}", None)
        os.environ["MEMKERNEL_HOME"] = f"{scratch}/memory"
        os.chdir(scratch)
        for arguments in RUNS:
            run("optimize", *arguments)
        run("suggest", "rmsnorm.py", "--language", "c", "-k", "2")
        runs = {}
        with Memory() as memory:
            for attempt in reversed(memory.attempts(limit=1000)):
                runs.setdefault(attempt.run, []).append(attempt)
    print("\nAttempts to come within 10% of each run's best:")
    for attempts in runs.values():
        task = attempts[0].task
        print(f"  {attempts_needed(attempts):2}  {task.name} {'x'.join(map(str, task.shapes[0]))}")


if __name__ == "__main__":
    main()
