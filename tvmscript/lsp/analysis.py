"""One reading of a text: what is wrong with it, and what its names mean."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.lsp.mending import MendingReader, Unclosed, close_brackets
from tvmscript.lsp.names import Binding, Names
from tvmscript.lsp.observer import Observer
from tvmscript.lsp.texts import Text
from tvmscript.parser import sandbox
from tvmscript.parser.dating import Age
from tvmscript.parser.namespaces import Namespace
from tvmscript.parser.python_errors import InternalCompilerError
from tvmscript.parser.reading import Reading, parsing
from tvmscript.parser.scope import UNDEFINED, Deferred
from tvmscript.tools.checking import examine_with
from tvmscript.tools.documents import Document

# Without one of these a file is other Python, which is for another server.
_OURS = re.compile(r"@[IRT]\.|\b(?:ir_module|prim_func|tvm\.script|tvmscript|relax\.function)\b")
_BYTE_ORDER_MARK = "\ufeff"


class _OfExcerpt(Reading):
    """What dates the whole text may not be in an excerpt."""

    def __init__(self, reader: MendingReader, whole: Reading) -> None:
        super().__init__(reader)
        self._whole, self.is_dump = whole, whole.is_dump

    def date(self, statements: list[Statement], dialect: str | None) -> None:
        self._statements, self.age = statements, self._whole.age

    @cached_property
    def _age_by_all(self) -> Age | None:
        return self._whole._age_by_all


class Analysis:
    """`lines` are read in place of those of `text`, and have the same rows. `given` has values for
    names in them. With `dated_as`, they are only an excerpt of what that has read. A reading in
    the background can be held up in `give_way`, which is called before each statement."""

    def __init__(
        self,
        text: Text,
        lines: Sequence[str],
        path: str | None,
        given: Mapping[str, object],
        dated_as: Analysis | None = None,
        give_way: Callable[[], object] = lambda: None,
    ) -> None:
        self.text, self.lines = text, list(lines)
        unclosed = close_brackets(self.lines)
        document = Document("\n".join(self.lines), path or "<unsaved>.py", path=path)
        self.source, self.code = document.source, document.source.text
        self._skipped = int(self.lines[0].startswith(_BYTE_ORDER_MARK))
        self._starts = list(accumulate((len(n) + 1 for n in self.lines), initial=-self._skipped))
        self._reader = MendingReader(self.source)
        self.observed = Observer(self._reader, give_way)
        self.reading: Reading = (
            _OfExcerpt(self._reader, dated_as.reading) if dated_as else Reading(self._reader)
        )
        self.is_ours = dated_as is not None or bool(_OURS.search(self.code))
        self.diagnostics: list[Diagnostic] = []
        if self.is_ours:
            # Weights are not compared with their digests: that would read them all at each edit.
            names = {"__file__": sandbox.Location(path), **given}
            self.diagnostics = self._reported(self._examined(document, names), unclosed)

    def __del__(self) -> None:
        """Undo the cycles of the reading, which the server's collector would find only late."""
        if reading := getattr(self, "reading", None):
            reading.close()

    def _examined(self, document: Document, names: Mapping[str, object]) -> list[Diagnostic]:
        try:
            return examine_with(document, self.reading, self.observed, names).diagnostics
        except InternalCompilerError as error:
            fault = Diagnostic("internal", str(error), Span(self.source, 0, 0), severity="warning")
            return [fault, *self.observed.diagnostics]

    def _reported(self, found: list[Diagnostic], unclosed: list[Unclosed]) -> list[Diagnostic]:
        """Without what may only follow from how the text was mended."""
        found = [each for each in found if each.code != "no-definition"]
        for guess in self._reader.guesses:
            function = self.names.function_at(guess)
            doubtful = range(function.start, function.end + 1) if function else range(0)
            first = next((d for d in found if d.code == "syntax" and d.span.start == guess), None)
            found = [
                each
                for each in found
                if each is first
                or each.span.start not in doubtful
                or (each.span.start < guess and each.code != "missing-return")
            ]
        for row, column, statement in unclosed:
            start = self._starts[row] + column
            if not any(map(self._is_marked, self.names.statements_at(start))):
                continue
            found = [each for each in found if self.row(each.span.start) not in statement]
            span = Span(self.source, start, start + 1)
            found.append(Diagnostic("syntax", "this bracket is never closed", span))
        return sorted(found, key=lambda each: each.span.start)

    def _is_marked(self, node: Statement) -> bool:
        return self.code.startswith("@", node.start) and bool(
            _OURS.search(self.code, node.start, self.code.find("\n", node.start))
            or any(syntax.marked_definitions([node]))
        )

    @property
    def tree(self) -> list[Statement]:
        return self._reader.tree

    @cached_property
    def names(self) -> Names:
        return Names(self.code, self.tree)

    # Places

    def row(self, offset: int) -> int:
        return min(bisect_right(self._starts, offset), len(self.lines)) - 1

    def offset(self, row: int, column: int = 0) -> int:
        return max(self._starts[row] + min(column, len(self.lines[row])), 0)

    def offset_at(self, position: types.Position) -> int:
        return self.offset(*self.text.place(position))

    def position(self, offset: int) -> types.Position:
        row = self.row(offset)
        return self.text.position(row, offset - self._starts[row])

    def range(self, start: int, end: int) -> types.Range:
        """Without the spaces that a node of the tree may end with."""
        end = start + len(self.code[start:end].rstrip())
        return types.Range(self.position(start), self.position(end))

    # Meanings

    def values(self, binding: Binding) -> list[object]:
        """What a name was bound to: nothing if that failed, and more than one in a loop."""
        if binding.region.function is None and binding.region.start:  # In an expression.
            return []
        return self.observed.values.get((binding.statement.start, binding.name), [])

    def meanings(self, path: Sequence[str], offset: int) -> list[object]:
        """What a name such as `x` or `R.nn.relu` may stand for at `offset`."""
        binding = self.names.resolve(path[0], offset)
        found = self.values(binding) if binding else []
        if not found and (binding is None or binding.region.language in (None, "module")):
            found = self._outside(path[0], offset, binding)
        try:
            for name in path[1:]:
                found = [
                    each._find(name)
                    if isinstance(each, Namespace)
                    else sandbox.attribute(each, name)
                    for each in found
                ]
        except (IRError, AttributeError):
            return []
        return found

    def _outside(self, name: str, offset: int, binding: Binding | None) -> list[object]:
        """The value of a name that no function of ours binds."""
        scopes = self.observed.scopes
        around = (scopes.get(node.start) for node in reversed(self.names.statements_at(offset)))
        scope = next((each for each in around if each is not None), None)
        if scope is None:  # In plain Python we speak only of our own names.
            if binding and not isinstance(binding.statement, syntax.Import | syntax.ImportFrom):
                return []
            everywhere = (each[name] for each in (*scopes.values(),)[:1])
            value = next(everywhere, sandbox.BUILTINS.get(name) if self.is_ours else None)
            return [value] if isinstance(value, Namespace) else []
        value = (scope.outer or scope)[name]
        try:
            with parsing():
                value = value.get() if type(value) is Deferred else value
        except (ScriptError, IRError):
            return []
        return [] if value is UNDEFINED else [value]
