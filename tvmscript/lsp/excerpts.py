"""The part of a long file that an edit bears on, which can be read in a few milliseconds.

The last whole reading gives an outline of the file. An excerpt keeps the statements around the
edit, those that mention what it changed, and whatever these need. All other lines are left empty,
so every row stays where it is. A Relax binding that is needed for its type is replaced by that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement
from tvmscript.ir.core import TupleType
from tvmscript.ir.relax import Var
from tvmscript.ir.types import TensorType
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.names import WORD, language_of
from tvmscript.lsp.texts import Text, indentation

_SMALL = 24  # A statement of up to so many lines is kept whole or not at all, but for a kernel.
_AHEAD = 60  # How many lines after an edit are read again.
_MOST_MENTIONS = 8  # How many other places are, for each reason.


class Part:
    """A statement, by its rows. One that is `optional` is left out unless something needs it."""

    def __init__(self, node: Statement | None, rows: range, parent: Part | None) -> None:
        self.node, self.rows, self.parent = node, rows, parent
        self.language: str | None = parent.language if parent else None  # Of the code inside it.
        self.is_optional = False
        self.names: list[str] = []
        self.children: list[Part] = []
        self.binders: dict[str, list[Part]] = defaultdict(list)  # If it is a scope.


class Outline:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.root = Part(None, range(len(analysis.lines)), None)
        self.owners = [self.root] * len(analysis.lines)  # The innermost part of each row.
        self._fill(self.root, self.root, analysis.tree)

    def __del__(self) -> None:
        """As for the analysis: a part and its children are a cycle."""
        parts = [self.root]
        for part in parts:
            part.parent = None
            parts += part.children

    def _fill(self, parent: Part, scope: Part, block: Sequence[Statement]) -> None:
        analysis = self.analysis
        starts = [analysis.row(node.start) for node in block]
        for node, rows in zip(block, pairwise([*starts, parent.rows.stop])):
            before = analysis.code[analysis.offset(rows[0]) : node.start]
            if before.strip() or rows[0] == rows[1]:
                continue  # It shares a line, so it stays with its parent.
            part = Part(node, range(*rows), parent)
            parent.children.append(part)
            self.owners[slice(*rows)] = [part] * len(part.rows)
            part.is_optional = self._is_optional(node, parent.language)
            is_long = len(part.rows) > _SMALL
            if isinstance(node, syntax.Definition):
                part.names, part.language = [node.name], language_of(node)
                # Dozens of kernels may be needed for their signatures alone.
                is_divided = is_long or part.language == "TIR"
                self._fill(part, part, node.body if is_divided else ())
            elif is_long and (
                type(node) is syntax.With or (type(node) is syntax.For and part.language == "TIR")
            ):
                self._fill(part, scope, node.body)
            elif part.language != "TIR":
                part.names = syntax.bound_names(node)
            for name in part.names:
                scope.binders[name].append(part)

    def _is_optional(self, node: Statement, language: str | None) -> bool:
        if language == "TIR":  # What a block or a store does, no later statement can see.
            is_store = type(getattr(node, "target", None)) is syntax.Subscript
            return is_store or isinstance(node, syntax.For | syntax.With | syntax.If)
        if isinstance(node, syntax.Assign | syntax.AnnotatedAssign):
            defines_sizes = "match_cast" in self.analysis.code[node.start : node.end]
            return bool(syntax.bound_names(node)) and not defines_sizes
        return isinstance(node, syntax.Definition)

    def around(self, row: int) -> Iterator[Part]:
        part: Part | None = self.owners[row]
        while part is not None:
            yield part
            part = part.parent

    def stand_in(self, part: Part) -> str | None:
        """A statement that gives a Relax variable its type, and needs no earlier one."""
        node = part.node
        if part.language != "Relax" or not isinstance(node, syntax.Assign | syntax.AnnotatedAssign):
            return None
        name, text = syntax.name_of(node.target), self.analysis.lines[part.rows[0]]
        values = self.analysis.observed.values.get((node.start, name))
        if values is None or isinstance(node.value, syntax.Literal | syntax.Name | syntax.Unary):
            return None
        if not values:  # It failed, and what uses it is in doubt.
            return f"{indentation(text)}{name} = R.failed_before"
        ty = values[0].ty if isinstance(values[0], Var) else None
        if len(values) > 1 or not isinstance(ty, TensorType | TupleType):
            return None
        if isinstance(node.value, syntax.Tuple | syntax.Phrase):  # Its value matters too.
            return None
        return f'{indentation(text)}{name} = R.call_pure_packed("", ty_args=[{ty!r}])'


class Excerpt(NamedTuple):
    """`fresh` has the rows that are read as they would be in the whole text."""

    lines: list[str]
    fresh: set[int]


def excerpt(outline: Outline, text: Text, lines: Sequence[str], rows: Iterable[int]) -> Excerpt:
    """Of `lines`, which stand for those of `text`. The statements at `rows` are read again too."""
    selection, old = _Selection(outline), outline.analysis.text
    origins = [old.rows.get(serial) for serial in text.serials]
    added = [row for row, origin in enumerate(origins) if origin is None]
    kept = [-1, *(origin for origin in origins if origin is not None), len(old.lines)]
    # The rows of the old text that were changed, and those on either side of a change.
    touched = {row for a, b in pairwise(kept) if b > a + 1 for row in range(a + 1, b)}
    touched |= {text.row_near(old, row) for row in added}
    touched = {min(max(row + step, 0), len(old.lines) - 1) for row in touched for step in (-1, 0)}
    for row in touched:
        selection.take(row)
    for row in added:
        selection.follow(lines[row], text.row_near(old, row))
    for row in (text.row_near(old, each) for each in rows):
        selection.take(row)
    for row in _affected(outline, touched):
        selection.take(row)
    stand_ins, shown = selection.finish(), selection.shown
    return Excerpt(
        [
            line
            if origin is None or origin in shown or line[:1] == "#"
            else stand_ins.get(origin, "")
            for line, origin in zip(lines, origins)
        ],
        {row for row, origin in enumerate(origins) if origin is None or origin in selection.fresh},
    )


def _affected(outline: Outline, touched: set[int]) -> Iterator[int]:
    """The rows that follow the last change, and some that mention a name that was changed."""
    lines = outline.analysis.lines
    last = max(touched, default=len(lines))
    yield from range(last, min(last + _AHEAD, len(lines)))
    names = {
        name
        for row in touched
        for part in outline.around(row)
        for name in part.names
        if part.language != "module"
    }
    for name in islice(sorted(names), _MOST_MENTIONS):
        rows = (row for row, line in enumerate(lines) if name in line and row not in touched)
        found = (row for row in rows if name in WORD.findall(lines[row]))
        yield from islice(found, _MOST_MENTIONS)


class _Selection:
    def __init__(self, outline: Outline) -> None:
        self._outline, self._lines = outline, outline.analysis.lines
        self.fresh: set[int] = set()
        self._kept: set[Part] = set()
        self._needed: list[Part] = []
        self.shown: set[int] = set()
        self._keep(outline.root)

    def take(self, row: int) -> None:
        """Have the statement at `row` read again."""
        part = self._outline.owners[row]
        self.fresh.update((row,) if part.children else part.rows)
        for each in reversed(list(self._outline.around(row))):
            self._keep(each)

    def follow(self, line: str, row: int) -> None:
        """Note the statements that bind the names in `line`, which stands at `row`."""
        words = set(WORD.findall(line))
        for scope in self._outline.around(row) if words else ():
            for word in words & scope.binders.keys():
                binders = scope.binders[word]
                if scope.language == "Relax":  # Only the latest can be meant.
                    binders = [each for each in binders if each.rows.start < row][-1:]
                for part in binders:
                    self._needed.append(part)
                    if type(part.node) is syntax.ClassDef and row not in part.rows:
                        self._needed += part.children

    def _keep(self, part: Part) -> None:
        """Keep its own lines, and those statements in it that cannot be left out."""
        if part in self._kept:
            return
        self._kept.add(part)
        owners = self._outline.owners
        for row in part.rows:
            if owners[row] is part:
                self.shown.add(row)
                self.follow(self._lines[row], row if part.children else part.rows.start)
        for child in part.children:
            if not child.is_optional:
                self._keep(child)

    def finish(self) -> dict[int, str]:
        """Keep what is needed. The result has the lines that stand in for others, by row."""
        stand_ins = {}
        while self._needed:
            part = self._needed.pop()
            if part in self._kept:
                continue
            if stand_in := self._outline.stand_in(part):
                self._kept.add(part)
                stand_ins[part.rows.start] = stand_in
                self.follow(stand_in.partition("=")[2], part.rows.start)
            for each in reversed(list(self._outline.around(part.rows.start))):
                self._keep(each)
        for part in self._kept:
            if part.children and part.parent:  # A block cannot be empty.
                row = part.children[0].rows.start
                stand_ins.setdefault(row, f"{indentation(self._lines[row])}pass")
        return stand_ins
