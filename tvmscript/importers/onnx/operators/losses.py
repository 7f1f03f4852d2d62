"""Losses."""

from __future__ import annotations

from tvmscript.importers.arrays import Array, R
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.onnx.table import converts
from tvmscript.ops.rules import axis_of

_NO_CLASS = -(1 << 31)


@converts("NegativeLogLikelihoodLoss")
def _negative_log_likelihood(
    x: Array,
    targets: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_CLASS,
) -> Array:
    classes = x.shape[axis_of(1, x.ndim)]
    targets = checked_shape(targets, (x.shape[0], *x.shape[2:]), "the targets")
    weights = None if weights is None else checked_shape(weights, [classes], "the weights")
    return R.nn.nll_loss(x, targets, weights, reduction, ignore_index)


@converts("SoftmaxCrossEntropyLoss")
def _softmax_cross_entropy(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_CLASS,
) -> tuple[Array, Array]:
    logs = R.nn.log_softmax(scores, axis_of(1, scores.ndim))
    loss = _negative_log_likelihood(
        logs, labels, weights, reduction=reduction, ignore_index=ignore_index
    )
    return loss, logs
