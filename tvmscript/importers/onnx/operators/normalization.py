"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from tvmscript.importers import normalization
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import Node, converts
from tvmscript.ir.dtype import FLOAT64
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import axes_of, axis_of, require_positive, require_rank


def _stashed(x: Array, stash_type: int) -> Array:
    """Relax's operators already compute in float32 or wider."""
    return x.astype(FLOAT64) if stash_type == onnx.TensorProto.DOUBLE else x


@converts("BatchNormalization")
def _batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
    node: Node,
) -> tuple[Array, ...]:
    if not spatial:
        raise IRError("unsupported", "statistics for each position (spatial=0) are not supported")
    # Before opset 14, a node trains if it has the outputs for that.
    training = bool(training_mode) or (node.opset < 14 and node.wants(1))
    data = x[:, None] if x.ndim == 1 else x
    result, *running = normalization.batch_norm(
        data, scale, bias, mean, variance, epsilon, training, 1 - momentum if training else 0.1
    )
    return result.reshape(*x.shape), *running


@converts("InstanceNormalization")
def _instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    return normalization.instance_norm(x, scale, bias, epsilon)


@converts("GroupNormalization")
def _group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    node: Node,
) -> Array:
    require_positive(num_groups, "num_groups")
    channels = x.shape[axis_of(1, x.ndim)]

    def for_channels(values: Array) -> Array:
        """Before opset 21 there is a value for each group."""
        require_rank(values.type, 1, "a parameter")
        if node.opset >= 21 or values.has_shape([channels]):
            return values
        return values[:, None].broadcast_to([num_groups, channels // num_groups]).reshape(channels)

    data, affine = _stashed(x, stash_type), (for_channels(scale), for_channels(bias))
    return normalization.group_norm(data, num_groups, *affine, epsilon).astype(x.dtype)


@converts("LayerNormalization")
def _layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> Array | tuple[Array, ...]:
    data = _stashed(x, stash_type)
    result = normalization.layer_norm(data, axis, scale, bias, epsilon).astype(x.dtype)
    if node.outputs == 1:
        return result
    found = normalization.statistics(data, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    dtypes: dict[int, str] = {
        onnx.TensorProto.BFLOAT16: "bfloat16",
        onnx.TensorProto.DOUBLE: "float64",
    }
    return result, *(each.astype(dtypes.get(stash_type, "float32")) for each in found)


@converts("RMSNormalization")
def _rms_normalization(
    x: Array, scale: Array, *, axis: int, epsilon: float, stash_type: int
) -> Array:
    data = _stashed(x, stash_type)
    data = data if data.dtype.bits >= scale.dtype.bits else data.astype(scale.dtype)
    return normalization.rms_norm(data, axis, scale, epsilon).astype(scale.dtype)


@converts("MeanVarianceNormalization")
def _mean_variance_normalization(x: Array, *, axes: Sequence[int], epsilon: float = 1e-9) -> Array:
    wide, over = widened(x), axes_of(axes, x.ndim) or list(range(x.ndim))
    return ((wide - R.mean(wide, over, True)) / (R.std(wide, over, True) + epsilon)).astype(x.dtype)


@converts("LpNormalization")
def _lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    if p not in (1, 2):
        raise IRError("bad-attribute", f"p must be 1 or 2, not {p}")
    wide, axis = widened(x), axis_of(axis, x.ndim)
    norm = R.sum(R.abs(wide), axis, True) if p == 1 else R.sqrt(R.sum(R.square(wide), axis, True))
    return R.where(R.equal(norm, 0), 0, wide / norm).astype(x.dtype)


@converts("LRN")
def _lrn(x: Array, *, alpha: float, beta: float, bias: float, size: int) -> Array:
    return normalization.local_response_norm(x, (size - 1) // 2, size // 2, alpha, beta, bias)
