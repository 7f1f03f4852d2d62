"""Decoding the blocks of GGUF's quantized tensors.

A block is a record of scales and of quants, the narrow numbers that they multiply. A decoder takes
its fields, each with a row for every block, and gives float32 in the order of the elements.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, constant
from tvmscript.importers.quantization import bit_fields, reinterpreted, stored
from tvmscript.ir.dtype import FLOAT32, INT32, DataType
from tvmscript.ir.errors import IRError

Decoder = TypeVar("Decoder", bound=Callable[..., Array])

_NONLINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
_TWICE_FLOAT4 = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]


class Format(NamedTuple):
    elements: int  # Of a block.
    fields: tuple[int, ...]  # The bytes of each.
    decode: Callable[..., Array]


FORMATS: dict[str, Format] = {}


def decoded(data: Array, name: str, dims: list[int]) -> Array:
    """The tensor of the shape `dims` whose blocks, of the format `name`, are the bytes `data`."""
    if name not in FORMATS:
        message = f"blocks of the format {name!r} cannot be decoded"
        raise IRError("unsupported", message, f"these can: {', '.join(FORMATS)}")
    elements, fields, decode = FORMATS[name]
    if not dims or min(dims) < 0 or dims[-1] % elements:
        raise IRError("shape-mismatch", f"the shape {dims} has no rows of blocks of {elements}")
    count, size = arith.product(dims) // elements, sum(fields)
    arith.require(data.size == count * size, "expected {} bytes, not {}", count * size, data.size)
    rows = stored(data).reshape(count, size)
    return decode(*shapes.split(rows, fields, 1)).reshape(*dims)


def _format(elements: int, *fields: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        FORMATS[decode.__name__.lstrip("_")] = Format(elements, fields, decode)
        return decode

    return register


def _number(field: Array, dtype: str = "float16") -> Array:
    return reinterpreted(field, DataType(dtype), (field.shape[0], 1)).astype(FLOAT32)


def _signed(field: Array) -> Array:
    return field.astype("int8")


def _quants(field: Array, bits: int, run: int = 1) -> Array:
    """Each `run` of bytes gives their lowest `bits`, then their next, and so on."""
    count, size = field.shape
    return bit_fields(field.reshape(count, size // run, run), bits, 2).reshape(
        count, size * 8 // bits
    )


def _real(quants: Array, zero_point: int = 0) -> Array:
    return quants.astype(FLOAT32) - zero_point if zero_point else quants.astype(FLOAT32)


def _looked_up(table: ArrayLike, quants: Array) -> Array:
    return R.take(constant(table, FLOAT32), quants.astype(INT32), 0)


def _scaled(quants: Array, scales: Array, minima: Array | None = None) -> Array:
    """Each scale, and each minimum to subtract, is for an equal part of the block."""
    parts = quants.reshape(*scales.shape, quants.shape[1] // scales.shape[1]) * scales[..., None]
    return parts if minima is None else parts - minima[..., None]


@_format(128, 2, 16)
def _q1_0(scale: Array, quants: Array) -> Array:
    return (_real(_quants(quants, 1)) * 2 - 1) * _number(scale)


@_format(64, 2, 16)
def _q2_0(scale: Array, quants: Array) -> Array:
    return _real(_quants(quants, 2), 1) * _number(scale)


@_format(32, 2, 16)
def _q4_0(scale: Array, quants: Array) -> Array:
    return _real(_quants(quants, 4, 16), 8) * _number(scale)


@_format(32, 2, 2, 16)
def _q4_1(scale: Array, least: Array, quants: Array) -> Array:
    return _real(_quants(quants, 4, 16)) * _number(scale) + _number(least)


@_format(32, 2, 4, 16)
def _q5_0(scale: Array, high: Array, low: Array) -> Array:
    return _real(_quants(high, 1) << 4 | _quants(low, 4, 16), 16) * _number(scale)


@_format(32, 2, 2, 4, 16)
def _q5_1(scale: Array, least: Array, high: Array, low: Array) -> Array:
    return _real(_quants(high, 1) << 4 | _quants(low, 4, 16)) * _number(scale) + _number(least)


@_format(32, 2, 32)
def _q8_0(scale: Array, quants: Array) -> Array:
    return _real(_signed(quants)) * _number(scale)


@_format(32, 2, 2, 32)
def _q8_1(scale: Array, _sum: Array, quants: Array) -> Array:
    return _q8_0(scale, quants)


@_format(256, 16, 64, 2, 2)
def _q2_k(parts: Array, quants: Array, scale: Array, minimum: Array) -> Array:
    scales, minima = _real(parts & 15) * _number(scale), _real(parts >> 4) * _number(minimum)
    return _scaled(_real(_quants(quants, 2, 32)), scales, minima)


@_format(256, 32, 64, 8, 4, 2)
def _q3_k(high: Array, low: Array, parts_low: Array, parts_high: Array, scale: Array) -> Array:
    scales = _real(_quants(parts_high, 2, 4) << 4 | _quants(parts_low, 4, 8), 32) * _number(scale)
    return _scaled(_real(_quants(high, 1, 32) << 2 | _quants(low, 2, 32), 4), scales)


def _with_six_bit_parts(quants: Array, scale: Array, minimum: Array, parts: Array) -> Array:
    """Of eight scales, four have a byte's low bits. The rest have its top bits and a nibble."""
    *own, nibbles = shapes.split(parts, [4, 4, 4], 1)
    scales, minima = (
        _real(R.concat([first & 63, first >> 6 << 4 | nibble], 1)) * _number(factor)
        for first, nibble, factor in zip(own, (nibbles & 15, nibbles >> 4), (scale, minimum))
    )
    return _scaled(_real(quants), scales, minima)


