"""The weights of the pixels around a point, for nearest, linear and cubic interpolation."""

from __future__ import annotations

from tvmscript import te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.late import np

# The pixels that take part, counted from the last one before the point.
OFFSETS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
# Positions are clamped to this many pixels, so that they fit an integer.
MAX_COORDINATE = float(1 << 40)


def weight_array(kind: str, distance: np.ndarray, alpha: float) -> np.ndarray:
    """The weight of a pixel at a distance; the cubic one is Keys's, with the slope `alpha` at 1."""
    d = np.abs(distance)
    if kind != "cubic":
        return 1 - d
    return np.where(
        d <= 1, ((alpha + 2) * d - (alpha + 3)) * d * d + 1, alpha * (d - 1) * (d - 2) ** 2
    )


def weights(kind: str, fraction: Expr, alpha: float) -> list[Expr]:
    """The linear or cubic weight of each of `OFFSETS[kind]`, at `fraction` past pixel 0."""
    rest, slope = 1 - fraction, te.const(alpha, fraction.dtype)
    if kind == "linear":
        return [rest, fraction]
    before, after = slope * fraction * rest * rest, slope * fraction * fraction * rest
    ease = fraction * fraction * (3 - 2 * fraction)
    return [before, 1 - ease - after, ease - before, after]


def interpolation_dtype(dtype: DataType) -> DataType:
    """The float dtype in which pixels of `dtype` are interpolated."""
    return dtype if dtype.is_float else DataType("float64")
