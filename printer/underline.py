"""Pointing at a part of the IR in its printed text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tvmscript.ir.core import Expr
from tvmscript.ir.equality import Key, Step
from tvmscript.ir.errors import IRError, underline
from tvmscript.ir.node import Node
from tvmscript.ir.relax import If, SeqExpr
from tvmscript.printer import code_of, literals
from tvmscript.printer.core import LINE_RULES, Printer

# Printed text never holds these, because strings escape them.
_OPEN, _CLOSE = "\x02", "\x03"
_CONTEXT_LINES = 3


def _nodes_along(root: object, steps: Sequence[Step]) -> list[Node]:
    path: list[Any] = [root]  # Nodes, and the tuples and maps between them.
    for step in steps:
        try:
            if isinstance(step, str):
                path.append(getattr(path[-1], step))
            else:
                path.append(path[-1][step.key if isinstance(step, Key) else step])
        except LookupError:  # Only the other side has this part.
            break
    return [part for part in path if isinstance(part, Node)]


class _MarkingPrinter(Printer):
    """Marks the deepest node of a path that is printed exactly once inside the one before it."""

    def __init__(self, path: list[Node]) -> None:
        super().__init__()
        self._path, self._depth = path, 0
        self.named, self.reuses_open_texts = {}, False
        self.first_line: int | None = None

    def _next_on_path(self, node: object) -> int | None:
        later = range(self._depth, len(self._path))
        return next((at + 1 for at in later if self._path[at] is node), None)

    def text(self, node: object) -> str:
        is_quoted = self.in_signature and isinstance(node, Expr)  # Its marks would be escaped.
        depth = self._next_on_path(node) if self._is_at_end_of_lines() and not is_quoted else None
        if depth is None:
            return super().text(node)
        with self.setting(_depth=depth, closed_texts={}):
            text = super().text(node)
        return text if text.count(_OPEN) == 1 else f"{_OPEN}{_unmarked(text)}{_CLOSE}"

    def _is_at_end_of_lines(self) -> bool:
        """Whether the line being written is the one on the path, not another that shares a part."""
        # These two have lines of their own only when they are printed alone.
        later = {type(part) for part in self._path[self._depth :]} - {SeqExpr, If}
        return later.isdisjoint(LINE_RULES)

    def write(self, node: Node, **options: object) -> None:
        depth = self._next_on_path(node)
        if depth is not None:
            self.first_line = len(self.lines)
        with self.setting(_depth=0 if depth is None else depth):
            super().write(node, **options)


def _unmarked(text: str) -> str:
    return text.replace(_OPEN, "").replace(_CLOSE, "")


def _place(lines: list[str], first: int, steps: Sequence[Step]) -> tuple[int, int, int]:
    """The line and the columns to underline. The innermost statement starts on line `first`."""
    marked = [at for at, line in enumerate(lines) if _OPEN in line]
    is_result = "blocks" not in steps and ("body", "body") in pairwise(steps)
    at = (marked[-1 if is_result else 0]) if marked else first
    # An attribute is no node, so it is found by its name.
    for field, step in pairwise(steps):
        if (
            field in ("attrs", "annotations")
            and isinstance(step, Key)
            and isinstance(step.key, str)
        ):
            name = rf"(?:\b{re.escape(step.key)}=|{re.escape(literals.string(step.key))}: )"
            for below, line in enumerate(lines[at:], at):
                if found := re.search(name + r"(?:\[[^]]*\]|[^,)}]*)", _unmarked(line)):
                    return below, *found.span()
    line = lines[at]
    if marked:
        return at, line.index(_OPEN), line.find(_CLOSE) - 1
    return at, len(line) - len(line.lstrip()), len(line)


def underlined(root: object, steps: Sequence[Step]) -> str:
    """A few lines of `root`'s text, with the part at the end of `steps` underlined."""
    path = _nodes_along(root, steps)
    if not path:
        return f"  {root!r:.200}"
    printer = _MarkingPrinter(path)
    try:
        lines = code_of(printer, path[0]).split("\n")
    except IRError:
        return f"  {path[-1]!r:.200}"
    at, start, stop = _place(lines, min(printer.first_line or 0, len(lines) - 1), steps)
    lines = [_unmarked(text) for text in lines[: at + 1]]
    line = lines[at]
    before = [underline(text, 0, 0)[0] for text in lines[max(at - _CONTEXT_LINES, 0) : at]]
    return "\n".join(f"  {text}" for text in (*before, *underline(line, start, stop - start)))
