"""Giving contractions their operands as those are stored, with the formulas that decode them.

Scales that are the same for all terms move to the epilogue. So do the zero points of two integer
operands, since the sum of `(a - y) * (b - z)` is that of `a * b`, less `y` times that of `b`, less
`z` times that of `a - y`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.contractions import as_grouped, factors
from tvmscript.backend.graph.decoder import Decoder
from tvmscript.backend.graph.decoding import MOST_TERMS, Affine, as_affine, is_zero, stored_element
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import Datum, extents, points, replaced
from tvmscript.backend.graph.narrow_pooling import pooled_as_stored
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage, Step
from tvmscript.backend.instructions import Multiply, narrow_multiply
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, INT32, DataType
from tvmscript.ir.traversal import variables
from tvmscript.runtime.numerics import is_narrow_float
from tvmscript.te.tensor import ProducerLoad, Reduce

_NARROWEST_GROUP = 16  # Of a convolution's results, below which vectors run across the groups.


class _Factor(NamedTuple):
    """A factor as the graph has it, and what it is decoded from."""

    wide: Expr
    decoded: Expr
    element: ProducerLoad | None
    affine: Affine | None


def narrow_operands(graph: Graph, features: Collection[str]) -> Graph:
    """For hardware with `features`. An operand that is read again for each column stays wide,
    unless an instruction multiplies it as it is stored."""
    read = (load.dtype for stage in graph.stages for load in stage.loads)
    if all(dtype.is_float and dtype.bits >= 32 for dtype in read):
        return graph
    decoder, steps = Decoder(graph), list[Step]()
    for step in graph.steps:
        if isinstance(step, Stage):
            decoder.visit(step)
        if isinstance(step, Reduction):
            step = _narrowed(decoder, step, features)
        steps += *decoder.added, step
        decoder.added.clear()
    return _without_unread(graph, steps)


def _without_unread(graph: Graph, steps: Sequence[Step]) -> Graph:
    needed, kept = set(graph.pinned), list[Step]()
    for step in reversed(steps):
        if isinstance(step, Procedure) or step.tensor in needed:
            kept.append(step)
            needed.update(() if isinstance(step, Procedure) else (x.tensor for x in step.loads))
    return graph.with_steps(reversed(kept))


def _narrowed(decoder: Decoder, stage: Reduction, features: Collection[str]) -> Reduction:
    if decoder.is_known(stage.tensor):
        return stage
    if pooled := pooled_as_stored(decoder, stage):
        return pooled
    if factors(widened := _in_float32(stage)):
        stage = widened
    if not (factors(stage) and isinstance(stage.term, prim.Mul)):
        return stage
    if (groups := as_grouped(stage)) and groups.run < _NARROWEST_GROUP:
        return stage
    left, right = (_factor(decoder, stage, each) for each in (stage.term.a, stage.term.b))

    def is_known(factor: _Factor) -> bool:
        return factor.element is not None and decoder.is_known(factor.element.tensor)

    left, right = (right, left) if is_known(left) and not is_known(right) else (left, right)
    if right.element is None:
        return stage
    bytewise, halfwise = (narrow_multiply(features, dtype) for dtype in (INT32, FLOAT32))
    if bytewise and left.affine and right.affine and left.affine.quants is left.element:
        if summed := _in_integers(decoder, stage, bytewise, left.affine, right.affine):
            return summed
        if is_known(right) and left.affine.quants.dtype == "int8" and is_zero(left.affine.zero):
            return _scaled_last(stage, left, right)  # The schedule scales each group's sum.
    is_half = halfwise and all(_widens(each.decoded, halfwise.operand) for each in (left, right))
    if not is_half:
        left = left._replace(decoded=left.wide, affine=None)
    return _scaled_last(stage, left, right)


def _in_float32(stage: Reduction) -> Reduction:
    """A sum of products of narrow floats that is rounded only at its end. Since a sum may be
    reordered, a program cannot count on the roundings in between."""
    term = stage.term
    if not (isinstance(term, prim.Mul) and is_narrow_float(term.dtype) and stage.reducer.is_sum):
        return stage
    a, b = (scalars.cast(factor, FLOAT32) for factor in (term.a, term.b))
    return _summing(stage, a, b, lambda total: scalars.cast(total, term.dtype))


def _summing(stage: Reduction, a: Expr, b: Expr, finished: Callable[[Expr], Expr]) -> Reduction:
    """`stage` with a sum of `a * b`, which gives its old sum when it is `finished`."""
    accumulator, reducer = Datum("accumulator", a.ty), te.sum(a * b, [te.reduce_axis(1)])
    assert isinstance(reducer, Reduce)
    body = replaced(stage.body, {stage.accumulator: finished(accumulator)})
    return replace(stage, term=a * b, body=body, accumulator=accumulator, reducer=reducer)


def _factor(decoder: Decoder, stage: Stage, wide: Expr) -> _Factor:
    element = stored_element(decoded := decoder.decoded(wide, stage))
    return _Factor(wide, decoded, element, None if element is None else as_affine(decoded, element))


def _widens(formula: Expr, dtype: DataType) -> bool:
    inner = formula.value if isinstance(formula, prim.Cast) else None
    return isinstance(inner, ProducerLoad) and inner.dtype is dtype


def _varies(stage: Stage, formulas: object) -> bool:
    """Whether `formulas` differ from one term of the sum to another."""
    return not dict(stage.over).keys().isdisjoint(variables(formulas))


def _scaled_last(stage: Reduction, *pair: _Factor) -> Reduction:
    terms, outer = list[Expr](), list[Expr]()
    for factor in pair:
        if factor.affine is None:
            terms.append(factor.decoded)
            continue
        quants, _, zero, scales = factor.affine
        dtype = stage.accumulator.dtype
        centered = scalars.cast(scalars.cast(quants, INT32) - zero, dtype)
        terms.append(math.prod((x for x in scales if _varies(stage, x)), start=centered))
        outer += (x for x in scales if not _varies(stage, x))
    total = math.prod(outer, start=stage.accumulator)
    body = replaced(stage.body, {stage.accumulator: total})
    return replace(stage, term=prim.Mul(*terms), body=body)


def _in_integers(
    decoder: Decoder, stage: Reduction, instruction: Multiply, left: Affine, right: Affine
) -> Reduction | None:
    """The sum of the products of the stored numbers, if all else can be done after it."""
    most = stage.facts.constant_bounds(points(stage.over))[1]
    if stage.accumulator.dtype is not INT32 and (most is None or most > MOST_TERMS):
        return None
    if _varies(stage, [(each.zero, each.scales) for each in (left, right)]):
        return None
    if not all(
        isinstance(x.quants, ProducerLoad) and x.quants.dtype.bits == 8 for x in (left, right)
    ):
        return None
    # A zero point on the right costs a sum at run time, unless it is zero.
    (a, y), (b, z) = (
        _stored_as(decoder, each, dtype) for each, dtype in zip((left, right), instruction.operands)
    )

    def finished(total: Expr) -> Expr:
        if not is_zero(y):
            total -= y * _summed(decoder, stage, b)
        if not is_zero(z):
            total -= z * (_summed(decoder, stage, a) - y * scalars.cast(points(stage.over), INT32))
        total, scales = scalars.cast(total, stage.accumulator.dtype), left.scales + right.scales
        return total * math.prod(scales[1:], start=scales[0]) if scales else total

    return _summing(stage, a, b, finished)


def _stored_as(decoder: Decoder, operand: Affine, dtype: DataType) -> tuple[Expr, Expr]:
    """The operand's numbers in a tensor of `dtype`, and their zero point, both widened."""
    element, zero = operand.quants, operand.zero
    assert isinstance(element, ProducerLoad)
    if element.dtype is not dtype:
        zero += dtype.limits[0] - element.dtype.limits[0]
        element = decoder.with_other_sign(element.tensor, dtype)[element.indices]
    return scalars.cast(element, INT32), zero


def _summed(decoder: Decoder, stage: Reduction, factor: Expr) -> Expr:
    """The sum of one factor alone, from a new stage."""
    used = set(variables(factor))
    loops = [loop for loop in stage.loops if loop[0] in used]
    axes = [te.reduce_axis(extent, var.name) for var, extent in stage.over]

    def element(*indices: Expr) -> Expr:
        point = zip(dict([*loops, *stage.over]), (*indices, *(axis.var for axis in axes)))
        return te.sum(replaced(factor, dict(point)), axes)

    return decoder.add(te.compute(extents(loops), element, "sum"), stage)[list(dict(loops))]
