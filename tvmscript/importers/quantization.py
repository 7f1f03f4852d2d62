"""Affine quantization: `real = (quantized - zero_point) * scale`.

A weight stays in the module as it is stored, behind the formula that decodes it.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, constant, is_equal
from tvmscript.importers.builder import current
from tvmscript.importers.functions import widened
from tvmscript.ir.dtype import FLOAT32, INT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dims
from tvmscript.ops.rules import axis_of, replaced, require_dims, require_positive, require_rank

UINT8 = DataType("uint8")

# What R.quantize and R.dequantize take.
_REAL = ("float16", "float32")
_QUANTIZED = ("int8", "uint8", "int16", "uint16", "float8_e4m3fn", "float8_e5m2")


def stored(weight: Array) -> Array:
    """`weight` such that nothing is computed from it ahead, however small it is."""
    return Array(weight.type, lambda: weight.expr)


def is_zero(zero_point: Array) -> bool:
    return zero_point.may_fold and zero_point.numbers is not None and not zero_point.numbers.any()


def is_single(parameter: Array) -> bool:
    return is_equal(parameter.size, 1)


def spread(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or zero point such that it broadcasts to `x`. It is one number, or a vector along
    `axis`, or with a `block_size` is like `x` but has a number for each block along `axis`."""
    if is_single(parameter):
        return parameter.reshape()
    axis = axis_of(axis, x.ndim)
    extent, what = x.shape[axis], "the scale or zero point"
    if not block_size:
        require_dims(parameter.shape, (extent,), what)
        return parameter.reshape(extent, *[1] * (x.ndim - axis - 1))
    require_positive(block_size, "block_size")
    blocks = (extent + block_size - 1) // block_size
    require_dims(parameter.shape, replaced(x.shape, axis, blocks), what)
    if is_equal(blocks, 1) or block_size == 1:
        return parameter
    repeated = R.repeat(stored(parameter), block_size, axis)
    return shapes.slice_axis(repeated, axis, 0, extent).with_shape(x.shape)


def _operands(
    x: Array, scale: Array, zero_point: Array | None, axis: int
) -> tuple[Array, Array, Array, int]:
    """Those of R.quantize and R.dequantize, whose zero point is neither missing nor very narrow."""
    if zero_point is None:
        zero_point = constant(0, "int8")
    elif zero_point.dtype.is_float or zero_point.dtype.bits < 8:
        zero_point = zero_point.astype("float16" if zero_point.dtype.is_float else "int8")
    scale = scale if scale.dtype in _REAL else scale.astype(FLOAT32)
    if is_single(scale) and is_single(zero_point):
        return x, scale.reshape(), zero_point.reshape(), -1
    for parameter in (scale, zero_point):
        if not is_single(parameter):
            require_rank(parameter.type, 1, "the scale or zero point")
            if isinstance(parameter.size, int):  # TVM insists on seeing that the two agree.
                current().note_equal(x.shape[axis_of(axis, x.ndim)], parameter.size)
    return x, scale, zero_point, axis


def quantize(
    x: Array,
    scale: Array,
    zero_point: Array | None,
    dtype: DataType,
    axis: int = -1,
    block_size: int = 0,
    saturate: bool = True,
) -> Array:
    """Ties go to the even integer. Without `saturate`, a float of 8 bits may overflow."""
    x = x if x.dtype in _REAL else x.astype(FLOAT32)
    if dtype in _QUANTIZED and not block_size and (saturate or dtype.is_integer):
        return R.quantize(*_operands(x, scale, zero_point, axis), dtype)
    steps = widened(x) / spread(scale.astype(FLOAT32), x, axis, block_size)
    steps = R.round(steps) if dtype.is_integer else steps
    if zero_point is not None and not is_zero(zero_point):
        steps = steps + spread(zero_point.astype(FLOAT32), x, axis, block_size)
    if dtype.is_float and (saturate or dtype.bits < 8):
        greatest = float(ml_dtypes.finfo(dtype.numpy()).max)
        steps = R.clip(steps, -greatest, greatest)
    return steps.astype(dtype)  # A cast to an integer saturates.


def dequantize(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    axis: int = -1,
    block_size: int = 0,
    dtype: DataType | None = None,
) -> Array:
    """The result has the scale's dtype by default."""
    dtype = dtype or scale.dtype
    if x.dtype in (*_QUANTIZED, INT32) and not block_size:
        real = dtype if dtype in _REAL else FLOAT32
        return R.dequantize(*_operands(x, scale, zero_point, axis), real).astype(dtype)
    steps = stored(x).astype(FLOAT32)
    if zero_point is not None and not is_zero(zero_point):
        steps = steps - spread(stored(zero_point).astype(FLOAT32), x, axis, block_size)
    return (steps * spread(scale, x, axis, block_size).astype(FLOAT32)).astype(dtype)


def dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    """`x` in uint8 with the scale and the zero point that span its elements and zero."""
    low, high = R.minimum(R.min(x), 0), R.maximum(R.max(x), 0)
    scale = R.where(R.equal(low, high), 1, (high - low) / 255)
    zero_point = R.round(-low / scale).astype(UINT8)
    return quantize(x, scale, zero_point, UINT8), scale, zero_point


def centered(x: Array, zero_point: Array | None) -> Array:
    """`x - zero_point` in a dtype that holds sums of products exactly, if `x` has integers."""
    wide = stored(x).astype(INT32 if x.dtype.is_integer else FLOAT32)
    if zero_point is None or is_zero(zero_point):
        return wide
    return wide - (zero_point.reshape() if is_single(zero_point) else zero_point).astype(wide.dtype)


def requantize(sums: Array, multiplier: Array, zero_point: Array) -> Array:
    """`multiplier` is the product of the operands' scales over the result's."""
    steps = sums.astype(FLOAT32) * multiplier
    return quantize(steps, constant(1, FLOAT32), zero_point, zero_point.dtype)


def bit_fields(packed: Array, bits: int, axis: int = -1) -> Array:
    """The numbers of `bits` in each byte, the lowest first, along a new axis of the result."""
    axis = axis_of(axis, packed.ndim + 1)
    shifts = np.arange(0, 8, bits, dtype=np.uint8).reshape(-1, *[1] * (packed.ndim - axis))
    return (R.expand_dims(stored(packed), [axis]) >> constant(shifts)) & ((1 << bits) - 1)


def unpacked(packed: Array, bits: int) -> Array:
    """Rows of bytes as rows of the numbers of `bits` in them, the lowest first."""
    if packed.dtype is not UINT8:
        raise IRError("dtype-mismatch", f"packed numbers are stored as uint8, not {packed.dtype}")
    if bits not in (2, 4, 8):
        raise IRError("unsupported", f"packed numbers have 2, 4 or 8 bits, not {bits}")
    arith.require(packed.ndim > 0, "packed numbers need an axis")
    if bits == 8:
        return packed
    return bit_fields(packed, bits).reshape(*packed.shape[:-1], packed.shape[-1] * (8 // bits))


def reinterpreted(x: Array, dtype: DataType, dims: Dims) -> Array:
    """The bytes of `x` as a tensor of another dtype."""
    if x.dtype is dtype:
        return x.reshape(*dims)
    if x.dtype.is_integer and dtype.is_integer and x.dtype.bits == dtype.bits:
        return x.astype(dtype).reshape(*dims)  # Integers wrap.
    return R.memory.view(stored(x), None if x.has_shape(dims) else dims, dtype)
