"""Recurrent layers, which TVM has no operators for.

Each is only the steps. What does not depend on the state, the product of the inputs with their
weights and the biases, is an ordinary matmul over all steps, and comes in as `data`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmscript import te
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, TupleType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.types import Dims, TensorType
from tvmscript.ops.declaration import operator
from tvmscript.ops.nn.gate_functions import Activation, activations_of
from tvmscript.ops.nn.recurrent_steps import Layer, Place, Steps
from tvmscript.ops.parameters import Floats
from tvmscript.ops.rules import (
    common_dtype,
    require_choice,
    require_dims,
    require_float,
    require_integer,
    require_rank,
    tensor_of,
)
from tvmscript.ops.samples import SampleTensor, case, f16, f32, f64, i32, i64
from tvmscript.tir.builder import Builder

DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


def _shapes(data: Dims, hidden: Dims, direction: str, gates: int) -> dict[str, Dims]:
    """That each operand must have."""
    (steps, rows, _, _), units, count = data, hidden[2], DIRECTIONS[direction]
    return {
        "data": (steps, rows, count, gates * units),
        "weight": (count, gates * units, units),
        "hidden": (count, rows, units),
        "cell": (count, rows, units),
        "bias": (count, units),
        "peepholes": (count, 3 * units),
        "lengths": (rows,),
    }


def _result(direction: str, gates: int, **operands: TensorType | None) -> TupleType:
    require_choice(direction, DIRECTIONS, "direction")
    given = {name: each for name, each in operands.items() if each is not None}
    dtype = common_dtype(*(each for name, each in given.items() if name != "lengths"))
    ranks = _shapes((0,) * 4, (0,) * 3, direction, gates)
    for name, each in given.items():
        (require_integer if name == "lengths" else require_float)(each, name)
        require_rank(each, len(ranks[name]), name)
    data, hidden, outputs = given["data"].dims, given["hidden"].dims, None
    if data is not None and hidden is not None:
        wanted, outputs = _shapes(data, hidden, direction, gates), (*data[:3], hidden[2])
        for name, each in given.items():
            if each.dims is not None:
                require_dims(each.dims, wanted[name], name)
    states = [tensor_of(hidden, dtype, 3)] * (1 + ("cell" in given))
    return TupleType((tensor_of(outputs, dtype, 4), *states))


def _places(gates: str, usual: str) -> list[int]:
    """Where each of the `usual` gates is."""
    if sorted(gates) != sorted(usual):
        message = f"gates must be the letters {usual} in some order, not {gates!r}"
        raise IRError("bad-attribute", message, argument="gates")
    return [gates.index(letter) for letter in usual]


def _run(
    step: Callable[..., Sequence[np.ndarray]],
    data: np.ndarray,
    initial: Sequence[np.ndarray],
    lengths: np.ndarray | None,
    direction: str,
) -> tuple[np.ndarray, ...]:
    """`step` takes the direction's number, its data and its states, and gives the new states."""
    states = [each.copy() for each in initial]
    outputs = np.zeros((*data.shape[:3], states[0].shape[2]), data.dtype)
    for own in range(DIRECTIONS[direction]):
        for time in range(len(data))[:: -1 if own or direction == "reverse" else 1]:
            active = slice(None) if lengths is None else time < lengths
            new = step(own, data[time, active, own], *(each[own, active] for each in states))
            outputs[time, active, own] = new[0]
            for state, value in zip(states, new):
                state[own, active] = value
    return outputs, *states


def _sample(
    make: Callable[..., SampleTensor], gates: int, rows: int | str, count: int, units: int
) -> list[SampleTensor]:
    weight = make(count, gates * units, units, low=-0.2, high=0.2)
    return [make("n", rows, count, gates * units), weight, make(count, rows, units)]


