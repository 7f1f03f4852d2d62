"""Stages that work on the same rows, such as a softmax's or a norm's, as one kernel.

All but the last of them then keep only the row at hand, which never leaves the first cache.
"""

from __future__ import annotations

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.loops import reduces_along_rows, write_stage
from tvmscript.backend.graph.contractions import as_grouped, has_windows
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.grouping import grouped_by_rows
from tvmscript.backend.graph.groups import RowGroup
from tvmscript.backend.graph.indexing import Point, estimate, extents, points
from tvmscript.ir.core import Var
from tvmscript.ir.types import Dim

_LONGEST_ROW = 1 << 16  # Elements. Longer rows are few, and better shared among threads.
_LONGEST_LONE_ROW = 1 << 14
_ELEMENTS_AT_ONCE = 4096
_MOST_ROWS = 8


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
            write_rows(b, group, point, along, window)
    else:
        with nests.tasks(b, group.rows, work) as point:
            write_rows(b, group, point, None, Window(0, 1))
