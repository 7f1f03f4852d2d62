"""Recognising that an attention's weights are a softmax, however that was written."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.rows import compute_where_read
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import Datum, Point
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, PrimType, Var
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.traversal import variables


class Softmax(NamedTuple):
    """A weight is `exp(x - shift) / divisor`, where `x` is a term of `peak`, the row's maximum,
    and the dividend is a term of `total`. `shift` and `divisor` are their accumulators, perhaps
    with a lower limit. A weight that `is_rounded` is then converted to a narrower float."""

    peak: Reduction
    total: Reduction
    shift: Expr
    divisor: Expr
    is_rounded: bool


def as_softmax(probe: GpuBuilder, attention: Attention) -> Softmax | None:
    """For an attention whose stages go key by key. `probe` is a builder that is then dropped."""
    weights, root, left = attention.weights, attention.weights.root, attention.result.left
    if len(weights.reductions) != 2 or left.decoded is not left.element:
        return None
    peak, total = weights.reductions
    is_max = isinstance(peak.reducer.combine(peak.accumulator, total.accumulator), prim.Max)
    if not (is_max and total.reducer.is_sum and peak.term.dtype is total.term.dtype is FLOAT32):
        return None
    ((key, _),) = weights.inner_loops(root)

    def point_of(stage: Stage) -> Point:
        row: Point = {weights.shared[stage][var]: var for var, _ in weights.rows}
        return row | {var: key for var, _ in stage.over}

    scores = attention.scores.stage.tensor
    score = Datum("score", PrimType(scores.dtype))
    probe.know(root.loops)
    probe.sources[scores] = lambda _: score
    probe.sources[peak.tensor] = lambda _: probe.body(peak, point_of(peak))
    probe.sources[total.tensor] = lambda _: probe.body(total, point_of(total))
    compute_where_read(probe, weights)
    x, power = (probe.term(stage, point_of(stage)) for stage in (peak, total))
    weight = probe.body(root)
    quotient = weight.value if isinstance(weight, prim.Cast) else weight
    if not (isinstance(quotient, prim.Div) and structural_equal(quotient.a, power)):
        return None
    if not (isinstance(power, prim.PrimCall) and prim.intrinsic_name(power) == "exp"):
        return None
    (exponent,) = power.args
    if not (isinstance(exponent, prim.Sub) and structural_equal(exponent.a, x)):
        return None
    if not (
        _is_bounded(exponent.b, peak.accumulator) and _is_bounded(quotient.b, total.accumulator)
    ):
        return None
    return Softmax(peak, total, exponent.b, quotient.b, quotient is not weight)


def _is_bounded(formula: Expr, var: Var) -> bool:
    """Whether `formula` is `var`, or the greater of that and a constant."""
    sides = (formula.a, formula.b) if isinstance(formula, prim.Max) else (formula,)
    varying = [side for side in sides if any(True for _ in variables(side))]
    return len(varying) == 1 and varying[0] is var
