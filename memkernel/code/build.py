"""The compiler flags in a kernel file: in a list, a shell command or `load_inline`."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import NamedTuple

from ast_grep_py import SgNode

from memkernel.code.source import is_python, pieces
from memkernel.code.syntax import Edit, end, field_text, find, operands, parse, splice, start

_COMPILERS = ("cc", "gcc", "g++", "c++", "clang", "clang++", "icx", "icpx")
_OTHER_TOOLS = ("extra_cuda_cflags", "extra_ldflags")


class _Word(NamedTuple):
    text: str
    start: int
    separator: str  # What stands between it and a neighbour: a space, or quotes and a comma.


@lru_cache(maxsize=16)
def flags(source: str) -> frozenset[str]:
    return frozenset(word.text for command in _commands(source) for word in command)


def without_flags(source: str, unwanted: Sequence[str]) -> str:
    """A command's only flag stays, since its quotes would be left behind."""
    edits = []
    for words in _commands(source):
        for word in (word for word in words if word.text in unwanted):
            stop = word.start + len(word.text)
            if source.startswith(word.separator, stop):
                edits.append(Edit(word.start, stop + len(word.separator), ""))
            elif source.endswith(word.separator, 0, word.start):
                edits.append(Edit(word.start - len(word.separator), stop, ""))
    return splice(source, edits)


def with_flag(source: str, flag: str) -> str | None:
    """The source with a flag in each build command, or None if no command can be found."""
    source = _with_cflags(source)
    commands = list(_commands(source))
    if not commands:
        return None
    source = splice(source, [edit for words in commands for edit in _add(words, flag)])
    return _with_link_flag(source, flag) if flag == "-fopenmp" else source


def _setting(flag: str) -> str:
    """What two flags that contradict each other have in common."""
    return "-O" if flag.startswith("-O") else flag.partition("=")[0].replace("-fno-", "-f")


def _add(words: list[_Word], flag: str) -> Iterator[Edit]:
    rivals = [word for word in words if _setting(word.text) == _setting(flag)]
    for word in rivals:
        if word.text != "-Ofast":
            yield Edit(word.start, word.start + len(word.text), flag)
    if not rivals:
        # A place that depends on the flag alone makes the order of two rewrites irrelevant.
        later = [word for word in words if word.text > flag]
        yield _before(later[0], flag) if later else _after(max(words), flag)


def _before(word: _Word, flag: str) -> Edit:
    return Edit(word.start, word.start, flag + word.separator)


def _after(word: _Word, flag: str) -> Edit:
    at = word.start + len(word.text)
    return Edit(at, at, word.separator + flag)


def _commands(source: str) -> Iterator[list[_Word]]:
    """The flags of each list or string that looks like a C compiler's arguments."""
    if not is_python(source):
        return
    code = {piece.start for piece in pieces(source)}
    for node in find(parse(source, "python"), "list", "tuple", "string", "concatenated_string"):
        outer = node.parent() or node
        whole = outer.kind() not in ("expression_statement", "concatenated_string")
        if whole and field_text(outer, "name") not in _OTHER_TOOLS:
            words = list(_words(source, node, code))
            options = [word for word in words if word.text.startswith(("-O", "-f", "-m", "-s"))]
            if options and _compiles(words):
                yield options


def _compiles(words: list[_Word]) -> bool:
    texts = [word.text for word in words]
    if any(PurePosixPath(text).name == "nvcc" for text in texts):
        return False
    optimises = any(text in ("-O", "-O0", "-O1", "-O2", "-O3", "-Os", "-Ofast") for text in texts)
    is_command = bool(texts) and PurePosixPath(texts[0]).name.partition("-")[0] in _COMPILERS
    return optimises or (len(texts) > 1 and (is_command or "-shared" in texts))


def _words(source: str, node: SgNode, code: set[int]) -> Iterator[_Word]:
    if node.kind() in ("list", "tuple"):
        items = operands(node)
        for item in items:
            contents = find(item, "string_content") if item.kind() == "string" else []
            if len(contents) == 1 and " " not in contents[0].text():
                line = source[source.rfind("\n", 0, start(item)) + 1 : start(item)]
                gap = " " if line.strip() else "\n" + line
                quote = item.children()[-1].text()
                yield _Word(contents[0].text(), start(contents[0]), f"{quote},{gap}{quote}")
        return
    contents = [n for n in find(node, "string_content") if start(n) not in code]
    in_list = (node.parent() or node).kind() in ("list", "tuple")
    for content in contents if " " in node.text() or not in_list else []:
        at = 0
        for text in content.text().split():
            at = content.text().index(text, at)
            yield _Word(text, start(content) + at, " ")
            at += len(text)


def _load_inline_calls(source: str) -> list[SgNode]:
    calls = find(parse(source, "python"), "call") if is_python(source) else []
    return [call for call in calls if field_text(call, "function").endswith("load_inline")]


def _keyword(call: SgNode, name: str) -> SgNode | None:
    given = (n for n in find(call, "keyword_argument") if field_text(n, "name") == name)
    return next((node.field("value") for node in given), None)


def _appended(source: str, holder: SgNode, text: str) -> Edit:
    """One more item in a list or call, on a line of its own if the last one has one."""
    items = operands(holder)
    if not items:
        return Edit(end(holder) - 1, end(holder) - 1, text)
    line = source[source.rfind("\n", 0, start(items[-1])) + 1 : start(items[-1])]
    return Edit(end(items[-1]), end(items[-1]), (", " if line.strip() else ",\n" + line) + text)


def _with_cflags(source: str) -> str:
    """`load_inline` does not optimise unless it is told to."""
    edits = []
    for call in _load_inline_calls(source):
        value = _keyword(call, "extra_cflags")
        if value is None:
            edits.append(_appended(source, call.children()[-1], 'extra_cflags=["-O3"]'))
        elif value.kind() == "list" and not any(f"{q}-O" in value.text() for q in "\"'"):
            edits.append(_appended(source, value, '"-O3"'))
    return splice(source, edits)


def _with_link_flag(source: str, flag: str) -> str:
    """`load_inline` links in a step of its own, which needs OpenMP too."""
    edits = []
    for call in _load_inline_calls(source):
        value = _keyword(call, "extra_ldflags")
        if value is None:
            edits.append(_appended(source, call.children()[-1], f'extra_ldflags=["{flag}"]'))
        elif value.kind() == "list" and "omp" not in value.text():
            edits.append(_appended(source, value, f'"{flag}"'))
    return splice(source, edits)
