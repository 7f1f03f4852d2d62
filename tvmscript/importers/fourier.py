"""The discrete Fourier transform of the last axis, as products of small matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvmscript import arith
from tvmscript.importers.arrays import Array, R, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.padding import pad
from tvmscript.importers.shapes import as_scalar, full, integer, iota
from tvmscript.ir import scalars
from tvmscript.ir.dtype import FLOAT64, INT64
from tvmscript.ir.types import Dim

_LARGEST_RADIX = 128
_SYMBOLIC_STAGES = 4  # With these, a length `n` that is not known takes time in `n ** 1.25`.


class Complex(NamedTuple):
    real: Array
    imag: Array | None = None  # None is zero.

    @property
    def parts(self) -> tuple[Array, Array]:
        return self.real, full(
            self.real.shape, 0, self.real.dtype
        ) if self.imag is None else self.imag

    def map(self, change: Callable[[Array], Array]) -> Complex:
        """With a linear `change` applied to both parts."""
        return Complex(change(self.real), None if self.imag is None else change(self.imag))

    def conjugate(self) -> Complex:
        return self if self.imag is None else Complex(self.real, -self.imag)

    def times(
        self, other: Complex, product: Callable[[Array, Array], Array] = R.multiply
    ) -> Complex:
        real, imag = other.parts
        first = product(self.real, real), product(self.real, imag)
        if self.imag is None:
            return Complex(*first)
        return Complex(first[0] - product(self.imag, imag), first[1] + product(self.imag, real))


def fft(z: Complex, length: Dim, onesided: bool = False) -> Complex:
    """Of `z` cut or padded to `length`. With `onesided`, only the first `length // 2 + 1` bins."""
    z, radices = z.map(lambda x: _fitted(x, length)), _radices(length)
    spectrum = _bluestein(z, length) if radices is None else _cooley_tukey(z, radices)
    return spectrum.map(lambda x: _fitted(x, length // 2 + 1)) if onesided else spectrum


def ifft(z: Complex, length: Dim) -> Complex:
    count = as_scalar(length, z.real.dtype)
    return fft(z.conjugate(), length).conjugate().map(lambda x: x / count)


def irfft(z: Complex, length: Dim) -> Array:
    """The real signal of `length` whose first bins are `z`."""
    bins = iota(length // 2 + 1)
    # Every bin but the first and the middle one also stands for its conjugate.
    is_single = R.equal(bins, 0) | R.equal(bins * 2, scalar(length))
    weights = (2 - is_single.astype(INT64)).astype(z.real.dtype)
    return ifft(z.map(lambda x: _fitted(x, length // 2 + 1) * weights), length).real


def _fitted(x: Array, length: Dim) -> Array:
    if current().facts.can_prove(length <= x.shape[-1]):
        return x[..., :length].with_shape((*x.shape[:-1], length))
    return pad(x, [0], [length - x.shape[-1]])


def _radices(length: Dim) -> list[Dim] | None:
    """Small factors of `length`, if it is known to have no large prime factor."""
    if current().facts.can_prove(length <= _LARGEST_RADIX):
        return [length]
    if not isinstance(length, int):
        return None
    small = [radix for radix in range(2, _LARGEST_RADIX + 1) if length % radix == 0]
    radix = min(small, key=lambda each: each + length // each, default=0)
    rest = _radices(length // radix) if radix else None
    return rest and [radix, *rest]


def _roots(powers: Array, order: Dim, dtype: str) -> Complex:
    """`exp(-2πi * powers / order)`. The powers are reduced as integers, which loses no digit."""
    period = scalar(scalars.maximum(order, 1))
    angles = (powers % period).astype(FLOAT64) * (-2 * math.pi) / period.astype(FLOAT64)
    return Complex(R.cos(angles).astype(dtype), R.sin(angles).astype(dtype))


def _cooley_tukey(z: Complex, radices: Sequence[Dim]) -> Complex:
    """The transform of a length that is the product of `radices`."""
    (*lead, length), dtype = z.real.shape, z.real.dtype
    radix, rest = radices[0], arith.product(radices[1:])
    rows = iota(radix)[:, None]
    matrix = _roots(rows * iota(radix), radix, dtype)
    if len(radices) == 1:
        return z.times(matrix, R.matmul)
    mixed = z.map(lambda x: x.reshape(*lead, radix, rest)).times(matrix, lambda x, m: m @ x)
    inner = _cooley_tukey(mixed.times(_roots(rows * iota(rest), length, dtype)), radices[1:])
    return inner.map(lambda x: x.moveaxis(-1, -2).reshape(*lead, length))


def _bluestein(z: Complex, length: Dim) -> Complex:
    """Any length, as a convolution with a chirp, which transforms of a convenient length do."""
    radices: Sequence[Dim] | None = None
    if isinstance(length, int):
        radices = _radices(1 << (2 * length).bit_length())
    if radices is None:
        root = R.floor(as_scalar(2 * length, FLOAT64) ** (1 / _SYMBOLIC_STAGES)) + 1
        radices = [current().size(integer(root.astype(INT64), is_size=True))] * _SYMBOLIC_STAGES
    total, dtype = arith.product(radices), z.real.dtype
    places = iota(total)
    distances = R.minimum(places, scalar(total) - places)
    chirp = _roots(R.square(iota(length)), 2 * length, dtype)
    kernel = _cooley_tukey(_roots(-R.square(distances), 2 * length, dtype), radices)
    spectrum = _cooley_tukey(z.times(chirp).map(lambda x: _fitted(x, total)), radices)
    convolved = _cooley_tukey(spectrum.times(kernel).conjugate(), radices).conjugate()
    return convolved.map(lambda x: _fitted(x, length) / as_scalar(total, dtype)).times(chirp)