@operator(
    "nn.rnn",
    samples=[
        case(*_sample(f32, 1, 1, 1, 70)),
        case(
            *_sample(f64, 1, "n", 2, 3),
            i32("n", low=0, high=6),
            direction="bidirectional",
            activations="leaky_relu",
            parameters=[0.25],
        ),
    ],
)
def rnn(
    data: TensorType,
    weight: TensorType,
    hidden: TensorType,
    lengths: TensorType | None = None,
    *,
    direction: str = "forward",
    activations: str = "tanh",
    parameters: Floats = (),
    clip: float | None = None,
) -> TupleType:
    """The steps `h = f(data[t] + h @ weight.T)`: every `h`, and the last. TVM lacks it.

    `data` and the first result are (steps, batch, directions, units), `weight` is (directions,
    units, units), and the states are (directions, batch, units). `direction` is "forward",
    "reverse" or "bidirectional". Steps beyond a sequence's `lengths` are skipped, and give zeros.

    `activations` names `f`: sigmoid, tanh, relu, softsign, softplus, leaky_relu, thresholded_relu,
    elu, affine, scaled_tanh or hard_sigmoid. The last three take two `parameters`, and the three
    before them one. The argument of `f` is limited to ±`clip`.
    """
    activations_of(activations, parameters, clip, 1)
    return _result(direction, 1, data=data, weight=weight, hidden=hidden, lengths=lengths)


