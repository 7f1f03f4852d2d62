"""Complex tensors, such as rotary embeddings and spectrograms use. Relax has none, so inside a
program each is a pair of real ones. These converters serve the nodes that have any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tvmscript import arith
from tvmscript.importers import fourier, shapes
from tvmscript.importers.arrays import Array, R, broadcast_shape
from tvmscript.importers.fourier import Complex
from tvmscript.importers.torch.table import (
    CONVERTERS,
    Call,
    Scalar,
    Value,
    converts,
    takes_call,
    tensor,
)
from tvmscript.ir.dtype import FLOAT64
from tvmscript.ir.types import Dim

# The operators that do the same to both parts of their first argument.
_LINEAR = """
    alias detach clone contiguous lift_fresh_copy resolve_conj resolve_neg view.default reshape
    _unsafe_view flatten.using_ints unflatten.int squeeze unsqueeze expand permute transpose t flip
    repeat slice select.int narrow.default index.Tensor index_select gather sum mean neg
"""


def _complex(value: Complex | Scalar | complex, call: Call) -> Complex:
    if isinstance(value, Complex):
        return value.map(lambda part: part.astype(call.dtype))
    if isinstance(value, complex):
        return Complex(tensor(value.real, call.dtype), tensor(value.imag, call.dtype))
    return Complex(tensor(value, call.dtype))


def _on_parts(
    name: str, z: Complex | Array, *args: Value, call: Call, **keywords: Value
) -> Complex:
    convert = CONVERTERS[name]
    given = {**keywords, "call": call} if takes_call(convert) else keywords
    return _complex(z, call).map(lambda part: convert(part, *args, **given))  # type: ignore[arg-type, return-value]


for _name in _LINEAR.split():
    converts(f"complex.{_name}")(partial(_on_parts, _name))


@converts("complex.to complex._to_copy complex.type_as")
def _cast(z: Complex | Array, *_: Value, call: Call) -> Value:
    if isinstance(z, Complex) and not call.example.is_complex():
        return _squared_size(z) if call.dtype == "bool" else z.real
    return _complex(z, call)


@converts("complex.cat")
def _concat(parts: Sequence[Complex | Array], axis: int, *, call: Call) -> Complex:
    halves = zip(*(_complex(part, call).parts for part in parts))
    return Complex(*(shapes.concat(half, axis) for half in halves))


converts("complex.view_as_complex")(lambda x: Complex(x[..., 0], x[..., 1]))
converts("complex.view_as_real")(lambda z: R.stack(z.parts, z.real.ndim))
converts("complex.real")(lambda z: z.real)
converts("complex.imag")(lambda z: z.parts[1])
converts("complex._conj complex.conj complex._conj_physical")(Complex.conjugate)
converts("complex.abs")(lambda z: R.sqrt(_squared_size(z.map(lambda x: x.astype(FLOAT64)))))
converts("complex.angle")(lambda z: R.atan2(*reversed(z.parts)))
converts("complex.sym_size.int")(lambda z, axis: z.real.shape[axis])


def _squared_size(z: Complex) -> Array:
    return R.add(*map(R.square, z.parts))


@converts("complex.complex")
def _pair(real: Array, imag: Array) -> Complex:
    shape = broadcast_shape(real.shape, imag.shape)
    return Complex(real.broadcast_to(shape), imag.broadcast_to(shape))


@converts("complex.polar")
def _polar(size: Array, angle: Array) -> Complex:
    return Complex(size * R.cos(angle), size * R.sin(angle))


converts("complex.exp")(lambda z: _polar(R.exp(z.real), z.parts[1]))


def _sum(sign: int, a: Complex, b: Complex, alpha: float = 1, *, call: Call) -> Complex:
    pairs = zip(_complex(a, call).parts, _complex(b, call).parts)
    return Complex(*(x + (y if sign * alpha == 1 else y * (sign * alpha)) for x, y in pairs))


def _product(multiply: Callable[..., Array], a: Complex, b: Complex, *, call: Call) -> Complex:
    return _complex(a, call).times(_complex(b, call), multiply)


converts("complex.add")(partial(_sum, 1))
converts("complex.sub")(partial(_sum, -1))
converts("complex.mul")(partial(_product, R.multiply))
converts("complex.matmul complex.mm.default complex.bmm.default")(partial(_product, R.matmul))


@converts("complex.div")
def _divide(a: Complex, b: Complex, *, call: Call) -> Complex:
    divisor = _complex(b, call)
    size = _squared_size(divisor)
    return _complex(a, call).times(divisor.conjugate().map(lambda part: part / size))


# Fourier transforms


def _along(axis: int, transform: Callable[[Complex], Complex], z: Complex) -> Complex:
    return transform(z.map(lambda x: x.moveaxis(axis, -1))).map(lambda x: x.moveaxis(-1, axis))


def _scaled(z: Complex, count: Dim, power: int) -> Complex:
    """Divided by the root of `count`, `power` times."""
    factor = (tensor(count, FLOAT64) ** (-power / 2)).astype(z.real.dtype)
    return z.map(lambda x: x * factor) if power else z


@converts("complex._fft_c2c")
def _transform(z: Complex, axes: Sequence[int], norm: int, is_forward: bool) -> Complex:
    result, shape = z if is_forward else z.conjugate(), z.real.shape
    for axis in axes:
        result = _along(axis, partial(fourier.fft, length=shape[axis]), result)
    count = arith.product(shape[axis] for axis in axes)
    return _scaled(result if is_forward else result.conjugate(), count, norm)


@converts("complex._fft_r2c")
def _transform_of_real(x: Array, axes: Sequence[int], norm: int, onesided: bool) -> Complex:
    length = x.shape[axes[-1]]
    last = _along(axes[-1], partial(fourier.fft, length=length, onesided=onesided), Complex(x))
    return _transform(_scaled(last, length, norm), axes[:-1], norm, True)


@converts("complex._fft_c2r")
def _transform_to_real(z: Complex, axes: Sequence[int], norm: int, length: Dim) -> Array:
    others = _transform(z, axes[:-1], norm, False)
    signal = _along(axes[-1], lambda z: Complex(fourier.irfft(z, length)), others)
    return _scaled(signal, length, norm - 2).real
