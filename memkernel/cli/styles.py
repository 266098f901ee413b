"""The shared phrases, in colour for a terminal."""

import textwrap

from rich.text import Text

from memkernel import phrases
from memkernel.agent.budget import Cost
from memkernel.cli.output import printable
from memkernel.phrases import Baseline, Phrase
from memkernel.phrases import count as count
from memkernel.phrases import milliseconds as milliseconds
from memkernel.phrases import task as task
from memkernel.records import Attempt

_STYLES = {"good": "green", "bad": "red", "odd": "yellow", "dim": "dim", "": ""}


def plain(text: object, style: str = "") -> Text:
    """Text that rich will not read as markup."""
    return Text(printable(str(text)), style)


def _styled(phrase: Phrase) -> Text:
    aside = f" {phrase.aside}" if phrase.aside else ""
    return Text.assemble((phrase.text, _STYLES[phrase.tone]), aside)


def verdict(attempt: Attempt) -> Text:
    return _styled(phrases.verdict(attempt))


def ratio(attempt: Attempt, baseline: Baseline) -> Text:
    return _styled(phrases.ratio(attempt, baseline))


def comparison(attempt: Attempt, baseline: Baseline) -> Text | None:
    found = phrases.comparison(attempt, baseline)
    return _styled(found) if found else None


def result(attempt: Attempt) -> Text:
    """Its speedup over its parent or, if it has none, its verdict and the reason."""
    if attempt.speedup.parent:
        said = ratio(attempt, "parent")
    else:
        reason = textwrap.fill(attempt.reason or "", 160).partition("\n")[0]
        said = verdict(attempt) + plain(f": {reason}" if reason else "")
    others = len(attempt.applied) - 1
    return said + Text(f", with {count(others, 'other motif')}" if others > 0 else "", "dim")


def cost(spent: Cost) -> str | None:
    if not spent.calls:
        return None
    price = "price unknown" if spent.dollars is None else f"${spent.dollars:.4f}"
    tokens = f"{'about ' * spent.estimated}{spent.tokens:,} tokens"
    return f"{count(spent.calls, 'call')}, {tokens}, {price}"
