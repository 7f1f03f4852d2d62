"""Rewriting the definitions of a file as canonical text, with all else left as it is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tvmscript.dumps import parse_time_code
from tvmscript.dumps.source_style import (
    LINE_WIDTH,
    ReusedNames,
    WrittenConstants,
    line_end,
    lines_of,
)
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.ir import structural_equal
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.metadata.releases import HEADER, WRITTEN
from tvmscript.parser.evaluator import parsing
from tvmscript.printer import printed
from tvmscript.printer.comments import with_comments
from tvmscript.printer.names import Names
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.tools.documents import Document

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_PACKAGE = re.compile(r"(?:from|import)\s+(tvm|tvmscript)\b")
_NAMESPACES = {"I": "ir", "R": "relax", "T": "tirx"}


class Formatted(NamedTuple):
    """The whole new text, and a note for each definition that was left as it is."""

    text: str
    notes: list[Diagnostic]


class _Edit(NamedTuple):
    """Lines are counted from 0, and `stop` is the first that stays."""

    start: int
    stop: int
    text: str


def format_document(document: Document, line_width: int = LINE_WIDTH) -> Formatted:
    """Canonical text in the file's own release, which has been read back and found equal."""
    document.definitions()
    with parsing():
        if doubts := document.file.dating().doubts:  # Printing would silently pick one reading.
            return Formatted(document.text, doubts)
        formatter = _Formatter(document, line_width)
        return Formatted(formatter.text(), sorted(formatter.notes, key=lambda n: n.span.start))


class _Formatter:
    def __init__(self, document: Document, width: int) -> None:
        self.document, self.file, self.width = document, document.file, width
        self.release = self.file.reading.age.latest
        self.outer = parse_time_code.outer_names(self.file)
        self.notes: list[Diagnostic] = []

    def _skip(self, name: str, reason: str, node: Syntax | None = None) -> None:
        node = node or self.file.written[name]
        span, message = Span(self.document.source, node.start, node.end), f"{name} stays: {reason}"
        self.notes.append(Diagnostic("not-formatted", message, span, severity="note"))

    def text(self) -> str:
        """Apply the edits and parse the result. A definition that differs gets its next attempt."""
        attempts = {name: self._attempts(name) for name in self.file.written}
        edits = {name: next(each, None) for name, each in attempts.items()}
        while chosen := {name: edit for name, edit in edits.items() if edit}:
            new = self._edited(list(chosen.values()))
            if failed := [name for name in edits if not self._is_same(new, name)]:
                for name in chosen.keys() & failed or chosen:
                    edits[name] = next(attempts[name], None)
                continue
            for name in chosen:
                if found := parse_time_code.inlined_constant(self.file, new.file, name):
                    edits[name] = None
                    self._skip(name, f"printing would lose {found.what}", found.node)
            if all(edits[name] for name in chosen):
                return new.text
        return self.document.text

    def _is_same(self, new: Document, name: str) -> bool:
        try:
            return structural_equal(self.document.definition(name), new.definition(name))
        except ScriptError:
            return False

    def _attempts(self, name: str) -> Iterator[_Edit]:
        """New texts for a definition, the most faithful first. After the last, a note says why."""
        node = self.file.written[name]
        if self.release not in WRITTEN:
            reason = f"it is for TVM 0.{self.release} or earlier; `tvmscript convert` updates it"
            return self._skip(name, reason)
        if found := parse_time_code.first_parse_time_code(self.file, node, self.outer):
            return self._skip(name, f"printing would lose {found.what}", found.node)
        reason = "its canonical text would not read back as equal"
        for dialect in self._dialects():
            for names in (ReusedNames(), Names()):
                try:
                    constants = WrittenConstants(self.file, node)
                    options = {"title": node.name, "names": names, "metadata": constants}
                    p, (code,) = printed([self.document.definition(name)], dialect, [options])
                except (IRError, ScriptError) as error:
                    reason = getattr(error, "message", "it computes a constant")
                    continue
                if all(self.outer.get(size) == "TypeVar" for size in p.type_variables):
                    yield self._edit(node, code)
        self._skip(name, reason)

    def _dialects(self) -> list[Dialect]:
        """Sizes are `TypeVar`s if the file has declared them so, and otherwise strings."""
        # Formatting must not change the program, even one that TVM cannot read.
        dialect = dialect_named(f"0.{self.release}")._replace(is_strict=False, keeps_ir=True)
        with_strings = dialect._replace(has_type_variables=False, matched_sizes=("int64",))
        return [dialect, with_strings] if dialect.has_type_variables else [dialect]

    def _edit(self, node: Syntax, code: str) -> _Edit:
        text = self.document.source.text
        start, old = lines_of(self.file, node)
        new, length = with_comments(old, code, self.width)
        first = text.count("\n", 0, start)
        return _Edit(first, first + text.count("\n", start, start + length) + 1, f"{new}\n")

    def _edited(self, edits: list[_Edit]) -> Document:
        edits += self._imports("".join(edit.text for edit in edits))
        new = self.document.with_text(_applied(self.document.text, edits))
        try:
            is_dated = new.file.reading.age.latest == self.release
        except ScriptError:
            return new
        if is_dated:
            return new
        line = int(self.document.source.text.startswith("#!"))
        edits.append(_Edit(line, line, f"{HEADER}0.{self.release}\n"))
        return self.document.with_text(_applied(self.document.text, edits))

    def _imports(self, code: str) -> list[_Edit]:
        """A file that Python can import must stay so, though it now uses another namespace."""
        kinds, text = (syntax.Import, syntax.ImportFrom), self.document.source.text
        imports = [node for node in self.file.statements if isinstance(node, kinds)]
        first = min(node.start for node in self.file.written.values())
        ours = [(n, _PACKAGE.match(text, n.start)) for n in reversed(imports) if n.start < first]
        node, package = next(((node, found[1]) for node, found in ours if found), (None, None))
        if node is None:
            return []
        imported = {alias.name or alias.path for each in imports for alias in each.aliases}
        line = text.count("\n", 0, node.end - 1) + 1
        before = text[text.rfind("\n", 0, node.start) + 1 : node.start]
        margin = before.removesuffix(before.lstrip())
        return [
            _Edit(line, line, f"{margin}from {package}.script import {module} as {name}\n")
            for name, module in _NAMESPACES.items()
            if name not in imported and re.search(rf"(?<![\w.]){name}\.", code)
        ]


def _applied(text: str, edits: list[_Edit]) -> str:
    """The lines that stay keep their own ends. New ones end as the file's first does."""
    body = text.removeprefix("\ufeff")
    lines, ending = _LINE.findall(body), line_end(body)
    for start, stop, new in sorted(
        edits, key=lambda edit: (edit.start, edit.stop, edit.text[0] != "#"), reverse=True
    ):
        lines[start:stop] = [new.replace("\n", ending)]
    return text[: len(text) - len(body)] + "".join(lines)
