"""Finds the kernels in a source file, each with the functions of that file that it calls."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from ast_grep_py import SgNode

from memkernel.code.cuda import as_cpp, base
from memkernel.code.layout import mask_pragmas
from memkernel.code.source import pieces
from memkernel.code.statements import Statements, statements
from memkernel.code.syntax import field_text, find, names, parse, part
from memkernel.errors import InputError
from memkernel.records import Language

C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".cu", ".cuh", ".hip")
SUFFIXES = (".py", *C_SUFFIXES)
_NUMERIC = re.compile(
    r"\b(float\w*|double|half|scalar_t|real\w*|T|__m\d+\w*|u?int8_t)\b[\s\w]*[*[]"
)
_SCAFFOLD = re.compile(r"^main$|(^|_)(test|check|verify|validate|print|rand|init|compare|bench)")
_ARITHMETIC = re.compile(r"[-+*/]=|=[^;]*[-*/+(?]|_mm\d*_")
_DEVICE = re.compile(r"__global__|__device__|<<<|\bcu(da|blas|dnn)[A-Z]")
_MOST_HELPERS = 30
_MOST_ON_A_LINE = 10


@dataclass(frozen=True)
class Function:
    name: str
    language: Language
    span: tuple[int, int]  # its own first and last line in the file, counted from 1
    parameters: frozenset[str]
    lines: tuple[tuple[int, str], ...]  # of it and all that it calls, with their numbers
    note: str  # the comments above it and in it
    called: bool  # by another kernel

    @property
    def source(self) -> str:
        return "".join(f"{text}\n" for _, text in self.lines)

    @cached_property
    def code(self) -> Statements:
        return statements(self.lines, self.language)

    @cached_property
    def words(self) -> Counter[str]:
        return Counter(self.code.text.split())


@lru_cache(maxsize=64)  # One commit's new file is often the next one's old.
def find_kernels(text: str, suffix: str) -> list[Function]:
    """Raises InputError for a file that may hold kernels, but cannot be read."""
    if suffix.lower() != ".py":
        return list(_in_c(text, 0, strict=True))
    if not any(word in text for word in ("triton", "__global__", "for (", "for(")):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(text)
    except (SyntaxError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", "too deeply nested")
        raise InputError(f"line {line} cannot be parsed: {cause}") from None
    embedded = (_in_c(p.text, text.count("\n", 0, p.start)) for p in pieces(text) if p.start)
    return [*_in_triton(text), *(kernel for found in embedded for kernel in found)]


class _File:
    """What a file defines, by name."""

    def __init__(self, text: str, offset: int, defined: dict[str, SgNode]) -> None:
        self.lines, self.offset, self.defined = text.split("\n"), offset, defined
        self.uses = cache(lambda name: sorted((names(defined[name]) - {name}) & defined.keys()))

    def numbers(self, name: str) -> range:
        first = self.defined[name].range().start.line
        return range(first, first + self.defined[name].text().rstrip().count("\n") + 1)

    def closure(self, name: str) -> list[str]:
        found = [name]
        for each in found:
            found += [new for new in self.uses(each) if new not in found]
            del found[_MOST_HELPERS:]
        return found

    def text(self, name: str) -> tuple[tuple[int, str], ...]:
        kept = sorted({number for each in self.closure(name) for number in self.numbers(each)})
        return tuple((self.offset + number + 1, self.lines[number]) for number in kept)

    def function(
        self, name: str, language: Language, parameters: Iterable[str], called: bool = False
    ) -> Function:
        comments, above = find(self.defined[name], "comment"), self.defined[name].prev()
        while above and above.kind() == "comment":
            comments.insert(0, above)
            above = above.prev()
        own = self.numbers(name)
        return Function(
            name=name.partition("'")[0],
            language=language,
            span=(self.offset + own.start + 1, self.offset + own.stop),
            parameters=frozenset(parameters),
            lines=self.text(name),
            note=" ".join(c.text() for c in comments if "#pragma" not in c.text()),
            called=called,
        )


def _in_triton(text: str) -> Iterator[Function]:
    if "triton" not in text:
        return
    root = parse(text, "python")
    jitted = {
        field_text(part(node, "definition"), "name"): node
        for node in find(root, "decorated_definition")
        if any(re.match(r"@(triton\.)?jit\b", line.text()) for line in node.children())
    }
    file = _File(text, 0, jitted)
    launched = {field_text(node, "value") for node in find(root, "subscript")}
    for name, node in jitted.items():
        if name in launched or "program_id" in node.text():
            given = part(part(node, "definition"), "parameters").named_children()
            parameters = ((each.find(kind="identifier") or each).text() for each in given)
            yield file.function(name, "triton", parameters)


def _in_c(text: str, offset: int, strict: bool = False) -> Iterator[Function]:
    root = parse(mask_pragmas(as_cpp(text)))
    file, functions = _File(text, offset, {}), dict[str, SgNode]()
    for node in find(root, "preproc_def", "preproc_function_def", "function_definition"):
        declarator = part(node, "declarator").find(kind="function_declarator")
        name = field_text(declarator, "declarator") if declarator else field_text(node, "name")
        if name in file.defined:  # An overload keeps its place, under a name that nothing calls.
            name += f"'{len(file.defined)}"
        outer = node.parent() or node
        file.defined[name] = outer if outer.kind() == "template_declaration" else node
        functions |= {name: node} if declarator else {}
    for node in root.children():
        if node.kind() == "declaration" and "__constant__" in file.lines[node.range().start.line]:
            file.defined[base(node)] = node
    error = root.find(kind="ERROR") if strict and not functions else None
    if error and ("__global__" in text or 2 * len(error.text()) > len(text.strip())):
        raise InputError(f"line {error.range().start.line + 1} cannot be parsed as C, C++ or CUDA")
    starts = Counter(node.range().start.line + offset + 1 for node in functions.values())
    for line, count in starts.most_common(1):
        if count > _MOST_ON_A_LINE:  # Kernels are cut out by whole lines.
            raise InputError(f"line {line} holds {count:,} functions; format the file first")
    kernels: dict[str, Language] = {}
    for name, node in functions.items():
        head = file.lines[file.numbers(name).start : part(node, "body").range().start.line + 1]
        if "__global__" in "".join(head):
            kernels[name] = "cuda"
        elif _computes(file, name, field_text(node, "declarator")):
            kernels[name] = "c"
    called = {used for name in kernels for used in file.uses(name)}
    for name, language in kernels.items():
        given = find(part(functions[name], "declarator"), "parameter_declaration")
        yield file.function(name, language, map(base, given), name in called)


def _computes(file: _File, name: str, signature: str) -> bool:
    """Whether a host function does arithmetic on arrays of numbers in a loop."""
    if _SCAFFOLD.search(name.lower()) or not _NUMERIC.search(signature):
        return False
    if any(_DEVICE.search(line) for _, line in file.text(name)):
        return False
    loops = (x for each in file.closure(name) for x in find(file.defined[each], "for_statement"))
    return any(_ARITHMETIC.search(field_text(loop, "body")) for loop in loops)