@rnn.reference
def _(
    data: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    lengths: np.ndarray | None = None,
    *,
    direction: str,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[np.ndarray, ...]:
    (f,) = (each.of_array for each in activations_of(activations, parameters, clip, 1))
    return _run(lambda own, x, h: [f(x + h @ weight[own].T)], data, [hidden], lengths, direction)


@rnn.lowering
def _(
    _: TupleType,
    data: te.Tensor,
    weight: te.Tensor,
    hidden: te.Tensor,
    lengths: te.Tensor | None = None,
    *,
    direction: str,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[te.Tensor, ...]:
    (f,) = (each.of_element for each in activations_of(activations, parameters, clip, 1))
    layer = Layer(data, hidden, direction, 1)
    inputs = [layer.padded(data, 1), layer.packed(weight, [0]), layer.padded(hidden)]

    @te.procedure([*inputs, layer.lengths(lengths)], *layer.results(1))
    def rnn(
        b: Builder, x: Buffer, weights: Buffer, initial: Buffer, ends: Buffer, y: Buffer, h: Buffer
    ) -> None:
        steps = Steps(b, layer, ends, initial, y)
        with steps.each(h) as step:
            steps.multiply(
                step, weights, lambda at, sums: steps.put(at, f(x[at.gate(0)] + sums[0]))
            )

    return layer.cropped(*rnn)


@operator(
    "nn.gru",
    samples=[
        case(*_sample(f32, 3, 6, 1, 20), f32(1, 20), direction="reverse", gates="zrn", clip=1.5),
        case(*_sample(f16, 3, 1, 1, 16), f16(1, 16), activations="softsign softplus"),
        case(
            *_sample(f32, 3, "n", 2, 5),
            f32(2, 5),
            i64("n", low=0, high=6),
            direction="bidirectional",
            linear_before_reset=False,
        ),
    ],
)
def gru(
    data: TensorType,
    weight: TensorType,
    hidden: TensorType,
    bias: TensorType,
    lengths: TensorType | None = None,
    *,
    direction: str = "forward",
    gates: str = "rzn",
    linear_before_reset: bool = True,
    activations: str = "sigmoid tanh",
    parameters: Floats = (),
    clip: float | None = None,
) -> TupleType:
    """The steps of a gated recurrent unit: every hidden state, and the last. TVM lacks it.

    As `rnn`, but `data` and `weight` have the units of three `gates`, in the order of those
    letters. With `f` and `g` as the `activations`, `r` and `z` are `f(data + h @ weight.T)`, and
    `h = (1 - z) * g(data + r * (h @ weight.T + bias)) + z * h`. Without `linear_before_reset`,
    `g` gets `data + (r * h) @ weight.T + bias`. `bias` is (directions, units).
    """
    _places(gates, "rzn")
    activations_of(activations, parameters, clip, 2)
    operands = {"data": data, "weight": weight, "hidden": hidden, "bias": bias}
    return _result(direction, 3, **operands, lengths=lengths)


@gru.reference
def _(
    data: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    bias: np.ndarray,
    lengths: np.ndarray | None = None,
    *,
    direction: str,
    gates: str,
    linear_before_reset: bool,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[np.ndarray, ...]:
    f, g = (each.of_array for each in activations_of(activations, parameters, clip, 2))

    def step(own: int, given: np.ndarray, h: np.ndarray) -> list[np.ndarray]:
        x, w = (dict(zip(gates, np.split(each, 3, 1))) for each in (given, weight[own].T))
        r, z = (f(x[gate] + h @ w[gate]) for gate in "rz")
        if linear_before_reset:
            n = g(x["n"] + r * (h @ w["n"] + bias[own]))
        else:
            n = g(x["n"] + (r * h) @ w["n"] + bias[own])
        return [(1 - z) * n + z * h]

    return _run(step, data, [hidden], lengths, direction)


@gru.lowering
def _(
    _: TupleType,
    data: te.Tensor,
    weight: te.Tensor,
    hidden: te.Tensor,
    bias: te.Tensor,
    lengths: te.Tensor | None = None,
    *,
    direction: str,
    gates: str,
    linear_before_reset: bool,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[te.Tensor, ...]:
    f, g = (each.of_element for each in activations_of(activations, parameters, clip, 2))
    r, z, n = _places(gates, "rzn")
    # If the reset comes first, the last product must wait for it.
    groups = [[r, z, n]] if linear_before_reset else [[r, z], [n]]
    layer = Layer(data, hidden, direction, len(groups[-1]))
    inputs = [layer.padded(data, 3), layer.padded(hidden), layer.padded(bias)]
    inputs += [layer.lengths(lengths), *(layer.packed(weight, group) for group in groups)]

    @te.procedure(inputs, *layer.results(1))
    def gru(
        b: Builder, x: Buffer, initial: Buffer, biases: Buffer, ends: Buffer, *others: Buffer
    ) -> None:
        *weights, y, h = others
        steps = Steps(b, layer, ends, initial, y)

        def gate(at: Place, number: int, total: Expr) -> Expr:
            return b.bind("gate", f(x[at.gate(number)] + total))

        def mix(at: Place, update: Expr, recurrent: Expr) -> None:
            new = g(x[at.gate(n)] + recurrent)
            steps.put(at, (1 - update) * new + update * steps.hidden[at.before])

        def all_gates(at: Place, sums: list[Expr]) -> None:
            linear = sums[2] + biases[at.direction, at.unit]
            mix(at, gate(at, z, sums[1]), gate(at, r, sums[0]) * linear)

        def first_gates(at: Place, sums: list[Expr]) -> None:
            b.store(reset[at.state], gate(at, r, sums[0]) * steps.hidden[at.before])
            b.store(updates[at.state], gate(at, z, sums[1]))

        def last_gate(at: Place, sums: list[Expr]) -> None:
            mix(at, updates[at.state], sums[0] + biases[at.direction, at.unit])

        if linear_before_reset:
            with steps.each(h) as step:
                steps.multiply(step, weights[0], all_gates)
            return
        reset, updates = (b.allocate(name, layer.state, layer.dtype, "global") for name in "rz")
        with steps.each(h) as step:
            steps.multiply(step, weights[0], first_gates)
            steps.multiply(step, weights[1], last_gate, reset)

    return layer.cropped(*gru)


@operator(
    "nn.lstm",
    samples=[
        case(*_sample(f32, 4, 1, 2, 32), f32(2, 1, 32), direction="bidirectional"),
        case(
            *_sample(f32, 4, "n", 1, 19),
            f32(1, "n", 19),
            i32("n", low=0, high=6),
            f32(1, 57, low=-0.5, high=0.5),
            gates="iofg",
            activations="hard_sigmoid elu scaled_tanh",
            parameters=[0.2, 0.5, 1.0, 0.9, 0.7],
            clip=1.0,
        ),
        case(*_sample(f32, 4, 2, 1, 3), f32(1, 2, 3), direction="reverse", input_forget=True),
    ],
)
def lstm(
    data: TensorType,
    weight: TensorType,
    hidden: TensorType,
    cell: TensorType,
    lengths: TensorType | None = None,
    peepholes: TensorType | None = None,
    *,
    direction: str = "forward",
    gates: str = "ifgo",
    input_forget: bool = False,
    activations: str = "sigmoid tanh tanh",
    parameters: Floats = (),
    clip: float | None = None,
) -> TupleType:
    """The steps of a long short-term memory: every hidden state, the last, and the last `cell`.
    TVM lacks it.

    As `rnn`, but `data` and `weight` have the units of four `gates`, in the order of those letters.
    Each gate is `data + h @ weight.T` through an activation: `g` the second, and the others the
    first. Then `c = f * c + i * g`, and `h` is `o` times the third activation of `c`, which is not
    clipped. With `input_forget`, `f` is `1 - i`. `peepholes` are (directions, 3 * units): for the
    gates but `g`, in their order, the factors of the old `c` that they add; for `o`, of the new.
    """
    _places(gates, "ifgo")
    activations_of(activations, parameters, clip, 3)
    operands = {"data": data, "weight": weight, "hidden": hidden, "cell": cell}
    return _result(direction, 4, **operands, lengths=lengths, peepholes=peepholes)


def _lstm_activations(names: str, parameters: Floats, clip: float | None) -> list[Activation]:
    *of_gates, of_cell = activations_of(names, parameters, clip, 3)
    return [*of_gates, of_cell._replace(clip=None)]


@lstm.reference
def _(
    data: np.ndarray,
    weight: np.ndarray,
    hidden: np.ndarray,
    cell: np.ndarray,
    lengths: np.ndarray | None = None,
    peepholes: np.ndarray | None = None,
    *,
    direction: str,
    gates: str,
    input_forget: bool,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[np.ndarray, ...]:
    f, g, squash = (each.of_array for each in _lstm_activations(activations, parameters, clip))

    def step(own: int, x: np.ndarray, h: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
        sums = dict(zip(gates, np.split(x + h @ weight[own].T, 4, 1)))

        def gate(name: str, seen: np.ndarray) -> np.ndarray:
            if peepholes is None:
                return f(sums[name])
            factors = dict(zip(gates.replace("g", ""), np.split(peepholes[own], 3)))
            return f(sums[name] + factors[name] * seen)

        i = gate("i", c)
        c = (1 - i if input_forget else gate("f", c)) * c + i * g(sums["g"])
        return [gate("o", c) * squash(c), c]

    return _run(step, data, [hidden, cell], lengths, direction)


@lstm.lowering
def _(
    _: TupleType,
    data: te.Tensor,
    weight: te.Tensor,
    hidden: te.Tensor,
    cell: te.Tensor,
    lengths: te.Tensor | None = None,
    peepholes: te.Tensor | None = None,
    *,
    direction: str,
    gates: str,
    input_forget: bool,
    activations: str,
    parameters: Floats,
    clip: float | None,
) -> tuple[te.Tensor, ...]:
    f, g, squash = (each.of_element for each in _lstm_activations(activations, parameters, clip))
    layer = Layer(data, hidden, direction, 4)
    inputs = [layer.padded(data, 4), layer.packed(weight, range(4)), layer.lengths(lengths)]
    inputs += [layer.padded(hidden), layer.padded(cell)]
    inputs += [] if peepholes is None else [layer.padded(peepholes, 3)]

    @te.procedure(inputs, *layer.results(2))
    def lstm(b: Builder, x: Buffer, weights: Buffer, ends: Buffer, *others: Buffer) -> None:
        initial, first_cell, *factors, y, h, c = others
        steps = Steps(b, layer, ends, initial, y)
        steps.copy(lambda at: (c[at], first_cell[at]))

        def finish(at: Place, sums: list[Expr]) -> None:
            totals = {name: x[at.gate(number)] + sums[number] for number, name in enumerate(gates)}

            def gate(name: str, seen: Expr) -> Expr:
                place = (at.direction, gates.replace("g", "").index(name), at.unit)
                total = totals[name] + factors[0][place] * seen if factors else totals[name]
                return b.bind(name, f(total))

            old = b.bind("old", c[at.state])
            i = gate("i", old)
            kept = 1 - i if input_forget else gate("f", old)
            new = b.bind("new", kept * old + i * g(totals["g"]))
            b.store(c[at.state], te.select(at.is_active, new, old))
            steps.put(at, gate("o", new) * squash(new))

        with steps.each(h) as step:
            steps.multiply(step, weights, finish)

    return layer.cropped(*lstm)
