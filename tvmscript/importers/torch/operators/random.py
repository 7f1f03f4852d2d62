"""Random tensors. A module is a pure function, so each call of it draws the same ones."""

from __future__ import annotations

from tvmscript.importers import random
from tvmscript.importers.arrays import Array
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, known_shape, tensor
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.types import Dim


@converts("rand.default rand_like.default")
def _uniform(_: Value, *, call: Call) -> Array:
    return random.uniform(known_shape(call), call.dtype)


@converts("uniform")
def _uniform_between(x: Array, low: float, high: float, *, generator: None) -> Array:
    return random.uniform(x.shape, x.dtype, low, high)


@converts("randn.default randn_like.default")
def _normal(_: Value, *, call: Call) -> Array:
    return random.normal(known_shape(call), call.dtype)


@converts("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor normal.float_float")
def _normal_around(mean: Scalar, scale: Scalar, *_: Value, generator: None, call: Call) -> Array:
    return _normal(None, call=call) * tensor(scale, call.dtype) + tensor(mean, call.dtype)


@converts("normal_functional")
def _normal_like(x: Array, mean: float, scale: float, *, generator: None) -> Array:
    return random.normal(x.shape, x.dtype, mean, scale)


@converts("randint.low")
def _integers_between(low: Dim, high: Dim, _: Value, *, call: Call) -> Array:
    draws = random.bits(known_shape(call), None) % tensor(high - low, DataType("uint64"))
    return draws.astype(INT64) + tensor(low, INT64)


@converts("randint.default")
def _integers(high: Dim, shape: Value, *, call: Call) -> Array:
    return _integers_between(0, high, shape, call=call)


@converts("bernoulli")
def _bernoulli(x: Array, chance: Scalar | None = None, *, generator: None) -> Array:
    return random.bernoulli(tensor(x if chance is None else chance, FLOAT32).broadcast_to(x.shape))


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def _dropout(x: Array, ratio: float, training: bool, *, call: Call) -> Value:
    return call.decomposed() if training and ratio else x