@_format(256, 2, 2, 12, 128)
def _q4_k(scale: Array, minimum: Array, parts: Array, quants: Array) -> Array:
    return _with_six_bit_parts(_quants(quants, 4, 32), scale, minimum, parts)


@_format(256, 2, 2, 12, 32, 128)
def _q5_k(scale: Array, minimum: Array, parts: Array, high: Array, low: Array) -> Array:
    quants = _quants(high, 1, 32) << 4 | _quants(low, 4, 32)
    return _with_six_bit_parts(quants, scale, minimum, parts)


@_format(256, 128, 64, 16, 2)
def _q6_k(low: Array, high: Array, parts: Array, scale: Array) -> Array:
    quants = _quants(high, 2, 32) << 4 | _quants(low, 4, 64)
    return _scaled(_real(quants, 32), _real(_signed(parts)) * _number(scale))


@_format(256, 4, 256, 32)
def _q8_k(scale: Array, quants: Array, _sums: Array) -> Array:
    return _real(_signed(quants)) * _number(scale, FLOAT32)


@_format(32, 2, 16)
def _iq4_nl(scale: Array, quants: Array) -> Array:
    return _looked_up(_NONLINEAR, _quants(quants, 4, 16)) * _number(scale)


@_format(256, 2, 2, 4, 128)
def _iq4_xs(scale: Array, parts_high: Array, parts_low: Array, quants: Array) -> Array:
    scales = _real(_quants(parts_high, 2) << 4 | _quants(parts_low, 4), 32) * _number(scale)
    return _scaled(_looked_up(_NONLINEAR, _quants(quants, 4, 16)), scales)


@_format(256, 32, 16, 4, 2)
def _tq1_0(first: Array, second: Array, last: Array, scale: Array) -> Array:
    def digits(field: Array, count: int) -> Array:
        """A byte is a fraction of 256, whose first digits in base three are the quants."""
        fractions = field[:, None] * constant(3 ** np.arange(count)[:, None], field.dtype)
        return (fractions.astype(INT32) * 3 >> 8).reshape(field.shape[0], count * field.shape[1])

    quants = R.concat([digits(first, 5), digits(second, 5), digits(last, 4)], 1)
    return _real(quants, 1) * _number(scale)


@_format(256, 64, 2)
def _tq2_0(quants: Array, scale: Array) -> Array:
    return _real(_quants(quants, 2, 32), 1) * _number(scale)


@_format(32, 1, 16)
def _mxfp4(exponent: Array, quants: Array) -> Array:
    scale = _looked_up(np.ldexp(0.5, np.arange(256) - 127), exponent)
    return _looked_up(_TWICE_FLOAT4, _quants(quants, 4, 16)) * scale


@_format(64, 4, 32)
def _nvfp4(parts: Array, quants: Array) -> Array:
    # A scale is a float8_e4m3 whose sign does not count, and which is never NaN.
    exponent, mantissa = np.divmod(np.arange(256) & 127, 8)
    halves = np.ldexp(mantissa + 8 * (exponent > 0), np.maximum(exponent, 1) - 11, dtype="float64")
    halves[127] = 0
    return _scaled(_looked_up(_TWICE_FLOAT4, _quants(quants, 4, 8)), _looked_up(halves, parts))
