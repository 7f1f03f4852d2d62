"""Winograd's minimal filtering: two results of a filter of three taps, from four multiplications.

Larger tiles save more, but they mix into each result inputs that its window does not cover.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tvmscript.ir.core import Expr

TAPS, INPUTS, OUTPUTS = 3, 4, 2
_ZEROS_BY_CHANCE = 2.0**-17
_FAINT = 2.0**-12

Value = TypeVar("Value", Expr, np.ndarray)


def of_taps(taps: Sequence[Value]) -> list[Value]:
    first, middle, last = taps
    ends, half = (first + last) * 0.5, middle * 0.5
    return [first, ends + half, ends - half, last]


def of_inputs(inputs: Sequence[Value]) -> list[Value]:
    a, b, c, d = inputs
    return [a - c, b + c, c - b, d - b]


def of_products(products: Sequence[Value]) -> list[Value]:
    a, b, c, d = products
    return [a + (b + c), (b - c) + d]


def along_each_axis(
    transform: Callable[[Sequence[Value]], list[Value]], values: list[Value], rank: int
) -> list[Value]:
    """`values` are a line or a square, in row-major order."""
    if rank == 1:
        return transform(values)
    side = math.isqrt(len(values))
    columns = [transform(values[at::side]) for at in range(side)]
    return [value for row in zip(*columns) for value in transform(row)]


def keeps_meaning(weights: np.ndarray) -> bool:
    """Whether the method is as good as a sum in some order, for `weights` by tap, channel and
    filter. It rounds each input as if it had the largest weight of its window, so it is not for
    filters whose plain sums would be better than that."""
    sizes = np.abs(weights)
    peaks, total = sizes.max(0), sizes.sum((0, 1))
    # An input under a tap that is zero, or faint in every channel, must leave no trace. But among
    # millions of trained or random weights a few are zero by chance, and mask nothing.
    zeros = np.count_nonzero((sizes.min(0) == 0) & (peaks > 0))
    if zeros > weights.size * _ZEROS_BY_CHANCE or (sizes.max(1) < peaks.max(0) * _FAINT).any():
        return False
    # Terms of one sign never cancel, so even a tiny sum has the right sign.
    is_one_sided = (weights.min((0, 1)) >= 0) | (weights.max((0, 1)) <= 0)
    # Whole numbers, and fractions of as few bits, give exact sums.
    steps = weights / np.ldexp(np.float32(1), np.clip(np.frexp(total)[1] - 24, -126, 0))
    is_exact = (steps == np.rint(steps)).all((0, 1))
    return bool(np.isfinite(total).all() and not ((is_one_sided | is_exact) & (total > 0)).any())
