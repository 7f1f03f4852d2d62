"""Winograd's minimal filtering: `outputs` results of a filter of three taps, from `outputs + 2`
multiplications. The polynomials are evaluated at zero, at pairs of opposite points and at infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from tvmscript.ir import prim, scalars

TAPS = 3
# Points near 1 whose powers floats hold exactly lose a third of the accuracy that 1 and 2 would.
_PAIRS = {2: (1.0,), 4: (0.625, 1.5)}
SIZES = tuple(_PAIRS)


def _weighted(values: Sequence[Any], weights: Iterable[float]) -> Any:
    def add(total: Any, term: tuple[Any, float]) -> Any:
        value, weight = term
        if abs(weight) == 1:
            return total + value if weight > 0 else total - value
        return prim.intrinsic(
            "fma", value.dtype, value, scalars.constant(weight, value.dtype), total
        )

    terms = sorted(((v, float(w)) for v, w in zip(values, weights) if w), key=lambda t: t[1] != 1)
    return reduce(add, terms[1:], terms[0][0] * scalars.constant(terms[0][1], terms[0][0].dtype))


def _at_points(
    values: Sequence[Any], at_zero: np.ndarray, pairs: Iterable[np.ndarray], at_infinity: np.ndarray
) -> list[Any]:
    """Opposite points share the even and the odd part of their sums."""
    results = [_weighted(values, at_zero)]
    for weights in pairs:
        even, odd = (_weighted(values[at::2], weights[at::2]) for at in (0, 1))
        results += [even + odd, even - odd]
    return [*results, _weighted(values, at_infinity)]


def along_each_axis(
    transform: Callable[[Sequence[Any]], list[Any]], values: list[Any], rank: int
) -> list[Any]:
    """`values` are a line or a square, in row-major order."""
    if rank == 1:
        return transform(values)
    side = math.isqrt(len(values))
    columns = [transform(values[at::side]) for at in range(side)]
    return [value for row in zip(*columns) for value in transform(row)]


class Filtering:
    def __init__(self, outputs: int) -> None:
        self.outputs, self.inputs, self.pairs = outputs, outputs + TAPS - 1, _PAIRS[outputs]
        self.points = [0.0, *(sign * point for point in self.pairs for sign in (1, -1))]

    def _vanishing(self, but: float | None) -> np.ndarray:
        """The polynomial that is zero at every point but one."""
        return polynomial.polyfromroots([point for point in self.points if point != but])

    def of_filter(self) -> np.ndarray:
        """The matrix that takes the taps to what the inputs are multiplied by."""
        rows = [
            point ** np.arange(TAPS) / polynomial.polyval(point, self._vanishing(point))
            for point in self.points
        ]
        return np.array([*rows, np.eye(TAPS)[-1]])

    def of_taps(self, values: Sequence[Any]) -> list[Any]:
        first, *paired, last = self.of_filter()
        return _at_points(values, first, paired[::2], last)

    def of_inputs(self, values: Sequence[Any]) -> list[Any]:
        pairs = map(self._vanishing, self.pairs)
        return _at_points(values, self._vanishing(0.0), pairs, self._vanishing(None))

    def of_products(self, values: Sequence[Any]) -> list[Any]:
        at_zero, *paired, at_infinity = values
        parts = [
            [a + b for a, b in zip(paired[::2], paired[1::2])],
            [a - b for a, b in zip(paired[::2], paired[1::2])],
        ]
        return [
            _weighted(
                [at_zero, *parts[power % 2], at_infinity],
                [power == 0, *(point**power for point in self.pairs), power == self.outputs - 1],
            )
            for power in range(self.outputs)
        ]
