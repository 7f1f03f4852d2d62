"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.recurrence import recurrence
from tvmscript.ir.errors import IRError
from tvmscript.ops.nn.gate_functions import GATE_FUNCTIONS
from tvmscript.ops.nn.recurrent import DIRECTIONS
from tvmscript.ops.rules import require_choice, require_rank

_USUAL = {"rnn": ["Tanh"], "gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"]}
_NAMES = {name.replace("_", ""): name for name in GATE_FUNCTIONS}


def _activations(
    names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]
) -> dict[str, object]:
    """Each function takes the next alpha and the next beta, if it has a use for them."""
    for name in names:
        require_choice(name.lower(), _NAMES, "activations")
    own = [_NAMES[name.lower()] for name in names]
    pairs = (pair for name in own for pair in zip((alphas, betas), GATE_FUNCTIONS[name].parameters))
    return {"activations": " ".join(own), "parameters": [next(*pair) for pair in pairs]}


def recurrent(
    kind: str,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> tuple[Array, ...]:
    require_choice(direction, DIRECTIONS, "direction")
    require_rank(r.type, 3, "R")
    if hidden_size is not None:
        arith.require(r.shape[2] == hidden_size, "hidden_size is not that of R, {}", r.shape[2])
    count, each = DIRECTIONS[direction], len(_USUAL[kind])
    names = activations or _USUAL[kind] * count
    if len(names) not in (each * count, each * 2):  # The default of RNN always has two.
        raise IRError("bad-model", f"it needs {each * count} activations, not {len(names)}")
    given = iter(activation_alpha), iter(activation_beta)
    functions = [_activations(names[at * each :][:each], *given) for at in range(count)]
    own = {
        "gru": {"gates": "zrn", "linear_before_reset": bool(linear_before_reset)},
        "lstm": {"gates": "iofg", "input_forget": bool(input_forget)},
    }.get(kind, {})
    if layout:
        x, hidden, cell = x.transpose(1, 0, 2), _swapped(hidden), _swapped(cell)
    biases: Sequence[Array | None] = [None, None] if bias is None else R.split.each(bias, 2, 1)

    def run(part: slice, way: str, attrs: dict[str, object]) -> list[Array]:
        def of(array: Array | None) -> Array | None:
            return None if array is None else array[part]

        operands = (of(biases[0]), of(biases[1]), of(hidden), of(cell), lengths, of(peepholes))
        return recurrence(kind, x, w[part], r[part], *operands, way, {"clip": clip, **own, **attrs})

    if functions[0] == functions[-1]:
        y, *states = run(slice(None), direction, functions[0])
    else:
        halves = map(run, (slice(0, 1), slice(1, 2)), ("forward", "reverse"), functions)
        y, *states = map(shapes.concat, zip(*halves), (2, 0, 0))
    if lengths is not None and (hidden is not None or cell is not None):
        # ONNX does not say what state an empty sequence ends in. Its runtime gives zeros.
        states = [R.where(lengths[:, None] > 0, state, 0) for state in states]
    if layout:
        return y.transpose(1, 0, 2, 3), *(state.transpose(1, 0, 2) for state in states)
    return y.transpose(0, 2, 1, 3), *states


for _kind in _USUAL:
    converts(_kind.upper())(partial(recurrent, _kind))


def _swapped(state: Array | None) -> Array | None:
    return None if state is None else state.transpose(1, 0, 2)
