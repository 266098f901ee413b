"""The manual's commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from memkernel.cli.app import app
from tests.released.surface import REFERENCE, reference

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}
each_page = pytest.mark.parametrize("page", sorted(PAGES))


def tokens(path):
    for block in MarkdownIt().enable("table").parse(path.read_text()):
        yield from (block, *(block.children or ()))


def blocks(page, *languages):
    return [t.content for t in tokens(PAGES[page]) if t.type == "fence" and t.info in languages]


def commands(page):
    text = re.sub(r"\$\(.*?\)|\[--.*?]", "", "\n".join(blocks(page, "sh", "")))
    lines = text.replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:\w+=\S+ )*memkernel (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@each_page
def test_its_commands_parse(page):
    for arguments in commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context("memkernel", arguments).args == []


@each_page
def test_its_links_lead_somewhere(page):
    for token in tokens(PAGES[page]):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            name, _, anchor = link.partition("#")
            target = PAGES[page].parent / name if name else PAGES[page]
            assert target.exists(), link
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in slugs, link


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"({page})" not in PAGES["README.md"].read_text()] == [
        "README.md"
    ]


def test_the_command_reference_is_current():
    assert REFERENCE.read_text() == reference(), "Run `make freeze`."
