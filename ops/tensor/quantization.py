"""Affine quantization: `real = (quantized - zero_point) * scale`."""

from __future__ import annotations

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.rules import axis_of, like
from tvmscript.ops.samples import case, f16, f32, i8, i32, u8

_FLOATS = ("float16", "float32")
_SMALL_INTEGERS = ("int8", "uint8", "int16", "uint16")
_GREATEST_FLOAT8 = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0}
_QUANTIZED = (*_SMALL_INTEGERS, *_GREATEST_FLOAT8)
_ZERO_POINTS = (*_SMALL_INTEGERS, "int32", "uint32", "float16")


def _require_dtype(dtype: DataType | None, choices: tuple[str, ...], argument: str) -> None:
    if dtype is not None and dtype not in choices:
        message = f"{argument} cannot have the dtype {dtype}"
        raise IRError("dtype-mismatch", message, f"use one of {', '.join(choices)}", argument)


def _is_single(dims: Dims) -> bool:
    return all(type(dim) is int and dim == 1 for dim in dims)


def _converted(
    data: TensorType, scale: TensorType, zero_point: TensorType, axis: int, dtype: DataType
) -> TensorType:
    _require_dtype(scale.dtype, _FLOATS, "scale")
    _require_dtype(zero_point.dtype, _ZERO_POINTS, "zero_point")
    axis = axis_of(axis, data.ndim or 1)
    for name, parameter in (("scale", scale), ("zero_point", zero_point)):
        if parameter.dims is not None and data.dims is not None and not _is_single(parameter.dims):
            found, wanted = parameter.dims[0], (data.dims or (1,))[axis]
            message = "{} has {} elements, but the axis has {}"
            arith.require(found == wanted, message, name, found, wanted)
    return like(data, None if data.dtype is None else dtype)


def _require_vector(rank: int) -> None:
    if rank > 1:
        message = f"a scale or zero point is one number or a vector, not of rank {rank}"
        raise IRError("rank-mismatch", message)


def _array_per_channel(parameter: np.ndarray, axis: int, ndim: int) -> np.ndarray:
    if parameter.size == 1:
        return parameter.reshape(())
    _require_vector(parameter.ndim)
    return parameter.reshape([-1 if each == axis % ndim else 1 for each in range(ndim)])


def _per_channel(parameter: te.Tensor, axis: int, data: te.Tensor) -> te.Tensor:
    if _is_single(parameter.shape) or not data.shape:
        return te.compute((), lambda: parameter[[0] * parameter.ndim], "single")
    _require_vector(parameter.ndim)
    return te.compute(data.shape, lambda *i: parameter[i[axis]], "per_channel")


@operator(
    "quantize",
    samples=[
        case(f32(2, "n", low=-99, high=99), f32(2, values=[0.5, 2]), u8(2), 0, "uint8"),
        case(f16(5), f16(values=0.25), i8()),
        case(f32(3, values=[0.3, 900, -900]), f32(values=1), f16(values=0), -1, "float8_e4m3fn"),
    ],
)
def quantize(
    data: TensorType, scale: TensorType, zero_point: TensorType, *, out_dtype: DataType, axis: int
) -> TensorType:
    """`data / scale`, rounded, plus `zero_point`, limited to the range of `out_dtype`.

    `scale` and `zero_point` are single numbers, or vectors along `axis`.
    """
    _require_dtype(data.dtype, _FLOATS, "data")
    _require_dtype(out_dtype, _QUANTIZED, "out_dtype")
    return _converted(data, scale, zero_point, axis, out_dtype)


@quantize.constructor
def _(data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "int8") -> Call:
    return quantize.call(data, scale, zero_point, out_dtype, axis)


@quantize.reference
def _(data: np.ndarray, *parameters: np.ndarray, out_dtype: DataType, axis: int) -> np.ndarray:
    scale, zero = (_array_per_channel(p, axis, data.ndim).astype(FLOAT32) for p in parameters)
    if out_dtype.is_float:
        limit = _GREATEST_FLOAT8[out_dtype]
        return np.clip(data / scale + zero, -limit, limit)
    return np.nan_to_num(np.clip(np.rint(data / scale) + zero, *out_dtype.limits)).astype(out_dtype)


@quantize.lowering
def _(
    _: TensorType, data: te.Tensor, *parameters: te.Tensor, out_dtype: DataType, axis: int
) -> te.Tensor:
    def element(x: Expr, scale: Expr, zero: Expr) -> Expr:
        if out_dtype.is_float:
            limit = _GREATEST_FLOAT8[out_dtype]
            return te.minimum(te.maximum(x / scale + zero, -limit), limit)
        return te.cast(te.round(x / scale) + zero, out_dtype)  # A cast saturates.

    per_channel = (_per_channel(parameter, axis, data) for parameter in parameters)
    return te.elementwise(element, data, *per_channel, name="quantize")


@operator(
    "dequantize",
    samples=[
        case(u8("n", 3), f32(3), u8(3)),
        case(i32(4, low=-9999, high=9999), f16(), i8(1), 0, "float16"),
    ],
)
def dequantize(
    data: TensorType, scale: TensorType, zero_point: TensorType, *, out_dtype: DataType, axis: int
) -> TensorType:
    """`(data - zero_point) * scale`, where those two are single numbers or vectors along `axis`."""
    _require_dtype(data.dtype, (*_QUANTIZED, "int32", *_FLOATS), "data")
    _require_dtype(out_dtype, _FLOATS, "out_dtype")
    return _converted(data, scale, zero_point, axis, out_dtype)


@dequantize.constructor
def _(
    data: Expr, scale: Expr, zero_point: Expr, axis: int = -1, out_dtype: str = "float32"
) -> Call:
    return dequantize.call(data, scale, zero_point, out_dtype, axis)


@dequantize.reference
def _(data: np.ndarray, *parameters: np.ndarray, out_dtype: DataType, axis: int) -> np.ndarray:
    scale, zero = (_array_per_channel(parameter, axis, data.ndim) for parameter in parameters)
    return (data.astype(np.float64) - zero).astype(FLOAT32) * scale


@dequantize.lowering
def _(
    _: TensorType, data: te.Tensor, *parameters: te.Tensor, out_dtype: DataType, axis: int
) -> te.Tensor:
    def element(x: Expr, scale: Expr, zero: Expr) -> Expr:
        # float32 holds the difference of two 16-bit integers exactly, but not that of wider ones.
        is_wide = (
            x.dtype.is_integer and zero.dtype.is_integer and max(x.dtype.bits, zero.dtype.bits) > 16
        )
        exact = INT64 if is_wide else FLOAT32
        return te.cast(te.cast(x, exact) - te.cast(zero, exact), FLOAT32) * scale

    per_channel = (_per_channel(parameter, axis, data) for parameter in parameters)
    return te.elementwise(element, data, *per_channel, name="dequantize")
