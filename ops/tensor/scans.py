"""Running sums and products, and sampling by a running sum."""

from __future__ import annotations

from tvmscript import arith, te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64, DataType
from tvmscript.ir.late import calculus, np
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import Operator, R, operator
from tvmscript.ops.procedures import independent, is_for_gpu
from tvmscript.ops.rules import (
    axis_of,
    like,
    require_equal,
    require_float,
    require_integer,
    require_rank,
    tensor_of,
)
from tvmscript.ops.samples import boolean, case, f16, f32, i8, i64
from tvmscript.ops.sums import sum_dtype, summable
from tvmscript.ops.tensor.gather import positions
from tvmscript.ops.tensor.parallel_scan import ParallelScan
from tvmscript.ops.tensor.reshape import flattened
from tvmscript.runtime import numerics
from tvmscript.te.reductions import Reducer
from tvmscript.tir.builder import Builder


def _scanned(x: te.Tensor, axis: int, reducer: Reducer, exclusive: bool) -> te.Tensor:
    dtype = sum_dtype(x.dtype, x.shape[axis])
    if is_for_gpu():
        return ParallelScan(axis, reducer, exclusive, dtype).of(x)
    reduction = reducer(te.const(0, dtype), te.reduce_axis(1))
    assert isinstance(reduction, te.Reduce)
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]

    @te.procedure([x], (x.shape, x.dtype))
    def scan(b: Builder, data: Buffer, result: Buffer) -> None:
        with independent(b, outer) as row:
            totals = b.allocate("totals", inner or (1,), dtype, "global" if inner else "local")
            with b.grid(inner) as at:
                b.store(totals[at or 0], reduction.identity)
            with b.loop(x.shape[axis], "step") as step, b.grid(inner) as at:
                place, before = (*row, step, *at), b.bind("before", totals[at or 0])
                b.store(totals[at or 0], reduction.combine(before, te.cast(data[place], dtype)))
                b.store(result[place], before if exclusive else totals[at or 0])

    return scan


def _scan(name: str, what: str, reducer: Reducer, identity: int) -> Operator:
    def rule(
        data: TensorType,
        *,
        axis: int | None = None,
        dtype: DataType | None = None,
        exclusive: bool | None = False,
    ) -> TensorType:
        if axis is not None:
            axis_of(axis, data.ndim)
            return like(data, dtype or data.dtype)
        dims = None if data.dims is None else [arith.product(data.dims)]
        return tensor_of(dims, dtype or data.dtype, 1)

    def reference(
        data: np.ndarray, *, axis: int | None, dtype: DataType | None, exclusive: bool
    ) -> np.ndarray:
        values = numerics.widened(numerics.cast(data, dtype)) if dtype else data
        values = values.ravel() if axis is None else np.moveaxis(values, axis, 0)
        values = summable(values, len(values))
        start = np.full((1, *values.shape[1:]), identity, values.dtype)
        totals = getattr(np, name)(np.concatenate([start, values]), 0, values.dtype)
        return np.moveaxis(totals[:-1] if exclusive else totals[1:], 0, axis or 0)

    def lower(
        _: TensorType, data: te.Tensor, *, axis: int | None, dtype: DataType | None, exclusive: bool
    ) -> te.Tensor:
        x = (flattened(data) if axis is None else data).astype(dtype or data.dtype)
        wide = x.astype(FLOAT32) if numerics.is_narrow_float(x.dtype) else x
        return _scanned(wide, (axis or 0) % x.ndim, reducer, exclusive).astype(x.dtype)

    rule.__doc__ = (
        f"The {what} of the elements up to each one along `axis`, or of the flattened tensor.\n\n"
        "They are converted to `dtype` first. `exclusive` leaves the element itself out."
    )
    samples = [
        case(f32(2, "n", 3), 1),
        case(i8(2, 3), dtype="int32", exclusive=True),
        case(f16("n", 4), -1),
        case(boolean(5)),
    ]
    declared = operator(name, samples=samples)(rule)
    declared.reference(reference)
    declared.lowering(lower)
    declared.canonical(lambda attrs: attrs.update(exclusive=bool(attrs["exclusive"])))
    return declared


cumsum = _scan("cumsum", "sum", te.sum, 0)
cumprod = _scan("cumprod", "product", te.prod, 1)


@cumsum.gradient
def _(
    grad: Expr, _: Expr, data: Expr, *, axis: int | None, exclusive: bool, **attrs: object
) -> Expr:
    grad = calculus.widened(grad)
    later = R.sum(grad, axis, True) - cumsum(grad, axis)
    if not exclusive:
        later += R.flatten(grad) if axis is None else grad
    return calculus.reshaped(later, data.shape) if axis is None else later


@operator(
    "multinomial_from_uniform",
    samples=[
        case(f32(3, 5, low=0, high=0.4), f32("n", 1, low=0, high=1), i64("n", 1, low=0, high=3))
    ],
)
def multinomial_from_uniform(
    prob: TensorType,
    uniform_sample: TensorType,
    sample_indices: TensorType,
    *,
    dtype: DataType = INT64,
) -> TensorType:
    """For each number in [0, 1) of a column, the class that it draws from a row of `prob`.

    The column `sample_indices` names the rows. The class drawn is the first at which the running
    sum of the row exceeds the number, or else the last.
    """
    require_float(prob, "prob")
    require_float(uniform_sample, "uniform_sample")
    require_integer(sample_indices, "sample_indices")
    operands = {"prob": prob, "uniform_sample": uniform_sample, "sample_indices": sample_indices}
    if any(operand.ndim == -1 for operand in operands.values()):
        return TensorType(None, dtype)
    for name, operand in operands.items():
        require_rank(operand, 2, name)
    if prob.dims is None or uniform_sample.dims is None or sample_indices.dims is None:
        return tensor_of(None, dtype, 2)
    _require_columns(uniform_sample.dims, sample_indices.dims)
    return TensorType((uniform_sample.dims[0], 1), dtype)


def _require_columns(samples: Dims, rows: Dims) -> None:
    require_equal(samples[0], rows[0], "the lengths of uniform_sample and sample_indices")
    for width in (samples[1], rows[1]):
        arith.require(width == 1, "uniform_sample and sample_indices have 1 column, not {}", width)


@multinomial_from_uniform.reference
def _(prob: np.ndarray, samples: np.ndarray, rows: np.ndarray, *, dtype: DataType) -> np.ndarray:
    running = np.cumsum(summable(prob, prob.shape[1]), 1).astype(prob.dtype)
    totals = running[numerics.checked_index(rows[:, 0], len(prob))]
    return np.minimum((totals <= samples).sum(1, keepdims=True), prob.shape[1] - 1)


@multinomial_from_uniform.lowering
def _(
    _: TensorType, prob: te.Tensor, samples: te.Tensor, rows: te.Tensor, *, dtype: DataType
) -> te.Tensor:
    _require_columns(samples.shape, rows.shape)
    if is_for_gpu():  # In float32, rounding between chunks could give an impossible class a share.
        totals = ParallelScan(1, te.sum, False, FLOAT64).of(prob)
    else:
        totals = _scanned(prob, 1, te.sum, False)
    chosen, k = positions(rows, prob.shape[0]), te.reduce_axis(prob.shape[1])

    def passed(i: Expr, _: Expr) -> Expr:
        return te.sum(te.cast(totals[chosen[i, 0], k] <= samples[i, 0], INT64), k)

    counts = te.compute((samples.shape[0], 1), passed, "passed")
    return te.elementwise(lambda n: te.cast(te.minimum(n, prob.shape[1] - 1), dtype), counts)
