"""Running an `Entry`: as it is, with each kernel timed, or traced a binding at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from tvmscript import backend
from tvmscript.backend.profiling import KernelTime
from tvmscript.backend.targets import TargetLike, resolve_target
from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.relax import Binding
from tvmscript.runtime import progress
from tvmscript.runtime.executable import Timing
from tvmscript.tools.entry_point import Argument, Entry
from tvmscript.tools.functions import Definition
from tvmscript.tools.value_statistics import flattened, statistics, summary
from tvmscript.transform.linking import linked
from tvmscript.transform.true_shapes import with_true_shapes


class RunError(RuntimeError):
    """The program was built, but calling it failed."""


class Run(NamedTuple):
    results: dict[str, object]
    target: str
    compile_seconds: float
    timing: Timing


class Step(NamedTuple):
    """A binding that has just run, or one field of it if its value is a tuple."""

    binding: Binding
    name: str
    summary: str
    has_nan: bool
    has_infinity: bool


def _called(function: Callable[..., object], *args: Argument) -> object:
    try:
        return function(*args)
    except (ArithmeticError, AssertionError, LookupError, RecursionError, RuntimeError) as error:
        raise RunError(f"{type(error).__name__}: {error}") from error


def _results(entry: Entry, result: object, args: Sequence[Argument]) -> dict[str, object]:
    outputs = {param.name: arg for param, arg in zip(entry.params, args) if param in entry.outputs}
    names, fields = entry.function.attrs.get("output_names", ()), [result]
    if len(names) > 1 and isinstance(result, tuple):
        fields = list(result)
    pairs = zip(names, fields) if len(set(names)) == len(fields) else [("result", result)]
    return dict(leaf for pair in pairs for leaf in flattened(*pair)) | outputs


def run(entry: Entry, target: TargetLike = None, repeat: int = 1) -> Run:
    """Compile with the weights bound, and call `repeat` times. The results are the first call's."""
    args = entry.arguments(bound=True)
    start = perf_counter()
    function = backend.compile(entry.alone(), target)[entry.name]
    compile_seconds, seconds = perf_counter() - start, []
    results = None
    progress.note("running")
    for _ in range(repeat):
        start = perf_counter()
        result = _called(function, *args)
        seconds.append(perf_counter() - start)
        if results is None:
            results = _results(entry, result, args)
        args = entry.arguments(bound=True)
    return Run(results or {}, resolve_target(target).kind, compile_seconds, Timing(tuple(seconds)))


def profile(entry: Entry, target: TargetLike = "c", repeat: int = 5) -> list[KernelTime]:
    """Each kernel's best time in `repeat` calls, in the order in which they run."""
    args = entry.arguments(bound=True)
    return backend.profile(entry.alone(), args, entry.name, target or "c", repeat)


def trace(entry: Entry, on_step: Callable[[Step], object]) -> dict[str, object]:
    """Run on the numpy target, with nothing fused or folded, and report every binding."""

    def observe(binding: Binding, value: object) -> None:
        for name, leaf in flattened(binding.var.name, value):
            found = statistics(leaf) if isinstance(leaf, np.ndarray | np.generic) else None
            flaws = (found.nans > 0, found.infinities > 0) if found else (False, False)
            on_step(Step(binding, name, summary(leaf), *flaws))

    args = entry.arguments(bound=False)
    function = Interpreter(with_true_shapes(linked(entry.module)), observe).function(entry.name)
    return _results(entry, _called(function, *args), args)


def compile_library(
    mod: Definition, path: str | os.PathLike[str], target: TargetLike = "c"
) -> tuple[str, ...]:
    """Write a shared library that needs only tvm-ffi to run. Gives the names that it exports."""
    built = backend.compile(mod, target)
    built.export_library(path)
    return built.names
