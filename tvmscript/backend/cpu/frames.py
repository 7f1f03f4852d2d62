"""Filling the frame that a stored tensor has in place of padding."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.loops import write_elements
from tvmscript.backend.graph.indexing import is_constant
from tvmscript.backend.graph.stages import Border, Stage
from tvmscript.ir.scalars import all_of
from tvmscript.ir.types import Dim

_Span = tuple[Dim, Dim]  # A start and a length.


def fill_frame(b: CpuBuilder, stage: Stage) -> None:
    """All of the frame around a stage's tensor, if it has one. Threads share it by rows, as they
    do the tensor, so that each writes what it is likely to read."""
    storage = b.layout[stage.tensor]
    if (border := storage.border) is None:
        return
    b.note("border")
    spans, order = _whole(stage, border), storage.order
    framed = [at for at, x in enumerate(order) if not arith.equal(spans[x][1], stage.shape[x])]
    # If only one axis has a frame, the rows between its ends have nothing to fill.
    outer = order[: min(framed, default=0) + bool(framed[1:])]
    loops = [b.new_loop("i", spans[axis][1]) for axis in outer]
    row = arith.product([spans[axis][1] for axis in order[len(outer) :]])
    with nests.spread(b, loops, row // 4) as point:
        fill_rows(
            b, stage, {axis: spans[axis][0] + point[var] for axis, (var, _) in zip(outer, loops)}
        )


def fill_rows(b: CpuBuilder, stage: Stage, place: dict[int, Dim]) -> None:
    """The frame at a `place` on the outer axes, of which only the last may be framed."""
    storage = b.layout[stage.tensor]
    assert storage.border is not None
    (before, after, _), spans = storage.border, _whole(stage, storage.border)
    spans = [(place[axis], 1) if axis in place else span for axis, span in enumerate(spans)]
    tests = ((at >= 0) & (at < stage.shape[axis]) for axis, at in [*place.items()][-1:])
    with b.only_if(is_inside := all_of(*tests)):
        inside = list(spans)
        for axis in (axis for axis in storage.order if axis not in place):
            for side in (-before[axis], before[axis]), (stage.shape[axis], after[axis]):
                _fill_box(b, stage, [*inside[:axis], side, *inside[axis + 1 :]])
            inside[axis] = 0, stage.shape[axis]
    if not b.facts.can_prove(is_inside):
        with b.otherwise():
            _fill_box(b, stage, spans)


def _whole(stage: Stage, border: Border) -> list[_Span]:
    widths = zip(stage.shape, border.before, border.after)
    return [(-low, extent + low + high) for extent, low, high in widths]


def _fill_box(b: CpuBuilder, stage: Stage, spans: Sequence[_Span]) -> None:
    storage = b.layout[stage.tensor]
    assert storage.border is not None
    if not any(is_constant(length, 0) for _, length in spans):
        loops = [b.new_loop("i", length) for _, length in spans]
        target = b.element(stage.tensor, [start + x for (start, _), (x, _) in zip(spans, loops)])
        write_elements(b, [loops[axis] for axis in storage.order], target, storage.border.fill)
