"""Finding everything that is wrong with a text in one run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.grammar import syntax
from tvmscript.grammar.repair import RepairingReader
from tvmscript.grammar.syntax import Statement
from tvmscript.grammar.tokens import CODE
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.ir.traversal import collector_paused
from tvmscript.metadata.omitted import OmittedMetadata
from tvmscript.parser import hints, limits
from tvmscript.parser.reading import Reading
from tvmscript.parser.recovery import GiveUp, Recovery
from tvmscript.parser.sandbox import Location
from tvmscript.parser.scope import UNDEFINED
from tvmscript.tools.documents import Document
from tvmscript.tools.functions import Definition

_MARK = re.compile(r"@(\w+)[\w.]*\.(?:ir_module|(function)|prim_func)\b")
_ANY_MARK = re.compile(
    r"@[IRT]\.|@[\w.]*script\.|@[\w.]*(?:{0})\b|(?:{0}) as ".format("|".join(syntax.MARKS))
)
_IMPORT = re.compile(r"(?m)^(?:from|import) ")  # Without one, it may be in an older language.
_TYPED_PARAMETER = re.compile(r"(?m)^def \w+\(\s*\w+: *(?:R\.Tensor|T\.Buffer)\(")
_EXPECTS_ERROR = {"raises", "assertRaises", "assertRaisesRegex"}
_PYTHON_FILES = (".py", ".ipynb")


class Found(NamedTuple):
    """A module or a function. Its `name` starts with those of the Python definitions around it.
    It has no `value` if it has errors, or depends on what only running the file could give."""

    name: str
    node: syntax.Definition
    value: Definition | None


class Report(NamedTuple):
    diagnostics: list[Diagnostic]
    definitions: list[Found]


def check(document: Document, name: str | None = None) -> list[Diagnostic]:
    """The errors, warnings and notes of every definition, or of the one called `name`, in order."""
    return examine(document, name).diagnostics


def examine(
    document: Document, name: str | None = None, values: dict[tuple[int, int], object] | None = None
) -> Report:
    """What `check` finds, and the definitions at any depth that it read. `values` is filled
    with the value of each expression, by its offsets."""
    is_unmarked = _IMPORT.search(document.text) and not _ANY_MARK.search(document.text)
    if name is None and is_unmarked and _is_plain_python(document):
        return Report([], [])
    with collector_paused():  # Until the syntax tree is gone, so that it is never gone through.
        return _examined(document, name, values)


def _examined(
    document: Document, name: str | None, values: dict[tuple[int, int], object] | None
) -> Report:
    reader = RepairingReader(document.source)
    reading, names = Reading(reader), {"__file__": Location(document.path, verifies=True)}
    reading.values = values
    report = examine_with(document, reading, Recovery(reader), names, name)
    if values is None:  # Among them are macros, which this would empty.
        reading.close()
    return report


def examine_with(
    document: Document,
    reading: Reading,
    recovery: Recovery,
    names: Mapping[str, object],
    name: str | None = None,
) -> Report:
    """As `examine`, for a caller that watches the reading and has values for some `names`."""
    reader = reading.reader
    assert isinstance(reader, RepairingReader)
    reading.omitted, reading.recovery = OmittedMetadata(document.origin), recovery
    found: list[Diagnostic] = []
    definitions: list[Found] = []
    statements: list[Statement] = []
    with collector_paused(), limits.metered(), suppress(GiveUp), recovery.reporting():
        file = DumpFile(reading, names, document.dialect)
        statements = file.statements
        keys = {id(file.written[key]): key for key in file.keys(name)}
        chosen = [m for m in file.marked() if id(m.node) in keys or name in (None, m.name)]
        read = [*(each.node for each in chosen), *file.macros()]
        found += [d for d in reader.mistakes for n in read if n.start <= d.span.start <= n.end]
        found += [each for node in read for each in _bound_twice(reader, node.body)]
        if name is None:
            found += _unread_marks(file, read)
        is_expected = name is not None or not (read or _is_plain_python(document))
        if is_expected and not (chosen or found or recovery.diagnostics):
            file.read(name)  # Raises the error that explains why there is no definition.
        for title, node, value in chosen:
            definitions.append(Found(keys.get(id(node), title), node, None))
            with recovery.reporting():
                definitions[-1] = definitions[-1]._replace(value=value.get())
    found += [*recovery.diagnostics, *reading.doubts.values()]
    if any(each.severity == "error" for each in found):
        found = _without_expected_errors(found, definitions, statements)
    found = sorted(dict.fromkeys(map(hints.with_paste_hint, found)), key=lambda d: d.span.start)
    return Report(found, definitions)


def _without_expected_errors(
    found: list[Diagnostic], definitions: list[Found], statements: list[Statement]
) -> list[Diagnostic]:
    """A test may have a definition under `with pytest.raises(...):` because it is wrong."""
    pending, tests = list(statements), []
    while pending:
        node = pending.pop()
        blocks = [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node)
        pending += [each for block in blocks for each in block]
        for context in node.contexts if type(node) is syntax.With else ():
            if _EXPECTS_ERROR.intersection(syntax.path_of(context.value)[-1:]):
                tests.append(range(node.start, node.end))
    wrong = [each.node for each in definitions if any(each.node.start in test for test in tests)]
    return [d for d in found if not any(n.start <= d.span.start < n.end for n in wrong)]


def _is_plain_python(document: Document) -> bool:
    """Whether a file that defines nothing of ours was never meant to."""
    is_python = document.name.endswith(_PYTHON_FILES)
    return is_python and not _TYPED_PARAMETER.search(document.source.text)


def _unread_marks(file: DumpFile, read: list[syntax.Definition]) -> Iterator[Diagnostic]:
    """Why decorators that look like ours have not led to a definition."""
    reader, names, at = file.reading.reader, file.evaluator().scope, 0
    text, gaps = reader.source.text, []
    for node in sorted(read, key=lambda node: node.start):
        gaps.append((at, node.start))
        at = max(at, node.end)
    for start, end in (*gaps, (at, len(text))):
        for mark in _MARK.finditer(text, start, end):
            if reader.place_of(mark.start()) != CODE:
                continue
            root, span = mark[1], Span(reader.source, *mark.span())
            is_ours = file.is_ours(root)
            if is_ours and (error := _syntax_error_at(file.statements, mark.start())):
                yield from error.diagnostics
            elif text[text.rfind("\n", 0, span.start) + 1 : span.start].strip():
                yield Diagnostic("syntax", "a decorator must start its line", span)
            elif names[root] is UNDEFINED and not (mark[2] and read):
                message = f"{root} is not one of TVMScript's names"
                hint = "use I, R or T, or import it from tvmscript.script"
                yield Diagnostic("undefined-name", message, span, hint)
            elif not mark[2] or root == "R":  # Other libraries have a `function` too.
                message = f"this is not checked, since {root} is not known to be TVMScript's"
                yield Diagnostic("needs-python", message, span, severity="note")


def _syntax_error_at(statements: list[Statement], offset: int) -> ScriptError | None:
    """That of the innermost unreadable statement around `offset`."""
    found = None
    while node := next((n for n in reversed(statements) if n.start <= offset), None):
        if type(node) is syntax.Unreadable:
            found = node.error
        blocks = [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node)
        statements = [each for block in blocks for each in block]
    return found


def _bound_twice(reader: RepairingReader, body: list[Statement]) -> Iterator[Diagnostic]:
    """Axes of one block that share a name, so that only the last of them can be used."""
    pending = [body]
    while pending:
        axes: set[str] = set()
        for node in pending.pop():
            pending += (
                [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node)
            )
            if type(node) is syntax.Assign and "axis" in syntax.path_of(node.value)[1:-1]:
                for target in syntax.items_of(node.target):
                    if (name := syntax.name_of(target)) in axes and name.strip("_"):
                        span = Span(reader.source, target.start, target.end)
                        message = f"{name} is already an axis of this block"
                        yield Diagnostic("bound-twice", message, span, "give each its own name")
                    axes.add(name)
