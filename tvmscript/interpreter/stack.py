"""Function values, and the stack that their calls run on, which is not Python's."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from types import GeneratorType
from typing import Any, TypeAlias

import numpy as np

from tvmscript.interpreter.values import exported, imported
from tvmscript.ir.relax import Constant
from tvmscript.runtime.copies import ArgumentCopies, Parameter
from tvmscript.runtime.resources import RecursionGuard

MOST_NESTED_CALLS = 100_000  # Deeper recursion is taken to be endless, as in compiled code.
# A call in progress. To make another call it yields that one's steps, and is sent the result.
Steps: TypeAlias = Generator[object, object, object]


class Closure:
    """A function as a value. `start` takes a list of arguments, which it may empty, and gives the
    result or the steps to it. Called from outside, it takes and returns what callers see, and
    `parameters` tells what it does with them."""

    def __init__(
        self,
        start: Callable[[list[object]], object],
        parameters: Callable[[], Sequence[Parameter]] = tuple,
    ) -> None:
        self.start, self._parameters = start, parameters

    def __call__(self, *args: object) -> Any:
        copies = ArgumentCopies(_needs_copy)
        given = copies.arguments(map(_normalized, args), self._parameters())
        result = run_to_end(self.start([imported(arg) for arg in given]))
        copies.copy_out()
        return exported(result)


def _normalized(value: object) -> object:
    if type(value) is tuple or type(value) is list:
        return tuple(map(_normalized, value))
    return value.value if isinstance(value, Constant) else value


def _needs_copy(array: np.ndarray, param: Parameter) -> bool:
    """The interpreter takes a read-only array for a constant, and would hide a write to it."""
    if not array.dtype.isnative or (param.is_viewed and not array.flags.c_contiguous):
        return True
    return not (array.flags.writeable or param.use == "reads")


def packed_copies() -> ArgumentCopies:
    """For a callee that needs packed arrays. Constants, which are read-only, are left alone."""
    return ArgumentCopies(lambda array, _: array.flags.writeable and not array.flags.carray, "C")


def start_call(function: object, args: Iterable[object]) -> object:
    """The result of calling a function value with the interpreter's values, or the steps to it."""
    if isinstance(function, Closure):
        return function.start(list(args))
    if not callable(function):
        raise TypeError(f"what is called must be a function, not a {type(function).__name__}")
    copies = packed_copies()  # Other code gets packed tensors, as it does from compiled code.
    result = function(*map(exported, copies.arguments(args)))
    copies.copy_out()
    return imported(result)


def run_to_end(value: object) -> object:
    """The result of a call that `start_call` began."""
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
