"""Recurrent layers: one matmul for the inputs of all steps, and one operator for the steps."""

from __future__ import annotations

from collections.abc import Mapping

from tvmscript.importers.arrays import Array, R, is_equal
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.shapes import as_scalar, full
from tvmscript.ir.dtype import INT64
from tvmscript.ops.nn.recurrent import DIRECTIONS
from tvmscript.ops.rules import require_choice, require_rank

GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}  # In the operators' own order, and PyTorch's.


def recurrence(
    kind: str,
    x: Array,
    input_weight: Array,
    hidden_weight: Array,
    input_bias: Array | None = None,
    hidden_bias: Array | None = None,
    hidden: Array | None = None,
    cell: Array | None = None,
    lengths: Array | None = None,
    peepholes: Array | None = None,
    direction: str = "forward",
    attrs: Mapping[str, object] = {},
) -> list[Array]:
    """The results of the operator `R.nn.<kind>`, which also takes `attrs`: all hidden states as
    (steps, batch, directions, units), then the last states as (directions, batch, units).

    `x` is (steps, batch, features). Weights are (directions, gates * units, inputs), and biases
    (directions, gates * units). What is left out is zero.
    """
    require_choice(direction, DIRECTIONS, "direction")
    for name, each in (("x", x), ("weight", input_weight), ("hidden weight", hidden_weight)):
        require_rank(each.type, 3, name)
    count, units = DIRECTIONS[direction], hidden_weight.shape[2]
    width = current().size(len(GATES[kind]) * units)
    weight = checked_shape(input_weight, (count, width, x.shape[2]))
    biases = [checked_shape(b, (count, width)) for b in (input_bias, hidden_bias) if b is not None]

    def state(given: Array | None) -> Array:
        dims = (count, x.shape[1], units)
        return full(dims, 0, x.dtype) if given is None else checked_shape(given, dims)

    operands = [checked_shape(hidden_weight, (count, width, units)), state(hidden)]
    if kind == "lstm":
        operands.append(state(cell))
    elif kind == "gru" and hidden_bias is None:
        operands.append(full((count, units), 0, x.dtype))
    elif kind == "gru":  # The reset gate scales this part of the bias, so it cannot be added ahead.
        at, parts = str(attrs.get("gates", GATES[kind])).index("n"), R.split.each(biases[-1], 3, 1)
        operands.append(parts[at])
        parts[at] = full((count, units), 0, x.dtype)
        biases[-1] = R.concat(parts, 1)
    if lengths is not None and not _is_all(lengths, x):
        operands.append(checked_shape(lengths, x.shape[1:2]))
    elif peepholes is not None:
        operands.append(full(x.shape[1:2], as_scalar(x.shape[0], INT64)))
    if peepholes is not None:
        operands.append(peepholes)
    data = x @ weight.reshape(count * width, weight.shape[2]).transpose(1, 0)
    if biases:
        data = data + sum(biases[1:], biases[0]).reshape(count * width)
    data = data.reshape(*x.shape[:2], count, width)
    return getattr(R.nn, kind).each(data, *operands, direction=direction, **attrs)


def _is_all(lengths: Array, x: Array) -> bool:
    """Whether each sequence is known to take all steps."""
    numbers = lengths.numbers if lengths.may_fold else None
    return numbers is not None and all(is_equal(int(n), x.shape[0]) for n in numbers.flat)
