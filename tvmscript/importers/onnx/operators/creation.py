"""Tensors that are made from a shape or from a few numbers."""

from __future__ import annotations

import numpy as np

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, constant, is_equal
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import choose, integer, integers, iota
from tvmscript.ir import scalars
from tvmscript.ir.dtype import INT64


@converts("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: np.ndarray | None = None) -> Array:
    fill = constant(0, "float32") if value is None else constant(value)
    return shapes.full(integers(shape, are_sizes=True), fill)


@converts("EyeLike")
def _eye_like(x: Array, *, k: int, dtype: int | None = None) -> Array:
    return R.eye_like(x, k, x.dtype if dtype is None else dtype_of(dtype))


@converts("Range")
def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    dtype = start.dtype
    start, limit, delta = (widened(each.reshape()) for each in (start, limit, delta))
    if dtype.is_float:
        count = integer(R.maximum(R.ceil((limit - start) / delta).astype(INT64), 0), is_size=True)
    else:
        first, stop, step = map(integer, (start, limit, delta))
        gap, stride = choose(step < 0, first - stop, stop - first), choose(step < 0, -step, step)
        count = scalars.maximum(scalars.ceil_divide(gap, stride), 0)
    steps = iota(count, start.dtype)
    steps = steps if _is_number(delta, 1) else steps * delta
    return (steps if _is_number(start, 0) else steps + start).astype(dtype)


def _is_number(x: Array, number: int) -> bool:
    return x.numbers is not None and is_equal(x.size, 1) and x.numbers.item() == number
