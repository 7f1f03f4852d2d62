"""Weights of a few bits, with a scale for each block of them."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.importers import gguf, shapes
from tvmscript.importers.arrays import Array, R, constant, is_equal
from tvmscript.importers.builder import current
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import MICROSOFT, converts
from tvmscript.importers.quantization import UINT8, spread, stored, unpacked
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, require_positive, require_rank
from tvmscript.transform.quantize.formulas import rounded_rows

_INT8_ALLOWED = 4  # The accuracy_level at which the data may be rounded to bytes, block by block.


@converts("MatMulNBits", domain=MICROSOFT)
def _matmul_n_bits(
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    g_idx: Array | None = None,
    bias: Array | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Array:
    if weight_prepacked:
        raise IRError("unsupported", "its weights are in a layout for one kind of GPU")
    require_positive(block_size, "block_size")
    if is_equal(b.size, 0):  # The projection is left out.
        product = shapes.full([*a.shape[:-1], N], 0, a.dtype)
        return product if bias is None else product + bias
    blocks = -(-K // block_size)
    quants, scales = unpacked(b, bits).reshape(N, blocks, block_size), scales.reshape(N, blocks)
    if zero_points is None:
        zero_points = constant(1 << bits - 1, scales.dtype)
    elif zero_points.dtype is UINT8:
        zero_points = unpacked(zero_points.reshape(N, -1), bits)[:, :blocks]
    parameters = [p if not p.ndim else stored(p).reshape(N, blocks) for p in (zero_points, scales)]
    if g_idx is None:
        zero_points, scales = (p[..., None] if p.ndim else p for p in parameters)
    else:  # It names each row's block.
        quants = quants.reshape(N, -1)[:, :K]
        zero_points, scales = (R.take(p, g_idx[:K], 1) if p.ndim else p for p in parameters)
    dtype = a.dtype
    if accuracy_level == _INT8_ALLOWED and g_idx is None and K % block_size == 0:
        a = Array.of(current().emit(rounded_rows(a.astype(FLOAT32).expr, K, block_size))[0])
        scales = stored(scales).astype(FLOAT32)
    weights = (stored(quants).astype(scales.dtype) - zero_points.astype(scales.dtype)) * scales
    product = (a @ weights.reshape(N, -1)[:, :K].transpose(1, 0)).astype(dtype)
    return product if bias is None else product + bias


@converts("GatherBlockQuantized", domain=MICROSOFT)
def _gather_block_quantized(
    data: Array,
    indices: Array,
    scales: Array,
    zero_points: Array | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Array:
    require_rank(scales.type, data.ndim, "scales")
    along, axis = axis_of(gather_axis, data.ndim), axis_of(quantize_axis, data.ndim)
    extent = shapes.as_scalar(data.shape[along], indices.dtype)
    is_inside = (indices >= -extent) & (indices < extent)
    rows = R.where(is_inside, indices, 0).reshape(indices.size) % extent

    def gathered(x: Array, at: Array = rows) -> Array:
        """Only what is gathered is decoded."""
        return stored(x) if is_equal(x.shape[along], 1) else R.take(x, at, along)

    def parameter(x: Array) -> Array:
        return gathered(x, rows // block_size if along == axis and block_size else rows)

    quants, scales = gathered(data), parameter(scales)
    zero_points = None if zero_points is None else parameter(zero_points)
    if data.dtype is UINT8:
        arith.require(bits == 8 or along != data.ndim - 1, "packed numbers cannot be gathered")
        quants = unpacked(quants, bits)
        if zero_points is None:
            zero_points = constant(1 << bits - 1, FLOAT32)
        else:
            zero_points = unpacked(zero_points, bits)[..., : scales.shape[-1]]
    dims: list[Dim] = list(quants.shape)
    dims[along] = rows.size
    quants, steps = quants.broadcast_to(dims), 1 if along == axis else block_size
    values = quants.astype(FLOAT32)
    if zero_points is not None:
        values = values - _of_blocks(zero_points.astype(FLOAT32), quants, axis, steps)
    values = (values * _of_blocks(scales.astype(FLOAT32), quants, axis, steps)).astype(scales.dtype)
    values = values.reshape(*dims[:along], *indices.shape, *dims[along + 1 :])
    # Unlike Gather, an index that is out of range gives zeros.
    return R.where(is_inside[(..., *[None] * (data.ndim - along - 1))], values, 0)


def _of_blocks(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """Any axis of `parameter` may be 1."""
    if not parameter.ndim or is_equal(parameter.shape[axis], 1):
        return parameter
    dims = [
        own if at == axis else dim for at, (own, dim) in enumerate(zip(parameter.shape, x.shape))
    ]
    return spread(parameter.broadcast_to(dims), x, axis, block_size)


@converts("DequantizePacked")
def _dequantize_packed(x: Array, *, format: str, shape: list[int], output_dtype: int) -> Array:
    family, _, name = format.partition(":")
    if family != "gguf" or x.dtype is not UINT8:
        raise IRError("unsupported", f"{x.dtype} in the format {format!r} cannot be decoded")
    return gguf.decoded(x, name, shape).astype(dtype_of(output_dtype))
