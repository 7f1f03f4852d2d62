"""Norms. The forms that also give their statistics stay whole unless those are used."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tvmscript.importers import normalization
from tvmscript.importers.arrays import Array
from tvmscript.importers.torch.table import Call, Value, converts
from tvmscript.ir.types import Dim

Optional = Array | None


@converts("batch_norm")
def _batch_norm(
    x: Array,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    training: bool,
    momentum: float,
    epsilon: float,
    _: bool = False,
) -> Array:
    return normalization.batch_norm(x, weight, bias, mean, variance, epsilon, training)[0]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm_for_inference(
    x: Array,
    weight: Optional,
    bias: Optional,
    mean: Array,
    variance: Array,
    momentum: float,
    epsilon: float,
    *,
    call: Call,
) -> Value:
    if call.wants(1) or call.wants(2):
        return call.decomposed()
    return [_batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon)]


@converts("native_batch_norm")
def _batch_norm_with_statistics(x: Array, *args: Value, call: Call) -> Value:
    if call.wants(1) or call.wants(2):
        return call.decomposed()
    return [_batch_norm(x, *args)]  # type: ignore[arg-type]


@converts("instance_norm")
def _instance_norm(
    x: Array,
    weight: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    uses_input: bool,
    momentum: float,
    epsilon: float,
    _: bool,
) -> Array:
    if uses_input:
        return normalization.instance_norm(x, weight, bias, epsilon)
    return _batch_norm(x, weight, bias, mean, variance, False, momentum, epsilon)


@converts("layer_norm")
def _layer_norm(
    x: Array, shape: Sequence[Dim], weight: Optional, bias: Optional, epsilon: float, _: bool = True
) -> Array:
    return normalization.layer_norm(x, x.ndim - len(shape), weight, bias, epsilon)


@converts("native_layer_norm")
def _layer_norm_with_statistics(
    x: Array, shape: Sequence[Dim], weight: Optional, bias: Optional, epsilon: float, *, call: Call
) -> Value:
    if call.wants(1) or call.wants(2):
        return call.decomposed()
    return [_layer_norm(x, shape, weight, bias, epsilon)]


@converts("group_norm")
def _group_norm(
    x: Array, groups: int, weight: Optional, bias: Optional, epsilon: float, _: bool = True
) -> Array:
    return normalization.group_norm(x, groups, weight, bias, epsilon)


@converts("native_group_norm")
def _group_norm_with_statistics(
    x: Array,
    weight: Optional,
    bias: Optional,
    batch: Dim,
    channels: Dim,
    area: Dim,
    groups: int,
    epsilon: float,
    *,
    call: Call,
) -> Value:
    if call.wants(1) or call.wants(2):
        return call.decomposed()
    return [_group_norm(x, groups, weight, bias, epsilon)]


@converts("rms_norm")
def _rms_norm(x: Array, shape: Sequence[Dim], weight: Optional, epsilon: float | None) -> Array:
    least = float(np.finfo("float64" if x.dtype == "float64" else "float32").eps)
    return normalization.rms_norm(
        x, x.ndim - len(shape), weight, least if epsilon is None else epsilon
    )
