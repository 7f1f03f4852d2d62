"""LSTM, GRU and RNN, a whole operator for each layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.recurrence import recurrence
from tvmscript.importers.torch.table import Call, Value, converts


def _layers(
    kind: str,
    attrs: Mapping[str, object],
    x: Array,
    first: Array | Sequence[Array],
    weights: Sequence[Array],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
    *,
    call: Call,
) -> Value:
    """`weights` has those of each layer's first direction, and then those of its second."""
    count, each = 1 + is_bidirectional, 2 + 2 * has_biases
    has_projections = len(weights) > layers * count * each
    if has_projections or (training and dropout and layers > 1):
        return call.decomposed()
    states, last = [first] if isinstance(first, Array) else first, []
    direction = "bidirectional" if is_bidirectional else "forward"
    x = x.transpose(1, 0, 2) if is_batch_first else x
    for layer in range(layers):
        own = weights[layer * count * each : (layer + 1) * count * each]
        stacked = (R.stack(own[at::each], 0) for at in range(each))
        operands = dict(zip(_WEIGHTS, stacked)) | {
            name: state[layer * count : (layer + 1) * count]
            for name, state in zip(("hidden", "cell"), states)
        }
        x, *ends = recurrence(kind, x, **operands, direction=direction, attrs=attrs)
        x = x.reshape(*x.shape[:2], count * x.shape[3])
        last.append(ends)
    x = x.transpose(1, 0, 2) if is_batch_first else x
    return [x, *(shapes.concat(ends, 0) for ends in zip(*last))]


_WEIGHTS = ("input_weight", "hidden_weight", "input_bias", "hidden_bias")

converts("lstm.input")(partial(_layers, "lstm", {}))
converts("gru.input")(partial(_layers, "gru", {}))
converts("rnn_tanh.input")(partial(_layers, "rnn", {}))
converts("rnn_relu.input")(partial(_layers, "rnn", {"activations": "relu"}))
