"""Random tensors from a counter-based generator, so that a model stays a pure function.

An element is SplitMix64's output for its position, in a stream that the seed and the rounds of the
loops around it choose. That takes only integer operators, which agree on every target.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from weakref import WeakKeyDictionary

import numpy as np

from tvmscript import arith
from tvmscript.importers.arrays import Array, Operand, R, as_array, constant
from tvmscript.importers.builder import ModelBuilder, current
from tvmscript.importers.functions import widened
from tvmscript.importers.shapes import as_scalar, iota
from tvmscript.ir.dtype import BOOL, FLOAT32, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim

_GAMMA = 0x9E3779B97F4A7C15
_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))

_rounds: ContextVar[tuple[Dim, ...]] = ContextVar("rounds", default=())
_unseeded = WeakKeyDictionary[ModelBuilder, Iterator[int]]()


@contextmanager
def in_round(number: Dim) -> Iterator[None]:
    """Around the body of a loop, which draws other values each time."""
    token = _rounds.set((*_rounds.get(), number))
    try:
        yield
    finally:
        _rounds.reset(token)


def _word(number: int) -> Array:
    return constant(np.uint64(number))


def _mixed(x: Array) -> Array:
    for shift, factor in _STEPS:
        x = R.bitwise_xor(x, x >> _word(shift)) * _word(factor)
    return R.bitwise_xor(x, x >> _word(31))


def bits(dims: Sequence[Dim], seed: float | None) -> Array:
    """64 bits for each element. Without a seed, each call for one model has its own."""
    if seed is None:  # These are the bits of NaNs, which are nobody's seed.
        key = _word((1 << 64) - next(_unseeded.setdefault(current(), count(1))))
    else:
        key = constant(np.float64(seed).view("uint64"))
    key = _mixed(key + _word(_GAMMA))
    for number in _rounds.get():
        key = _mixed(key + (as_scalar(number, "uint64") + _word(1)) * _word(_GAMMA))
    positions = iota(arith.product(dims)).reshape(*dims).astype("uint64")
    return _mixed(positions * _word(_GAMMA) + key)


def _computing_dtype(dtype: DataType) -> DataType:
    if not dtype.is_float:
        raise IRError("bad-dtype", f"these random numbers are floats, not {dtype}")
    return dtype if dtype.bits == 64 else FLOAT32


def _fractions(dims: Sequence[Dim], dtype: DataType, seed: float | None) -> Array:
    """Numbers in [0, 1), with as many bits as `dtype` holds exactly."""
    digits = 53 if dtype.bits == 64 else 24
    return (bits(dims, seed) >> _word(64 - digits)).astype(dtype) * 2.0**-digits


def _scaled(x: Array, scale: float, offset: float) -> Array:
    x = x if scale == 1 else x * scale
    return x if offset == 0 else x + offset


def uniform(
    dims: Sequence[Dim], dtype: DataType, low: float = 0, high: float = 1, seed: float | None = None
) -> Array:
    """Numbers in [low, high)."""
    wide = _computing_dtype(dtype)
    values = _scaled(_fractions(dims, wide, seed), high - low, low).astype(dtype)
    if low >= high or (low, high, dtype) == (0, 1, wide):
        return values
    # Rounding may have reached the end.
    end, start = np.array([high, low], dtype.numpy())
    return R.minimum(values, constant(np.nextafter(end, start)))


def normal(
    dims: Sequence[Dim],
    dtype: DataType,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Array:
    """By Box and Muller's transform of the two halves of each word."""
    wide, words = _computing_dtype(dtype), bits(dims, seed)
    fraction = ((words >> _word(32)).astype(wide) + 0.5) * 2.0**-32
    angle = (words & _word(0xFFFFFFFF)).astype(wide) * (math.tau * 2.0**-32)
    return _scaled(R.sqrt(R.log(fraction) * -2) * R.cos(angle), scale, mean).astype(dtype)


def bernoulli(probabilities: Array, seed: float | None = None) -> Array:
    """True with each of `probabilities`."""
    dtype = _computing_dtype(probabilities.dtype)
    return _fractions(probabilities.shape, dtype, seed) < probabilities.astype(dtype)


def multinomial(logits: Array, samples: int, seed: float | None = None) -> Array:
    """For each row of unnormalised logarithms of probabilities, `samples` classes."""
    logits, rows = widened(logits), logits.shape[0]
    totals = R.cumsum(R.exp(logits - R.max(logits, [1], True)), 1)
    # Each draw is below the last total, so a class without probability is never taken.
    draws = _fractions([rows, samples], logits.dtype, seed) * R.max(totals, [1], True)
    return R.sum((totals[:, None, :] <= draws[:, :, None]).astype(INT64), [2])


def dropout(
    x: Array, ratio: Operand, is_training: Array | None = None, seed: float | None = None
) -> tuple[Array, Array]:
    """`x` with about `ratio` of its elements zeroed and the others scaled up to make up for them,
    and which are kept. Where `is_training` is given and false, all are."""
    dtype = _computing_dtype(x.dtype)
    share = as_array(ratio, dtype).astype(dtype).reshape()
    if is_training is not None:
        share = R.where(is_training.astype(BOOL).reshape(), share, constant(0, dtype))
    is_kept = _fractions(x.shape, dtype, seed) >= share
    scaled = x.astype(dtype) * is_kept.astype(dtype) / (1 - share)
    return scaled.astype(x.dtype), is_kept
