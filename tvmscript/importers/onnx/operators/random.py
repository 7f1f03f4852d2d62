"""The operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers import random
from tvmscript.importers.arrays import Array
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import converts
from tvmscript.ir.dtype import DataType
from tvmscript.ops.rules import require_positive, require_rank, require_sizes


def _dtype_like(x: Array, code: int | None) -> DataType:
    return x.dtype if code is None else dtype_of(code)


@converts("RandomNormal")
def _normal(
    *, shape: Sequence[int], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Array:
    require_sizes(tuple(shape))
    return random.normal(shape, dtype_of(dtype), mean, scale, seed)


@converts("RandomNormalLike")
def _normal_like(
    x: Array, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Array:
    return random.normal(x.shape, _dtype_like(x, dtype), mean, scale, seed)


@converts("RandomUniform")
def _uniform(
    *, shape: Sequence[int], dtype: int, low: float, high: float, seed: float | None = None
) -> Array:
    require_sizes(tuple(shape))
    return random.uniform(shape, dtype_of(dtype), low, high, seed)


@converts("RandomUniformLike")
def _uniform_like(
    x: Array, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Array:
    return random.uniform(x.shape, _dtype_like(x, dtype), low, high, seed)


@converts("Bernoulli")
def _bernoulli(x: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    return random.bernoulli(x, seed).astype(_dtype_like(x, dtype))


@converts("Multinomial")
def _multinomial(x: Array, *, dtype: int, sample_size: int, seed: float | None = None) -> Array:
    require_rank(x.type, 2, "input")
    require_positive(sample_size, "sample_size")
    return random.multinomial(x, sample_size, seed).astype(dtype_of(dtype))
