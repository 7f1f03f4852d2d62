"""The activations that the gates of a recurrent layer may have."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tvmscript import te
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ops.rules import require_choice


class GateFunction(NamedTuple):
    """Both functions take an element and then the `parameters`, of which these are the defaults."""

    reference: Callable[..., np.ndarray]
    formula: Callable[..., Expr]
    parameters: tuple[float, ...] = ()


GATE_FUNCTIONS = {
    "sigmoid": GateFunction(lambda x: 1 / (1 + np.exp(-x)), lambda x: 1 / (1 + te.exp(-x))),
    "tanh": GateFunction(lambda x: np.tanh(x), lambda x: te.tanh(x)),
    "relu": GateFunction(lambda x: np.maximum(x, 0), lambda x: te.select(x < 0, 0, x)),
    "softsign": GateFunction(lambda x: x / (1 + np.abs(x)), lambda x: x / (1 + te.abs(x))),
    "softplus": GateFunction(
        lambda x: np.logaddexp(x, 0), lambda x: te.maximum(x, 0) + te.log1p(te.exp(-te.abs(x)))
    ),
    "affine": GateFunction(lambda x, a, b: a * x + b, lambda x, a, b: a * x + b, (1.0, 0.0)),
    "scaled_tanh": GateFunction(
        lambda x, a, b: a * np.tanh(b * x), lambda x, a, b: a * te.tanh(b * x), (1.0, 1.0)
    ),
    "hard_sigmoid": GateFunction(
        lambda x, a, b: np.clip(a * x + b, 0, 1),
        lambda x, a, b: te.minimum(te.maximum(a * x + b, 0), 1),
        (0.2, 0.5),
    ),
    "leaky_relu": GateFunction(
        lambda x, a: np.where(x < 0, a * x, x), lambda x, a: te.select(x < 0, a * x, x), (0.01,)
    ),
    "thresholded_relu": GateFunction(
        lambda x, a: np.where(x < a, 0, x), lambda x, a: te.select(x < a, 0, x), (1.0,)
    ),
    "elu": GateFunction(
        lambda x, a: np.where(x < 0, a * np.expm1(x), x),
        lambda x, a: te.select(x < 0, a * (te.exp(x) - 1), x),
        (1.0,),
    ),
}


class Activation(NamedTuple):
    """A gate function with its parameters. What it is given is first clipped to ±`clip`."""

    function: GateFunction
    parameters: tuple[float, ...]
    clip: float | None

    def of_array(self, x: np.ndarray) -> np.ndarray:
        clipped = x if self.clip is None else np.clip(x, -self.clip, self.clip)
        return self.function.reference(clipped, *self.parameters)

    def of_element(self, x: Expr) -> Expr:
        clipped = x if self.clip is None else te.minimum(te.maximum(x, -self.clip), self.clip)
        return self.function.formula(clipped, *self.parameters)


def activations_of(
    names: str, parameters: tuple[float, ...], clip: float | None, count: int
) -> list[Activation]:
    """`names` are separated by spaces, and take their `parameters` in turn."""
    found, rest = [], parameters
    for name in names.split():
        require_choice(name, GATE_FUNCTIONS, "activations")
        taken = len(GATE_FUNCTIONS[name].parameters)
        found.append(Activation(GATE_FUNCTIONS[name], rest[:taken], clip))
        rest = rest[taken:]
    if len(found) != count:
        message = f"activations must name {count} functions, not {len(found)}"
        raise IRError("bad-attribute", message, argument="activations")
    if (needed := sum(len(each.function.parameters) for each in found)) != len(parameters):
        message = f"{names} take {needed} parameters, not {len(parameters)}"
        raise IRError("bad-attribute", message, argument="parameters")
    if clip is not None and not clip >= 0:
        raise IRError("bad-attribute", f"clip cannot be {clip}", argument="clip")
    return found
