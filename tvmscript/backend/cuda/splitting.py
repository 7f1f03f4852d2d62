"""Sharing a long reduction with few results among more blocks, at the price of a second kernel."""

from __future__ import annotations

from copy import copy

from tvmscript import te
from tvmscript.backend.stages import Loop, Stage
from tvmscript.backend.storage import Layouts, arranged
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64


def split(layouts: Layouts, stage: Stage, count: int) -> tuple[Stage, Loop | None, Stage | None]:
    """A stage for `count` partial totals, its loop over them, and the stage that finishes `stage`.

    The first still has all of `over`: its schedule gives each part a share of that.
    """
    if count == 1:
        return stage, None, None
    part, first, second = Var("part", INT64), copy(stage), copy(stage)
    partials = te.placeholder((count, *stage.shape), stage.term.dtype, "partials")
    order = (0, *(axis + 1 for axis in layouts[stage.tensor].order))
    layouts[partials] = arranged(partials.name, partials.shape, partials.dtype, order)
    first.tensor, first.axes, first.body = partials, [part, *stage.axes], stage.total
    second.over, second.term = [(part, count)], partials[tuple(first.axes)]
    return first, (part, count), second
