"""Function values, and the stack that their calls run on, which is not Python's."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from types import GeneratorType
from typing import Any, TypeAlias

import numpy as np

from tvmscript.interpreter.values import exported, imported
from tvmscript.ir.relax import Constant
from tvmscript.runtime.copies import ArgumentCopies, Parameter
from tvmscript.runtime.resources import RecursionGuard

MOST_NESTED_CALLS = 100_000  # Deeper recursion is taken to be endless, as in compiled code.
# Work in progress. It yields other such work, or a finished value, and is sent the result.
Steps: TypeAlias = Generator[Any, Any, Any]


class Closure:
    """A function as a value. `start` takes a list of arguments, which it may empty, and gives the
    result or the steps to it. Called from outside, it takes and returns what callers see, and
    `parameters` tells what it does with them."""

    def __init__(
        self,
        start: Callable[[list[Any]], Any],
        parameters: Callable[[], Sequence[Parameter]] = tuple,
    ) -> None:
        self.start, self._parameters = start, parameters

    def __call__(self, *args: Any) -> Any:
        copies = ArgumentCopies(_needs_copy)
        given = copies.arguments(map(_as_given, args), self._parameters())
        result = run_to_end(self.start([imported(arg) for arg in given]))
        copies.copy_out()
        return exported(result)


def _as_given(value: Any) -> Any:
    if type(value) in (tuple, list):
        return tuple(map(_as_given, value))
    return value.value if isinstance(value, Constant) else value


def _needs_copy(array: np.ndarray, param: Parameter) -> bool:
    """Inside, what is read-only is taken for a constant, and is copied where it is overwritten."""
    if not array.dtype.isnative or (param.is_viewed and not array.flags.c_contiguous):
        return True
    return not (array.flags.writeable or param.use == "reads")


def packed_copies() -> ArgumentCopies:
    """Of packed copies. Constants have nothing to write back."""
    return ArgumentCopies(lambda array, _: array.flags.writeable and not array.flags.carray, "C")


def start_call(function: Any, args: Any) -> Any:
    """The result of calling a function value with the interpreter's values, or the steps to it."""
    if isinstance(function, Closure):
        return function.start(list(args))
    if not callable(function):
        raise TypeError(f"what is called must be a function, not a {type(function).__name__}")
    copies = packed_copies()  # Other code gets packed tensors, as it does from compiled code.
    result = function(*map(exported, copies.arguments(args)))
    copies.copy_out()
    return imported(result)


def run_to_end(value: Any) -> Any:
    """`value`, or if it is steps, what they lead to."""
    calls: list[Steps] = []
    guard = RecursionGuard()
    while True:
        if type(value) is GeneratorType:
            if len(calls) >= MOST_NESTED_CALLS or guard.is_runaway(len(calls)):
                calls.clear()  # Or their tensors would live as long as the traceback.
                raise RecursionError("the program recurses too deeply")
            calls.append(value)
            value = None
        elif not calls:
            return value
        try:
            value = calls[-1].send(value)
        except StopIteration as end:
            calls.pop()
            value = end.value
