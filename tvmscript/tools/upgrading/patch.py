"""Edits to a text, by the offsets of its syntax tree. All else in it stays byte for byte."""

from __future__ import annotations

import re
from bisect import bisect_left, insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tvmscript.dumps.source_style import line_end
from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tokens import CODE, COMMENT, STRING

_SUFFIX, _PREFIX, _REPLACEMENT = range(3)  # Their order at one offset.
_BLANK = " \t\f\\\n"


class Edit(NamedTuple):
    """Edits sort into the order of the new text. `extent` is that of the node that an insertion
    belongs to, with the sign that puts inner brackets inside outer ones."""

    start: int
    kind: int
    extent: int
    serial: int
    end: int
    text: str


class Patch:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.text = reader, reader.source.text
        self.edits: list[Edit] = []
        self._count = 0

    # Places

    def end(self, node: Syntax) -> int:
        """Where `node` stops, without the spaces and comments that follow it."""
        end = min(node.end, len(self.text))
        while end > node.start and self._is_layout(end - 1):
            end -= 1
        return end

    def _is_layout(self, at: int) -> bool:
        return self.text[at] in _BLANK or self.reader.place_of(at) == COMMENT

    def code(self, node: Syntax) -> str:
        return self.text[node.start : self.end(node)]

    def find(self, symbol: str, start: int) -> int:
        """The first `symbol` from `start` on that is in no comment and no string."""
        while self.reader.place_of(start := self.text.index(symbol, start)) != CODE:
            start += 1
        return start

    def margin(self, at: int) -> str | None:
        """The indentation before `at`, or None if other code is there."""
        before = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return None if before.strip() else before

    def end_of_line(self, at: int) -> int:
        return found if (found := self.text.find("\n", at)) >= 0 else len(self.text)

    def bracketed(self, node: Syntax, inside: int) -> tuple[int, int]:
        """The extent of `node` with any brackets around it that open from `inside` on."""
        start, end = node.start, self.end(node)
        while True:
            before, after = start - 1, end
            while before >= inside and self._is_layout(before):
                before -= 1
            while after < len(self.text) and self._is_layout(after):
                after += 1
            if before < inside or self.text[before] + self.text[after : after + 1] != "()":
                return start, end
            start, end = before, after + 1

    def extents(self, items: Sequence[Syntax], opening: int) -> list[tuple[int, int]]:
        """Of the items of a list whose bracket is at `opening`."""
        return [self.bracketed(item, opening + 1) for item in items]

    def argument_extents(self, call: syntax.Call) -> list[tuple[int, int]]:
        return self.extents(call.arguments or (), self.find("(", self.end(call.callee)))

    # Edits

    def _add(self, start: int, kind: int, extent: int, end: int, text: str) -> None:
        self._count += 1
        insort(self.edits, Edit(start, kind, extent, self._count, end, text))

    def replace(self, start: int, end: int, text: str) -> None:
        """This takes the place of earlier edits between the two offsets."""
        self._take(start, end)
        if text != self.text[start:end]:
            self._add(start, _REPLACEMENT, 0, end, text)

    def rewrite(self, node: Syntax, text: str) -> None:
        self.replace(node.start, self.end(node), text)

    def wrap(self, node: Syntax, before: str, after: str = "") -> None:
        self.surround(node.start, self.end(node), before, after)

    def surround(self, start: int, end: int, before: str, after: str = "") -> None:
        if before:
            self._add(start, _PREFIX, -end - 1, start, before)
        if after:
            self._add(end, _SUFFIX, -start + 1, end, after)

    def _take(self, start: int, end: int) -> list[Edit]:
        """Remove the edits in a stretch, but not the insertions around it."""
        first = bisect_left(self.edits, (start, _PREFIX, -end))
        last = bisect_left(self.edits, (end, _SUFFIX, -start + 1))
        taken, self.edits[first:last] = self.edits[first:last], []
        return taken

    def edited(self, start: int, end: int) -> str:
        """A stretch as the edits so far have made it, to be written somewhere else."""
        first = bisect_left(self.edits, (start, _PREFIX, -end - 1))
        last = bisect_left(self.edits, (end, _SUFFIX, -start + 2))
        return spliced(self.text, self.edits[first:last], start, end)

    def append(self, extents: Sequence[tuple[int, int]], opening: int, items: list[str]) -> None:
        """Add to a list in brackets, on lines of their own if that is how its last item stands."""
        if not extents:
            return self.surround(opening, opening + 1, "", ", ".join(items))
        start, end = extents[-1]
        margin, rest = self.margin(start), self.text[end : self.end_of_line(end)]
        if margin is not None and re.fullmatch(r"\s*,\s*(?:#.*)?", rest):
            lines = "".join(f"\n{margin}{item}," for item in items)
            return self.surround(opening, end + len(rest), "", lines)
        self.surround(opening, end, "", "".join(f", {item}" for item in items))

    def add_argument(self, call: syntax.Call, text: str) -> None:
        self.append(self.argument_extents(call), self.find("(", self.end(call.callee)), [text])

    def remove(self, extents: Sequence[tuple[int, int]], positions: Iterable[int]) -> None:
        """Take items out of a list, each with a comma. Comments stay."""
        gone = set(positions)
        for at in sorted(gone):
            start, end = extents[at]
            stop, margin = self.end_of_line(end), self.margin(start)
            rest = re.fullmatch(r"\s*,?\s*(#.*)?", self.text[end:stop])
            is_followed = any(later not in gone for later in range(at + 1, len(extents)))
            if margin is not None and rest:
                start, end = (
                    (start, end + rest.start(1)) if rest[1] else (start - len(margin) - 1, stop)
                )
            elif is_followed or at == 0:
                following = self.text[end:stop]
                end += len(following) - len(following.lstrip(" \t,"))
            elif "#" not in self.text[extents[at - 1][1] : start]:
                start = extents[at - 1][1]
            self.replace(start, end, "")

    def remove_arguments(self, call: syntax.Call, *arguments: Syntax) -> None:
        positions = (at for at, each in enumerate(call.arguments or ()) if each in arguments)
        self.remove(self.argument_extents(call), positions)

    def add_statement(self, after: Syntax, text: str) -> None:
        end, margin = self.end(after), self.margin(after.start)
        rest = self.text[end : self.end_of_line(end)]
        if margin is None or rest.lstrip().startswith(";"):
            return self.surround(0, end, "", f"; {text}")
        self.surround(0, end + len(rest), "", f"\n{margin}{text}")

    def dedent(self, statement: syntax.With) -> None:
        """Move the body out to the margin of the statement."""
        outer, inner = self.margin(statement.start) or "", self.margin(statement.body[0].start)
        last: Syntax = statement
        while blocks := syntax.blocks_of(last):
            last = blocks[-1][-1]
        header_end = self.find(":", self.end(statement.contexts[-1]))
        lines = re.compile(f"\n{inner}").finditer(self.text, header_end, self.end(last))
        for found in lines:
            if self.reader.place_of(found.start()) != STRING:
                self.replace(found.start() + 1 + len(outer), found.end(), "")


def spliced(text: str, edits: Iterable[Edit], start: int, end: int) -> str:
    pieces = []
    for edit in edits:
        pieces += [text[start : edit.start], edit.text]
        start = max(start, edit.end)
    return "".join([*pieces, text[start:end]])


def applied(saved: str, edits: Iterable[Edit]) -> str:
    """`saved` is the text with its byte order mark and its own line ends, which the offsets do not
    count. New lines end as its first does."""
    mark, ending = saved.startswith("\ufeff"), line_end(saved)
    pairs = [found.start() - mark - n for n, found in enumerate(re.finditer("\r\n", saved))]

    def moved(edit: Edit) -> Edit:
        start, end = (at + mark + bisect_left(pairs, at) for at in (edit.start, edit.end))
        return edit._replace(start=start, end=end, text=edit.text.replace("\n", ending))

    return spliced(saved, map(moved, edits), 0, len(saved))
