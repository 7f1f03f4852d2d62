"""The statements that an author wrote, from the bindings that they were flattened into."""

from __future__ import annotations

import re
from collections import defaultdict

from tvmscript.ir.relax import VarBinding
from tvmscript.tools.diff_listing import Hole, Line, Listing

_MOST_NESTED = 16  # Past this many calls, a change is easier to find in lines of their own.
_INVENTED = re.compile(r"[lg]v\d*")


class Statements:
    """Puts each nested call of a function back where it is used, so that no name is invented."""

    def __init__(self, listing: Listing, lines: list[Line]) -> None:
        self._listing = listing
        uses: dict[int, list[Line]] = defaultdict(list)
        for line in lines:
            for hole in line.holes:
                uses[hole].append(line)
        self._whole: dict[int, Line] = {}  # For a nested call's line, by its `id`.
        self._parts: dict[int, list[Line]] = defaultdict(list)  # The last comes first.
        for line in reversed(lines):
            mentions = uses[line.holes[0]] if line.holes else []
            binds = len(mentions) == 2 and mentions[0] is line and line.pieces[1][:3] == " = "
            if binds and _is_unnamed(listing.holes[line.holes[0]]):
                whole = self._whole[id(line)] = self.of(mentions[1])
                self._parts[id(whole)].append(line)
        for key in [key for key, parts in self._parts.items() if len(parts) > _MOST_NESTED]:
            for line in self._parts.pop(key):
                del self._whole[id(line)]

    def of(self, line: Line) -> Line:
        """The last line of the statement that `line` is part of."""
        return self._whole.get(id(line), line)

    def parts(self, statement: Line) -> list[Line]:
        return self._parts.get(id(statement), [])[::-1]

    def shown(self, statement: Line) -> str:
        values: dict[int, str] = {}
        for part in self.parts(statement):
            values[part.holes[0]] = self._listing.shown(part, values).partition(" = ")[2]
        return self._listing.shown(statement, values)


def _is_unnamed(hole: Hole) -> bool:
    span = hole.binding.span if type(hole.binding) is VarBinding else None
    if span is None or not _INVENTED.fullmatch(hole.text):
        return False
    return hole.text not in re.findall(r"\w+", span.source.text[span.start : span.end])
