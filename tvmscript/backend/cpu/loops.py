"""Stages that are not contractions, as loops whose innermost one is a vector loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.accumulators import accumulator_of
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.elementwise import Elementwise
from tvmscript.backend.cpu.reducing import Reducing
from tvmscript.backend.cpu.stage_nest import has_few_long_rows
from tvmscript.backend.graph.contractions import has_windows, slides
from tvmscript.backend.graph.indexing import (
    Loop,
    Point,
    estimate,
    extents,
    is_static,
    replaced,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.graph.storage import Layout
from tvmscript.ir.core import Expr
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim

_MOST_UNROLLED = 49  # Terms of a reduction that is written out, such as a 7 x 7 window.


def reduces_along_rows(layout: Layout, stage: Stage) -> bool:
    """Whether a stage's vectors run along what it reduces, not across its results."""
    if not stage.over or not stage.loops:
        return bool(stage.over)
    is_short = is_static(extents(stage.over)) and estimate(extents(stage.over)) < 16
    run = layout.contiguous_loop(stage, stage.over)
    if is_short or run is None or layout.contiguous_loop(stage, stage.loops) is not None:
        return False
    # A few taps of a strided window fill a vector less than its results do.
    return not has_windows(stage) or estimate([run[1]]) > min(estimate([stage.loops[-1][1]]), 8)


def write_stage(
    b: CpuBuilder, stage: Stage, fixed: Point | None = None, length: Dim | None = None
) -> None:
    """All of `stage` on every thread, or on this one the part where some axes are `fixed`. With a
    `length`, the other loops stop there."""
    if stage.is_empty:
        return
    loops = [loop for loop in b.layout.loops(stage) if loop[0] not in (fixed or ())]
    b.know([*loops, *stage.over])
    if length is not None:
        loops = [(var, length) for var, _ in loops]
        stage = replace(stage, over=tuple((var, length) for var, _ in stage.over))
    formulas = b.element(stage.tensor, stage.axes), *b.lowered(stage.formulas[::-1])
    formulas, is_threaded = b.at(formulas, stage.unit_axes | (fixed or {})), fixed is None
    if not isinstance(stage, Reduction):
        is_chunked = is_threaded and has_few_long_rows(loops)
        for own, piece in nests.cut_at_seams(b, loops, formulas, is_chunked):
            Elementwise(b, own, piece, is_threaded).write()
        return
    along_rows, terms = reduces_along_rows(b.layout, stage) or not loops, extents(stage.over)
    if along_rows:
        Reducing(b, loops, formulas, is_threaded).along_rows(stage)
    elif is_static(terms) and 1 < estimate(terms) <= _MOST_UNROLLED:
        target, body, term = formulas
        body = replaced(body, {stage.accumulator: _unrolled(b, stage, term)})
        nest = Elementwise(b, loops, (target, body), is_threaded)
        sliding = variables([x for load in stage.loads for x in load.indices if slides(stage, x)])
        if loops[1:] and loops[-2][0] in set(sliding):
            nest.write_windows(estimate(terms))
        else:
            nest.write()
    else:
        Reducing(b, loops, formulas, is_threaded).across_columns(stage)


def write_elements(b: CpuBuilder, loops: Sequence[Loop], target: Expr, value: Expr) -> None:
    """Store `value` in `target` at every point of `loops`, on this thread."""
    Elementwise(b, list(loops), b.at((target, value)), is_threaded=False).write()


def _unrolled(b: CpuBuilder, stage: Reduction, term: Expr) -> Expr:
    """The whole of a short reduction as one expression."""
    b.note("unrolled window")
    accumulator, ranges = accumulator_of(stage), (range(estimate([n])) for _, n in stage.over)
    terms = [b.at(term, dict(zip(dict(stage.over), at))) for at in itertools.product(*ranges)]
    # Only a sum is sure to start from a value that changes nothing.
    start = terms.pop(0) if stage.reducer.is_sum else accumulator.start
    return accumulator.result(reduce(accumulator.plus, terms, start))
