"""Function values, and the stack that their calls run on, which is not Python's."""

from __future__ import annotations

from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, TypeAlias

from tvmscript.interpreter.values import exported, imported

MOST_NESTED_CALLS = 100_000  # Deeper recursion is taken to be endless, as in compiled code.
# Work in progress. It yields other such work, or a finished value, and is sent the result.
Steps: TypeAlias = Generator[Any, Any, Any]


class Closure:
    """A function as a value. `start` takes a list of arguments, which it may empty, and gives the
    result or the steps to it. Called from outside, it takes and returns what callers see."""

    def __init__(self, start: Callable[[list[Any]], Any]) -> None:
        self.start = start

    def __call__(self, *args: Any) -> Any:
        return exported(finished(self.start([imported(arg) for arg in args])))


def started(function: Any, args: Any) -> Any:
    """The result of calling a function value with the interpreter's values, or the steps to it."""
    if isinstance(function, Closure):
        return function.start(list(args))
    if not callable(function):
        raise TypeError(f"what is called must be a function, not a {type(function).__name__}")
    return imported(function(*map(exported, args)))


def finished(value: Any) -> Any:
    """`value`, or if it is steps, what they lead to."""
    calls: list[Steps] = []
    while True:
        if type(value) is GeneratorType:
            if len(calls) >= MOST_NESTED_CALLS:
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
