"""Stages that work on the same rows, such as a softmax's or a norm's, as one kernel.

All but the last of them then keep only the row at hand, which never leaves the first cache.
"""

from __future__ import annotations

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.hardware import CACHE_LINE
from tvmscript.backend.cpu.loops import reduces_along_rows, write_stage
from tvmscript.backend.cpu.vectors import after, has_exponentials, prefetch
from tvmscript.backend.graph.contractions import as_grouped, has_windows
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.grouping import grouped_by_rows
from tvmscript.backend.graph.groups import RowGroup
from tvmscript.backend.graph.indexing import Point, estimate, extents, is_static, points
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.graph.storage import is_direct
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.types import Dim

_LONGEST_ROW = 1 << 16  # Elements. Longer rows are few, and better shared among threads.
_LONGEST_LONE_ROW = 1 << 14
_ELEMENTS_AT_ONCE = 4096
_MOST_ROWS = 8
_LARGE = 1 << 18  # Elements that do not stay in a core's cache.


def group_rows(graph: Graph) -> Graph:
    """Join stages that work on the same rows, as long as each has whole vectors within a row."""
    return grouped_by_rows(graph, _is_vectorised, stores_more=True)


def _is_vectorised(graph: Graph, group: RowGroup) -> bool:
    longest = _LONGEST_ROW if group.rows else _LONGEST_LONE_ROW
    for stage in group.shared:
        if as_grouped(stage):
            return False
        inner, loops = group.inner_loops(stage), graph.layout.loops(stage)
        if estimate(extents(inner if has_windows(stage) else inner + stage.over)) > longest:
            return False
        has_vectors = any(var is loops[-1][0] for var, _ in inner)
        is_one_number = not inner and not stage.over and stage is not group.root
        if not (has_vectors or is_one_number or reduces_along_rows(graph.layout, stage)):
            return False
    return True


def rows_at_once(group: RowGroup) -> int:
    """Within a row each step waits for the one before, so short rows are best done together."""
    longest = max(estimate(extents(group.inner_loops(s) + s.over)) for s in group.stages)
    return max(1, _ELEMENTS_AT_ONCE // max(longest, 1))


def write_rows(
    b: CpuBuilder,
    group: RowGroup,
    point: Point,
    along: Var | None,
    window: Window,
    length: Dim | None = None,
) -> None:
    """The rows at `point`, which has all of `rows` but `along`, and in `window` along that.
    With a `length`, only so much of each."""
    for stage in group.stages:
        shared, tensor = group.shared[stage], stage.tensor
        if stage is not group.root and stage not in group.stored:
            inner = dict(group.inner_loops(stage))
            kept = [at for at in b.layout[tensor].order if stage.axes[at] in inner]
            axis = None if along is None else stage.position(shared[along])
            b.keep_local(tensor, kept, axis, window)
        with b.counting(window.size, "row") as offset:
            row = point if along is None else {**point, along: window.start + offset}
            write_stage(b, stage, {shared[var]: row[var] for var, _ in group.rows}, length)


def write_row_group(b: CpuBuilder, group: RowGroup) -> None:
    b.note("row group")
    work = sum(points(group.inner_loops(stage) + stage.over) for stage in group.stages)
    count = min(rows_at_once(group), _MOST_ROWS)
    if group.rows and count > 2:
        b.note("several rows")
        *batch, (along, length) = group.rows
        with nests.windows(b, batch, length, count, work * count) as (point, window):
            _fetch_meanwhile(b, group, point | {along: window.start}, window.size)
            write_rows(b, group, point, along, window)
    else:
        with nests.tasks(b, group.rows, work) as point:
            _fetch_meanwhile(b, group, point, 1)
            write_rows(b, group, point, None, Window(0, 1))


def _fetch_meanwhile(b: CpuBuilder, group: RowGroup, first: Point, count: Dim) -> None:
    """A softmax would wait for memory in its first and last steps, and leave it idle during its
    exponentials. So those fetch the `count` rows of results, and as many of the next operands."""
    start, root = group.stages[0], group.root
    is_small = is_static(root.shape) and estimate(root.shape) < _LARGE
    if is_small or start.main_load is None or not is_direct(start.main_load) or not group.rows:
        return
    if not has_exponentials([stage.formulas for stage in group.stages]):
        return
    b.note("fetched meanwhile")

    def beginning(stage: Stage, element: BufferLoad) -> BufferLoad:
        row = {group.shared[stage][var]: at for var, at in first.items()}
        return b.at(element, dict.fromkeys((*stage.axes, *dict(stage.over)), 0) | row)

    operands = beginning(start, b.element(start.main_load.tensor, start.main_load.indices))
    results = beginning(root, b.element(root.tensor, root.axes))
    streams = after(operands, count * points(group.inner_loops(root))), results
    fetched = b.variable("fetched", 0, INT64)

    def fetch(elements: int) -> None:
        for line in range(0, elements, CACHE_LINE // results.dtype.itemsize):
            for stream in streams:
                prefetch(b, after(stream, fetched + line))
        b.store(fetched, fetched + elements)

    b.fetch_ahead = fetch
