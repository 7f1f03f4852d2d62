"""Tensors that are made from a shape or from a few numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.shapes import integer, iota
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, known_shape, tensor
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT64, INT64
from tvmscript.ir.types import Dim


def _filled(value: Scalar, *_: Value, call: Call) -> Array:
    return shapes.full(known_shape(call), tensor(value, call.dtype))


converts("ones ones_like new_ones")(partial(_filled, 1))
converts("scalar_tensor")(_filled)
converts(
    "zeros zeros_like new_zeros zero _efficientzerotensor empty empty_like new_empty "
    "empty_strided empty_permuted new_empty_strided"
)(partial(_filled, 0))


@converts("full full_like new_full fill")
def _full(*args: Scalar, call: Call) -> Array:
    return _filled(args[-1], call=call)


@converts("arange.default")
def _count(stop: Scalar, *, call: Call) -> Array:
    return _range(0, stop, call=call)


@converts("arange.start arange.start_step")
def _range(start: Scalar, stop: Scalar, step: Scalar = 1, *, call: Call) -> Array:
    if (count := call.shape[0]) is None:
        first, last, stride = (tensor(each, FLOAT64) for each in (start, stop, step))
        count = integer(R.ceil((last - first) / stride).astype(INT64), is_size=True)
    is_whole = call.dtype.is_integer or all(isinstance(each, int | Expr) for each in (start, step))
    dtype = INT64 if is_whole else FLOAT64
    values = iota(count, dtype)
    values = values if isinstance(step, int) and step == 1 else values * tensor(step, dtype)
    return values if isinstance(start, int) and start == 0 else values + tensor(start, dtype)


@converts("prims.iota")
def _iota(count: Dim, *, start: Dim, step: Dim, requires_grad: bool, call: Call) -> Array:
    return _range(start, start + count * step, step, call=call)


@converts("eye")
def _eye(*_: Dim, call: Call) -> Array:
    rows, columns = known_shape(call)
    return R.equal(iota(rows)[:, None], iota(columns))


converts("tril")(lambda x, diagonal: R.tril(x, diagonal))
converts("triu")(lambda x, diagonal: R.triu(x, diagonal))


@converts("one_hot")
def _one_hot(x: Array, _: Dim, *, call: Call) -> Array:
    return R.equal(x[..., None], iota(known_shape(call)[-1]))


def _window(weights: Sequence[float], length: Dim, is_periodic: bool = True) -> Array:
    """A sum of cosines, with alternating signs."""
    period = tensor(length - (not is_periodic), FLOAT64)
    angles = iota(length).astype(FLOAT64) * (2 * math.pi) / R.maximum(period, 1)
    terms = (R.cos(angles * at) * (weight * (-1) ** at) for at, weight in enumerate(weights))
    return R.where(tensor(length, INT64) > 1, reduce(R.add, terms), 1)


converts("hann_window")(partial(_window, (0.5, 0.5)))
converts("hamming_window")(partial(_window, (0.54, 0.46)))
converts("blackman_window")(partial(_window, (0.42, 0.5, 0.08)))
