"""Recognising the convolutions that Winograd's method applies to."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.backend.cpu.cook_toom import OUTPUTS, TAPS
from tvmscript.backend.graph.contractions import Contraction, as_contraction
from tvmscript.backend.graph.indexing import Loop, extents, is_constant, is_static, stride
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.graph.storage import Layout
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.scalars import ceil_divide, minimum
from tvmscript.ir.types import Dim


class Slide(NamedTuple):
    """An axis that is read at `position + tap * dilation`.

    Results that are a `dilation` apart share their inputs, so a patch is made of those.
    """

    position: Var
    length: Dim
    tap: Var
    dilation: int

    @property
    def patches(self) -> Dim:
        if self.dilation == 1:
            return ceil_divide(self.length, OUTPUTS)
        period = OUTPUTS * self.dilation
        return self.length // period * self.dilation + minimum(self.length % period, self.dilation)

    def first(self, patch: Dim) -> Dim:
        """Where the results of a patch begin."""
        return patch + patch // self.dilation * self.dilation * (OUTPUTS - 1)


class Convolution(NamedTuple):
    """`depth` has the loops of the sum besides the `slides`, such as the taps of a third axis. The
    channels are the last. The batch of `parts`, if it has one, is of the convolution's groups."""

    parts: Contraction
    depth: list[Loop]
    slides: list[Slide]


def as_convolution(layout: Layout, stage: Stage) -> Convolution | None:
    """If `stage` has constant filters of three taps an axis, and no stride."""
    parts = as_contraction(stage)
    if parts is None or parts.batch[1:] or not parts.right.is_constant:
        return None
    left = parts.left.element
    if not (parts.left.decoded is left and left.dtype is parts.accumulator is FLOAT32):
        return None
    address = layout[left.tensor].address(left.indices)
    channels = [x for x in stage.over if is_constant(stride(address, x[0], stage.facts), 1)]
    found = [_slide(parts, address, tap) for tap in stage.over if tap[0] not in dict(channels)]
    slides = [slide for slide in found if slide]
    if len(channels) != 1 or not 0 < len({slide.position for slide in slides}) == len(found):
        return None
    depth = [*((slide.tap, TAPS) for slide in slides[:-2]), *channels]
    is_known = is_static(extents([*parts.batch, *depth, parts.column]))
    return Convolution(parts, depth, slides[-2:]) if is_known else None


def _slide(parts: Contraction, address: Expr, taps: Loop) -> Slide | None:
    """Along the axis whose step is the largest part of a tap's."""
    facts, slides = parts.stage.facts, list[Slide]()
    if (reach := stride(address, taps[0], facts)) is None or not is_constant(taps[1], TAPS):
        return None
    dilations = _dilations(parts, taps[0])
    for var, length in parts.rows:
        if (step := stride(address, var, facts)) is None or is_constant(step, 0):
            continue
        times = (x for x in dilations if facts.can_prove_equal(step * x, reach))
        slides += (Slide(var, length, taps[0], dilation) for dilation in times)
    return min(slides, key=lambda slide: slide.dilation, default=None)


def _dilations(parts: Contraction, tap: Var) -> set[int]:
    steps = (stride(index, tap, parts.stage.facts) for index in parts.left.element.indices)
    return {1, *(step for step in steps if type(step) is int and step > 0)}
