"""The versions of an editor's text, as lines that can be followed from one version to the next.

pygls keeps texts too, but it also ends a line at a form feed or U+2028, which no editor does.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import count, islice

from lsprotocol import types
from pygls.workspace import PositionCodec

_LINE_END = re.compile(r"\r\n?|\n")
_serials = count()


class Text:
    """One version. A line keeps its number in `serials` for as long as it is unchanged.

    A column counts Python's characters. `codec` converts it to the client's units.
    """

    def __init__(self, lines: list[str], serials: list[int], codec: PositionCodec) -> None:
        self.lines, self.serials, self.codec = lines, serials, codec

    @classmethod
    def of(cls, content: str, codec: PositionCodec) -> Text:
        lines = _lines_of(content)
        return cls(lines, list(islice(_serials, len(lines))), codec)

    def changed(self, change: types.TextDocumentContentChangeEvent) -> Text:
        first, last, content = 0, len(self.lines) - 1, change.text
        if isinstance(change, types.TextDocumentContentChangePartial):
            (first, left), (last, right) = map(self.place, (change.range.start, change.range.end))
            content = self.lines[first][:left] + content + self.lines[last][right:]
        old, new = self.lines[first : last + 1], _lines_of(content)
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        start, stop, new = first + head, last + 1 - tail, new[head : len(new) - tail]
        return Text(
            [*self.lines[:start], *new, *self.lines[stop:]],
            [*self.serials[:start], *islice(_serials, len(new)), *self.serials[stop:]],
            self.codec,
        )

    @cached_property
    def rows(self) -> dict[int, int]:
        """The row of each line, by its serial."""
        return dict(zip(self.serials, count()))

    def row_in(self, other: Text, row: int) -> int | None:
        """Where another version has this line."""
        return other.rows.get(self.serials[row])

    def row_near(self, other: Text, row: int) -> int:
        """Where another version has this line, or has what was changed to it."""
        for earlier in range(row, -1, -1):
            if (found := self.row_in(other, earlier)) is not None:
                return min(found + (earlier < row), len(other.lines) - 1)
        return 0

    def place(self, position: types.Position) -> tuple[int, int]:
        """A row and a column. One that is past the end means the end, as the protocol says."""
        if position.line >= len(self.lines):
            return len(self.lines) - 1, len(self.lines[-1])
        line = self.lines[position.line]
        if line.isascii():
            return position.line, min(position.character, len(line))
        inside = types.Position(0, min(position.character, self.codec.client_num_units(line)))
        return position.line, self.codec.position_from_client_units([line], inside).character

    def position(self, row: int, column: int) -> types.Position:
        before = self.lines[row][:column]
        units = len(before) if before.isascii() else self.codec.client_num_units(before)
        return types.Position(row, units)


def indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _lines_of(content: str) -> list[str]:
    return _LINE_END.split(content) if "\r" in content else content.split("\n")


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines the two have in common at their start."""
    return next((at for at, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))
