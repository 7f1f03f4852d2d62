"""Functions of each element that Relax has no operator for, which every importer needs."""

from __future__ import annotations

import math

from tvmscript.importers.arrays import Array, Operand, R, as_array
from tvmscript.ir.dtype import FLOAT32
from tvmscript.runtime.numerics import is_narrow_float


def widened(x: Array) -> Array:
    """A formula of several operators is computed in float32, and rounded once."""
    return x.astype(FLOAT32) if is_narrow_float(x.dtype) else x


def expm1(x: Array) -> Array:
    """`exp(x) - 1`, without the subtraction near zero, where that loses every digit."""
    wide = widened(x)
    half = R.tanh(wide * 0.5)
    return R.where(wide < 0.5, half * 2 / (1 - half), R.exp(wide) - 1).astype(x.dtype)


def log1p(x: Array) -> Array:
    """`log(1 + x)`. The quotient makes up for the rounding of that sum."""
    wide = widened(x)
    total = wide + 1
    is_plain = R.equal(total, 1) | R.equal(wide, math.inf)
    return R.where(is_plain, wide, R.log(total) * (wide / (total - 1))).astype(x.dtype)


def elu(x: Array, alpha: float, scale: float = 1, input_scale: float = 1) -> Array:
    wide = widened(x)
    half = R.tanh(wide * (input_scale / 2))
    result = R.where(wide < 0, half * (2 * alpha) / (1 - half), wide)
    return (result if scale == 1 else result * scale).astype(x.dtype)


def hard_sigmoid(x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    return R.clip(x * alpha + beta, 0.0, 1.0)


def clip(x: Array, low: Operand | None, high: Operand | None) -> Array:
    """Either bound may be missing. If they cross, `high` wins."""
    bounds = [None if bound is None else as_array(bound, x.dtype) for bound in (low, high)]
    numbers = [bound.numbers for bound in bounds if bound is not None and bound.may_fold]
    if (
        x.dtype.is_float
        and len(numbers) == 2
        and all(n is not None and n.ndim == 0 for n in numbers)
    ):
        return R.clip(x, *(float(n.item()) for n in numbers if n is not None))
    for limit, bound in zip((R.maximum, R.minimum), bounds):
        x = x if bound is None else limit(x, bound)
    return x


def logsumexp(x: Array, axes: list[int], keepdims: bool) -> Array:
    wide = widened(x) if x.dtype.is_float else x.astype("float64")
    peak = R.max(wide, axes, True)
    peak = R.where(R.isfinite(peak), peak, 0)
    total = R.log(R.sum(R.exp(wide - peak), axes, True)) + peak
    return (total if keepdims or not axes else R.squeeze(total, axes)).astype(x.dtype)
