"""Between real and quantized numbers."""

from __future__ import annotations

from tvmscript.importers.arrays import Array, constant
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import MICROSOFT, Node, converts
from tvmscript.importers.quantization import (
    UINT8,
    dequantize,
    dynamic_quantize,
    quantize,
    reinterpreted,
    spread,
)
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.errors import IRError


@converts("QuantizeLinear")
@converts("QuantizeLinear", domain=MICROSOFT)
def _quantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    node: Node,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    output_dtype: int = 0,
    precision: int = 0,
) -> Array:
    default = UINT8 if zero_point is None else zero_point.dtype
    dtype = dtype_of(output_dtype) if output_dtype else default
    if zero_point is not None and zero_point.dtype is not dtype:
        message = f"output_dtype is {dtype}, but the zero point has {zero_point.dtype}"
        raise IRError("dtype-mismatch", message)
    division = dtype_of(precision) if precision else scale.dtype
    # From this opset on, the quotient is rounded to that precision before it is to an integer.
    if node.opset >= 23 and division in ("float16", "bfloat16", "float64"):
        divisor = spread(scale.astype(division), x, axis, block_size)
        x, scale = widened(x.astype(division) / divisor), constant(1, FLOAT32)
    return quantize(x, scale, zero_point, dtype, axis, block_size, bool(saturate))


@converts("DequantizeLinear")
@converts("DequantizeLinear", domain=MICROSOFT)
def _dequantize_linear(
    x: Array,
    scale: Array,
    zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    default = FLOAT32 if scale.dtype.bits == 8 else scale.dtype
    dtype = dtype_of(output_dtype) if output_dtype else default
    return dequantize(x, scale, zero_point, axis, block_size, dtype)


converts("DynamicQuantizeLinear")(dynamic_quantize)


@converts("BitCast")
def _bit_cast(x: Array, *, to: int) -> Array:
    if (dtype := dtype_of(to)).bits != x.dtype.bits:
        raise IRError("dtype-mismatch", f"{x.dtype} and {dtype} do not have the same bits")
    return reinterpreted(x, dtype, x.shape)
