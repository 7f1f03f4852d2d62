"""Sharing among threads a large reduction that has only one short row of results, such as the mean
of each channel of an image whose channels are innermost."""

from __future__ import annotations

from dataclasses import replace

from tvmscript import te
from tvmscript.backend.cpu.loops import reduces_along_rows
from tvmscript.backend.graph.contractions import as_contraction, as_grouped, has_windows
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import estimate, extents
from tvmscript.backend.graph.stages import Reduction, Step
from tvmscript.backend.graph.storage import Layout, arranged

_LARGE = 1 << 16  # Terms in all.
_WIDE = 256  # Results in a row, beyond which threads share the row itself.
_FEWEST_TERMS = 16  # Of a partial result, which is stored and read again.


def split_sums(graph: Graph) -> Graph:
    """Give the outermost loop of each such reduction a stage of its own, after the others."""
    special, steps = dict(graph.layout.special), list[Step]()
    for step in graph.steps:
        if not (isinstance(step, Reduction) and _is_better_split(graph, step)):
            steps.append(step)
            continue
        part, *over = step.over
        partials = te.placeholder((part[1], *step.shape), step.term.dtype, "partials")
        order = (0, *(axis + 1 for axis in graph.layout[step.tensor].order))
        special[partials] = arranged(partials.name, partials.shape, partials.dtype, order)
        first = replace(step, tensor=partials, axes=(part[0], *step.axes), over=tuple(over))
        steps.append(replace(first, body=step.accumulator))
        steps.append(replace(step, over=(part,), term=partials[first.indices]))
    return replace(graph.with_steps(steps), layout=Layout(special))


def _is_better_split(graph: Graph, stage: Reduction) -> bool:
    if (
        len(stage.over) < 2
        or not stage.loops
        or not (stage.reducer.is_sum or stage.reducer.extreme)
    ):
        return False
    *outer, (_, width) = graph.layout.loops(stage)
    # A batch of unknown size is likely to be small.
    if estimate(n for n in extents(outer) if type(n) is int) > 1 or estimate([width]) > _WIDE:
        return False
    terms, each = estimate(extents(stage.over)), estimate(extents(stage.over[1:]))
    if terms * estimate([width]) < _LARGE or each < _FEWEST_TERMS or stage.term.dtype.bits < 32:
        return False
    is_special = as_contraction(stage) or as_grouped(stage) or has_windows(stage)
    return not (is_special or reduces_along_rows(graph.layout, stage))
