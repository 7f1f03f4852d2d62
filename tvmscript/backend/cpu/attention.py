"""Attention as one kernel, in which only a few rows of the scores exist at a time."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.few_rows import FEW_ROWS, may_have_few_rows, write_in_place
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import rows_at_once, write_rows
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import Loop, Point, estimate, points
from tvmscript.backend.graph.masks import last_seen
from tvmscript.ir.core import Var
from tvmscript.ir.scalars import maximum, minimum
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim

_ROWS = 24  # Enough to reuse the keys and values well, and a multiple of the usual tiles' heights.
_MOST_HEADS = 8  # That make one tile.
_FEWEST_TASKS = 3  # With fewer, threads gain more from a head each.


def write_attention(b: CpuBuilder, attention: Attention) -> None:
    b.note("attention")
    if not all(may_have_few_rows(b, parts) for parts in (attention.scores, attention.result)):
        return _in_windows(b, attention, fewest=1)
    with b.when(points(attention.result.rows) <= FEW_ROWS):
        _row_by_row(b, attention)
    with b.otherwise():
        _in_windows(b, attention, fewest=FEW_ROWS + 1)


def _keep_rows(b: CpuBuilder, attention: Attention, row: Var, window: Window) -> None:
    first, weights, _, to_weights, to_scores = attention
    scores, root = first.stage, weights.root
    columns = [scores.position(first.column[0])]
    b.keep_local(scores.tensor, columns, scores.position(to_scores[row]), window)
    columns = [root.position(var) for var, _ in weights.inner_loops(root)]
    b.keep_local(root.tensor, columns, root.position(to_weights[row]), window)


def _row_by_row(b: CpuBuilder, attention: Attention) -> None:
    first, weights, second, to_weights, to_scores = attention
    heads, work = _sharing_keys(attention), points((first.column, *first.stage.over))
    loops = [loop for loop in second.batch + second.rows if loop is not heads]
    with nests.tasks(b, loops, work) as point:
        row = (heads or loops[-1])[0]
        window = Window(0, heads[1]) if heads else Window(point[row], 1)
        _keep_rows(b, attention, row, window)
        write_in_place(b, first, {to_scores[var]: at for var, at in point.items()})
        outer = {to_weights[var]: at for var, at in point.items()}
        write_rows(b, weights, outer, to_weights[row], window)
        write_in_place(b, second, point)
    if heads:
        b.note("keys shared")


def _sharing_keys(attention: Attention) -> Loop | None:
    """A loop over a few heads that read the same keys and values, and so can load them once."""
    first, _, second, _, to_scores = attention
    used = set(variables((first.right.decoded, second.right.decoded)))
    for loop in second.batch:
        head, count = loop
        others = estimate(n for var, n in second.batch if var is not head)
        is_few = type(count) is int and count <= _MOST_HEADS and others >= _FEWEST_TASKS
        if is_few and used.isdisjoint((head, to_scores[head])):
            return loop
    return None


def _in_windows(b: CpuBuilder, attention: Attention, fewest: int) -> None:
    first, weights, second, to_weights, to_scores = attention
    ((row, height),) = second.rows
    work = arith.product((_ROWS, first.column[1], points(first.stage.over) // 8 + 8))
    with nests.windows(b, second.batch, height, _ROWS, work) as (batch, window):
        _keep_rows(b, attention, row, window)
        point = {to_scores[var]: at for var, at in batch.items()}
        seen = _keys_seen(b, attention, point | {to_scores[row]: window.start + window.size - 1})
        Product(b, first, window, fewest).write_window(point, columns=seen)

        along, point = to_weights[row], {to_weights[var]: at for var, at in batch.items()}
        if rows_at_once(weights) >= _ROWS // 2:
            write_rows(b, weights, point, along, window, seen)
        else:
            with b.counting(window.size, "row") as offset:
                write_rows(b, weights, point, along, Window(window.start + offset, 1), seen)

        Product(b, second, window, fewest).write_window(batch, depth=seen)


def _keys_seen(b: CpuBuilder, attention: Attention, last_row: Point) -> Dim | None:
    """How many keys a causal mask leaves to the rows up to `last_row`, in whole vectors."""
    if (last := last_seen(attention)) is None:
        return None
    b.note("masked keys skipped")
    lanes, keys = b.hardware.lanes(attention.scores.accumulator), attention.scores.column[1]
    count = (maximum(b.at(last, last_row), 0) // lanes + 1) * lanes
    seen = b.bind("seen", minimum(count, keys))
    b.facts.bind(seen, 0, keys + 1)
    return seen
