"""Placing a graph in rows, with its longest path straight down the middle and the others beside it.

Networks are long chains with short detours, which this draws with few crossings in linear time.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tvmscript.ir.errors import IRError
from tvmscript.tools.graphs import Box, Value

MAX_ITEMS = 1_000_000
CHARACTER_WIDTH, LINE_HEIGHT, PADDING = 6.7, 14, 7
_COLUMN_GAP, _ROW_GAP = 14, 16


@dataclass(eq=False, slots=True)
class Item:
    """A box, an edge's label, or with neither a point of an edge. Edges join adjacent rows."""

    row: int
    box: Box | None = None
    label: str = ""
    above: list[Item] = field(default_factory=list)
    below: list[Item] = field(default_factory=list)
    x: float = 0  # Of its middle, as is `y`.
    y: float = 0
    row_height: float = 0

    @property
    def lines(self) -> list[str]:
        return [self.box.title, *self.box.details] if self.box else [self.label] * bool(self.label)

    @property
    def width(self) -> float:
        longest = max(map(len, self.lines), default=0)
        return longest * CHARACTER_WIDTH + 2 * PADDING * bool(self.box)

    @property
    def height(self) -> float:
        return len(self.lines) * LINE_HEIGHT + PADDING * bool(self.box)


def laid_out(boxes: list[Box]) -> list[Item]:
    items = _in_rows(boxes)
    _place_across(_chains(items))
    heights: dict[int, float] = defaultdict(float)
    for item in items:
        heights[item.row] = max(heights[item.row], item.height)
    middles, top = {}, 0.0
    for row in sorted(heights):
        middles[row], top = top + heights[row] / 2, top + heights[row] + _ROW_GAP
    for item in items:
        item.y, item.row_height = middles[item.row], heights[item.row]
    return items


def _in_rows(boxes: list[Box]) -> list[Item]:
    """Each box is as low as it can be, so near its readers. Those of one value share its edge."""
    rows: dict[int, int] = {}
    earliest = [0] * len(boxes)
    for at, box in enumerate(boxes):
        earliest[at] = max((earliest[value.source] + 2 for value in box.inputs), default=0)
    for at in reversed(range(len(boxes))):
        row = rows.setdefault(at, earliest[at])
        for value in boxes[at].inputs:
            rows[value.source] = min(rows.get(value.source, row), row - 2)
    placed = [Item(rows[at], box) for at, box in enumerate(boxes)]
    items, edges = list(placed), dict[Value, list[Item]]()
    for reader, box in zip(placed, boxes):
        for value in box.inputs:
            edge = edges.setdefault(value, [placed[value.source]])
            for row in range(edge[-1].row + 1, reader.row):
                items.append(Item(row, label=value.label * (len(edge) == 1)))
                _join(edge[-1], items[-1])
                edge.append(items[-1])
            _join(edge[reader.row - 1 - edge[0].row], reader)
            if len(items) > MAX_ITEMS:
                message = f"this picture needs more than {MAX_ITEMS:,} boxes and points"
                raise IRError("limit", message, "write a .dot file")
    return sorted(items, key=lambda item: item.row)


def _join(upper: Item, lower: Item) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _chains(items: list[Item]) -> list[list[Item]]:
    """Paths that cover the items, those with the most boxes ahead of them first."""
    ahead: dict[Item, int] = {}
    for item in reversed(items):
        ahead[item] = bool(item.box) + max((ahead[lower] for lower in item.below), default=0)
    chains, free = [], set(items)
    for start in sorted(items, key=lambda item: -ahead[item]):
        chain, following = [], [start] * (start in free)
        while following:
            chain.append(max(following, key=ahead.__getitem__))
            free.remove(chain[-1])
            following = [lower for lower in chain[-1].below if lower in free]
        chains += [chain] * bool(chain)
    return chains


def _place_across(chains: list[list[Item]]) -> None:
    """Each chain goes beside what its rows hold, short ones first, so that detours nest."""
    reach = {side: defaultdict[int, float](float) for side in (1, -1)}
    placed: set[Item] = set()
    for number, chain in enumerate([chains[0], *sorted(chains[1:], key=len)]):
        neighbours = [n.x for item in chain for n in item.above + item.below if n in placed]
        options = [
            side * max(taken[item.row] + _COLUMN_GAP + item.width / 2 for item in chain)
            for side, taken in reach.items()
        ]
        x = min(options, key=lambda x: sum(abs(x - n) for n in neighbours or [0])) if number else 0
        for item in chain:
            item.x = x
            for side, taken in reach.items():
                taken[item.row] = max(taken[item.row], side * x + item.width / 2)
        placed.update(chain)
