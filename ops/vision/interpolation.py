"""The weights of the pixels around a point, which lies `part` of the way from one to the next."""

from __future__ import annotations

from typing import Any

from tvmscript import te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.late import np

# The pixels that take part, counted from the last one before the point.
OFFSETS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
# Positions are brought within this many pixels, so that they fit an integer.
FARTHEST = float(1 << 40)


def weight_array(kind: str, distance: np.ndarray, alpha: float) -> np.ndarray:
    """The weight of a pixel at a distance; the cubic one is Keys's, with the slope `alpha` at 1."""
    d = np.abs(distance)
    if kind != "cubic":
        return 1 - d
    return np.where(
        d <= 1, ((alpha + 2) * d - (alpha + 3)) * d * d + 1, alpha * (d - 1) * (d - 2) ** 2
    )


def weights(kind: str, part: Expr, alpha: float) -> list[Expr]:
    """The weight of each of `OFFSETS[kind]`, for a linear or a cubic `kind`."""
    rest, slope = 1 - part, te.const(alpha, part.dtype)
    if kind == "linear":
        return [rest, part]
    before, after = slope * part * rest * rest, slope * part * part * rest
    ease = part * part * (3 - 2 * part)
    return [before, 1 - ease - after, ease - before, after]


def pick(choices: list[Any], index: Expr) -> Expr:
    """`choices[index]`."""
    chosen = choices[-1]
    for position in reversed(range(len(choices) - 1)):
        chosen = te.select(index == position, choices[position], chosen)
    return chosen


def mixing_dtype(dtype: DataType) -> DataType:
    """The floats in which pixels of `dtype` are mixed."""
    return dtype if dtype.is_float else DataType("float64")
