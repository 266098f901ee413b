"""Where kernels are evaluated: on this machine, or on a Ray cluster."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from memkernel.harness.cluster import address
from memkernel.harness.evaluator import Evaluator
from memkernel.harness.problem_file import Harness
from memkernel.records import Language


class Site:
    """This machine, unless it is a `Cluster`.

    Threads may share one. Both methods raise InputError if it lacks what is asked for.
    """

    remote = False

    def harness(self, source: str, name: str, **setting: Any) -> Evaluator:
        """Takes `Harness`'s arguments. All its evaluations are on one kind of hardware."""
        return Harness(source, name, **setting)

    def devices(self, language: Language, hardware: str | None) -> int:
        """How many evaluations can run at once."""
        return 1


LOCAL = Site()


@contextmanager
def open_site(ray: str | None, mute: bool = True) -> Iterator[Site]:
    """Ray prints its warnings on standard output, so `mute` turns all that to standard error."""
    if not ray:
        yield LOCAL
        return
    address.prepare(ray)
    with _muted() if mute else nullcontext():
        from memkernel.harness.cluster.connection import connect
        from memkernel.harness.cluster.remote import Cluster

        with connect(ray) as connection:
            yield Cluster(connection)


@contextmanager
def _muted() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)  # for what Ray's C++ writes
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
