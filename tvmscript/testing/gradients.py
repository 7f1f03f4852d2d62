"""Checking gradients by finite differences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

_Arrays: TypeAlias = Mapping[str, np.ndarray] | Sequence[np.ndarray]


def _by_key(arrays: _Arrays) -> dict[str | int, np.ndarray]:
    pairs = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    return {key: np.array(each) for key, each in pairs}


def check_numerical_grads(
    function: Callable[..., ArrayLike],
    input_values: _Arrays,
    grad_values: _Arrays,
    function_value: float | None = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Raise AssertionError unless `grad_values` are the gradients of the scalar `function`.

    Inputs in a dict are passed by name. The distance from the numerical gradient may be `atol`
    times the root of its size, plus `rtol` times its length. Where an element's central difference
    is off, the nearest counts of that, one of higher order, and the slopes on either side.
    """
    inputs = _by_key(input_values)

    def value() -> float:
        named = {key: each for key, each in inputs.items() if isinstance(key, str)}
        return float(np.asarray(function(**named) if named else function(*inputs.values())).item())

    here = value() if function_value is None else function_value

    def slope(array: np.ndarray, index: tuple[int, ...], step: float) -> float:
        kept = array[index]
        array[index] = kept + step
        taken, moved = float(array[index]) - float(kept), value()  # The step is rounded.
        array[index] = kept
        if not taken:
            raise ValueError(f"a delta of {delta} does not change {kept}, which is {array.dtype}")
        return (moved - here) / taken

    def derivative(array: np.ndarray, index: tuple[int, ...], claimed: float) -> float:
        sides = [slope(array, index, step) for step in (delta, -delta)]
        central = sum(sides) / 2
        if abs(central - claimed) <= atol + rtol * abs(central):
            return central
        closer = sum(slope(array, index, step / 2) for step in (delta, -delta)) / 2
        estimates = [central, (4 * closer - central) / 3, *sides]
        return min(estimates, key=lambda each: abs(each - claimed))

    for key, grad in _by_key(grad_values).items():
        array = inputs[key]
        if grad.shape != array.shape:
            raise AssertionError(f"gradient {key!r} has the shape {grad.shape}, not {array.shape}")
        found = [derivative(array, index, float(grad[index])) for index in np.ndindex(array.shape)]
        numerical = np.reshape(found, array.shape)
        distance = np.linalg.norm((numerical - grad).ravel())
        allowed = atol * array.size**0.5 + rtol * np.linalg.norm(numerical.ravel())
        if not distance <= allowed < np.inf:
            message = f"gradient {key!r} is {distance:.3g} from the numerical one:"
            raise AssertionError(f"{message}\n{grad}\nis not\n{numerical}")
