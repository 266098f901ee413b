"""Shows a run as it goes, and keeps the best kernel so far in the output file."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Self

from rich.text import Text

from memkernel import phrases
from memkernel.agent.loop import Observer
from memkernel.agent.run import Proposal, Run
from memkernel.cli import render
from memkernel.cli.render import plain
from memkernel.codegen.guard import is_left_to_pytorch
from memkernel.files import keep_copy, write_text
from memkernel.harness.evaluator import Evaluator
from memkernel.records import Attempt

_LEFT_TO_SHOW = ("vs its parent", "profile", "remarks")
_COLUMNS = {
    "#": 3,
    "change": 25,
    "expected": 9,
    "verdict": 14,
    "latency": 11,
    "vs parent": 12,
    "vs eager": 13,
}
_NAME_WIDTH = 24


def headings(named: bool) -> Text:
    cells = [Text(heading, "dim") for heading in _COLUMNS]
    return _row(cells, Text("problem", "dim") if named else None)


def _row(cells: list[Text], name: Text | None) -> Text:
    widths = list(_COLUMNS.values())
    if name:
        cells, widths = [name, *cells], [_NAME_WIDTH, *widths]
    for cell, width in zip(cells, widths, strict=True):
        cell.truncate(width - 1, overflow="ellipsis")
        cell.pad_right(width - len(cell))
    line = Text().join(cells)
    line.rstrip()
    return line


class Progress(Observer):
    """With `named`, it shares one table with other runs, so each line says whose it is."""

    def __init__(
        self,
        evaluator: Evaluator,
        output: Path | None,
        quiet: bool,
        as_file: Callable[[Attempt], str],
        named: bool = False,
    ) -> None:
        self.as_file = as_file
        self.name = evaluator.task.name if named else None
        self.output, self.quiet, self.written = output, quiet, ""
        self.backup: Path | None = None
        self.console = render.console()
        self.console.quiet = quiet
        self.console.print(plain(f"{phrases.task(evaluator.task)} on {evaluator.hardware}", "bold"))
        if not named:
            self.console.print(headings(named=False), soft_wrap=True)
        self.status = self.console.status("drafting")

    def __enter__(self) -> Self:
        if self.console.is_terminal and not self.quiet and not self.name:
            self.status.start()
            self.status.update(spinner="dots")
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self.status.stop()
        if raised and self.written:
            self._say(f"The best kernel so far is in {self.output}.")

    def _say(self, text: str, style: str = "") -> None:
        line = f"{self.name}: {text.lstrip()}" if self.name else text
        self.console.print(plain(line, style), soft_wrap=True)

    def began(self, run: Run) -> None:
        if run.attempts:
            self._say(f"Going on after {phrases.count(len(run.attempts), 'attempt')}.")

    def trying(self, run: Run, proposal: Proposal) -> None:
        self.status.update(plain(f"verifying {proposal.label}"))

    def recorded(self, run: Run, proposal: Proposal, attempt: Attempt) -> None:
        self.status.update("choosing the next attempt")
        if leads := attempt is run.best:
            self._write(attempt)  # first, so that Ctrl-C on seeing the row keeps its kernel
        expected = proposal.q.speedup if proposal.q else 1  # exactly 1 while there is no evidence
        cells = [
            Text(str(len(run.attempts))),
            plain(proposal.label, "bold" if leads else ""),
            Text("-" if expected == 1 else f"{expected:.2f}x"),
            *render.figures(attempt),
        ]
        self.console.print(_row(cells, plain(self.name) if self.name else None), soft_wrap=True)
        if attempt.reason:
            self._say(f"   {attempt.id}: {attempt.reason}", "dim")

    def confirming(self, run: Run) -> None:
        self.status.update("timing the best against torch.compile")

    def _write(self, attempt: Attempt) -> None:
        if not (self.output and (source := self.as_file(attempt))):
            return
        # A file that is there may hold better work, or a person's.
        if (
            not self.written
            and self.output.is_file()
            and self.output.read_bytes() != source.encode()
        ):
            self.backup = keep_copy(self.output)
        write_text(self.output, source)
        self.written = source

    def finish(self, run: Run) -> None:
        self.status.stop()
        if run.best:
            self._write(run.best)
        elif self.written and self.output and self.output.is_file():
            # It failed its final check.
            shutil.copy2(self.backup, self.output) if self.backup else self.output.unlink()
        if self.quiet:
            return
        if self.name:
            stopped = f" It stopped: {run.stopped}." if run.stopped else ""
            self._say(_conclusion(run) + stopped, "bold")
            return
        self.console.print()
        self._say(_conclusion(run), "bold")
        spent = [("stopped", run.stopped), ("cost", render.cost(run.cost))]
        spent += [("noted", ", ".join(run.noted)), ("reworded", ", ".join(run.revised))]
        if run.withheld:
            why = "No admin has approved this code. Read it with `show`; --borrow uses it."
            spent.append(("not used", f"{', '.join(sorted(run.withheld))}\n{why}"))
        if not (best := run.best):
            if run.attempts:
                render.attempt(run.attempts[-1])
            render.facts(spent)
            return
        kept = f"; the earlier file is now {self.backup}" if self.backup else ""
        plain_model = ", which runs PyTorch's own code" * is_left_to_pytorch(self.written)
        written = f"{self.output}{plain_model}{kept}" if self.written else None
        rows = [row for row in render.measured(best) if row[0] not in _LEFT_TO_SHOW]
        rows += [("code by", phrases.authors(best.authors))] * (len(best.authors) > 1)
        render.facts([("best", best.id), *rows, *spent, ("written to", written)])


def _conclusion(run: Run) -> str:
    tried = phrases.count(len(run.attempts), "attempt")
    if not (best := run.best):
        return f"No kernel passed in {tried}."
    if best.left_to_library and len(run.leaders) == 1:
        return f"No improvement in {tried}: PyTorch still does all the work."
    if best.latency_ms is None:
        return "The kernel is correct. With no GPU it cannot be timed, so it was not changed."
    # No ratio: these two were not timed in turns.
    first, last = (phrases.milliseconds(a.latency_ms) for a in (run.leaders[0], best))
    sentence = f"From {first} to {last} in {tried}."
    if len(run.leaders) == 1:
        sentence = f"No improvement on the first kernel in {tried}."
    if run.task.source and best.outcome("eager") != "faster":
        sentence += " No improvement on PyTorch eager."
    return sentence
