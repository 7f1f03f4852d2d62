"""The Relax that rounds activations and decodes weights. The backend knows these formulas, and
multiplies the integers in them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tvmscript.ir.core import Expr
from tvmscript.ir.data import TensorData
from tvmscript.ir.relax import Call, Constant, const
from tvmscript.ir.types import TensorType
from tvmscript.ops.declaration import R
from tvmscript.ops.sugar import typed

# No range is taken to be less, so that zeros do not get a scale of zero.
_TINY = 1e-30


def constant(array: np.ndarray) -> Constant:
    return Constant(TensorData.of_array(array, copy=False))


def tensor_type(x: Expr) -> TensorType:
    ty = typed(x).ty
    assert isinstance(ty, TensorType)
    return ty


def cast(x: Expr, dtype: str | None) -> Expr:
    return x if tensor_type(x).dtype == dtype else R.astype(x, dtype)


def transposed(x: Expr) -> Expr:
    """With its last two axes swapped. A vector stays as it is."""
    rank = tensor_type(x).ndim
    return R.permute_dims(x, [*range(rank - 2), rank - 1, rank - 2]) if rank > 1 else x


class Stored(NamedTuple):
    """A weight as the module holds it: 16-bit floats, or groups of int8 or of int4, with scales."""

    numbers: Expr
    scales: Expr | None = None

    def rows(self, take: Call) -> Stored:
        """The part that a call of `R.take` on the original would have read."""
        indices, mode = take.args[1], take.attrs.mode
        return Stored(*(R.take(part, indices, 0, mode) for part in self if part is not None))

    def decoded(self) -> Expr:
        if self.scales is None:
            return self.numbers
        ty = tensor_type(self.numbers)
        assert ty.dims is not None
        *rows, groups, size = ty.dims
        steps: Expr = R.astype(self.numbers, "float32")
        if ty.dtype == "uint8":
            size *= 2
            halves = (R.expand_dims(self.numbers, [-1]) >> const([0, 4], "uint8")) & 15
            steps = R.astype(R.reshape(halves, (*rows, groups, size)), "float32") - 8
        return R.reshape(steps * cast(self.scales, "float32"), (*rows, groups * size))


def rounded_rows(x: Expr, depth: int, group: int) -> Expr:
    """`x` by way of int8, with a scale for each `group` elements of a row, found at run time."""
    dims = tensor_type(x).dims
    rows = dims[:-1] if dims is not None and group < depth else None
    groups = x if rows is None else R.reshape(x, (*rows, depth // group, group))
    peaks = R.maximum(R.max(R.abs(groups), [-1], True), const(_TINY))
    steps = R.astype(R.round(groups * (const(127.0) / peaks)), "int8")
    decoded = R.astype(steps, "float32") * (peaks * const(1 / 127))
    return decoded if rows is None else R.reshape(decoded, (*rows, depth))


def rounded_tensor(x: Expr, bounds: tuple[float, float] | None) -> Expr:
    """`x` by way of uint8, whose steps span `bounds`, or else zero and its elements."""
    scale: Expr
    zero: Expr
    if bounds is None:
        low, high = R.minimum(R.min(x), const(0.0)), R.maximum(R.max(x), const(0.0))
        scale = R.maximum(high - low, const(_TINY)) * const(1 / 255)
        zero = R.astype(R.round(-low / scale), "uint8")
    else:
        least, greatest = bounds
        step = (greatest - least) / 255
        scale, zero = const(step), const(round(-least / step), "uint8")
    return R.dequantize(R.quantize(x, scale, zero, -1, "uint8"), scale, zero)
