"""Compiled modules, and the `VirtualMachine` that TVM's programs call them through."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from tvmscript.aliases import lacks
from tvmscript.ir.errors import did_you_mean
from tvmscript.runtime.devices import Device


class Function(Protocol):
    """A function of a compiled module. Only the program says what it takes and returns."""

    def __call__(self, *args: object) -> Any: ...


class Timing(NamedTuple):
    """Seconds for one call, in each repetition."""

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.results)

    @property
    def median(self) -> float:
        return statistics.median(self.results)

    @property
    def std(self) -> float:
        return statistics.pstdev(self.results)

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    def __str__(self) -> str:
        parts = (f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in ("mean", "min", "max"))
        return ", ".join(parts)


@lacks(
    "as_python as_text stats set_instrument NAIVE_ALLOCATOR POOLED_ALLOCATOR",
    "the bytecode machine (use `tvmscript lower` to see the stages)",
)
class Executable:
    """Functions that are ready to run, by name. With only one, it can itself be called."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        self._functions: dict[str, Function] = {}

    def load(self, name: str) -> Function:
        raise NotImplementedError

    def export_library(
        self,
        path: str | os.PathLike[str],
        *,
        addons: Sequence[str | os.PathLike[str]] = (),
        options: Sequence[str] = (),
    ) -> None:
        """Write a shared library, weights included, that runs wherever tvm-ffi is installed."""
        raise ValueError('only a module compiled for a native target such as "c" can be exported')

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            if name not in self.names:
                hint = did_you_mean(name, self.names) or f"it has {', '.join(self.names)}"
                raise KeyError(f"the module has no function {name!r}: {hint}")
            self._functions[name] = self.load(name)
        return self._functions[name]

    get_function = __getitem__

    @property
    def entry_name(self) -> str:
        return self.names[0] if len(self.names) == 1 else "main"

    def __call__(self, *args: object) -> Any:
        return self[self.entry_name](*args)

    def jit(self) -> Executable:
        """Itself: it is compiled already."""
        return self

    mod = property(jit)

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: int = 0,
        **_: object,
    ) -> Callable[..., Timing]:
        """A function that times `number` calls, `repeat` times, after one to warm up.

        TVM's options for cooling down and for flushing caches are accepted, and do nothing.
        """
        function = self[func_name]

        def once(args: tuple[object, ...]) -> float:
            calls, start = 0, time.perf_counter()
            while not calls or (time.perf_counter() - start) * 1e3 < min_repeat_ms:
                for _ in range(number):
                    function(*args)
                dev.sync()
                calls += number
            return (time.perf_counter() - start) / calls

        def measure(*args: object) -> Timing:
            function(*args)
            return Timing(tuple(once(args) for _ in range(repeat)))

        return measure


class VirtualMachine(Executable):
    """`vm["main"](*args)` runs a function of a compiled module.

    Tensor arguments may be `Tensor`s, NumPy arrays or anything with DLPack.
    """

    def __init__(
        self,
        rt_mod: Executable,
        device: Device | Sequence[Device] | None = None,
        memory_cfg: str | Mapping[Device, str] | None = None,
    ) -> None:
        if not isinstance(rt_mod, Executable):
            kind = type(rt_mod).__name__
            raise TypeError(f"a VirtualMachine runs what tvmscript.compile returns, not a {kind}")
        super().__init__(rt_mod.names)
        self.executable = rt_mod
        self._arguments: dict[str, tuple[object, ...]] = {}
        self._outputs: dict[str, object] = {}

    def load(self, name: str) -> Function:
        return self.executable[name]

    def save_function(
        self, func_name: str, saved_name: str, *args: object, include_return: bool = True
    ) -> None:
        """Add a function without parameters, which calls another with `args`."""
        call = partial(self[func_name], *args)

        def without_result(*more: object) -> None:
            call(*more)

        self._functions[saved_name] = call if include_return else without_result

    def invoke_closure(self, closure: Function, *args: object) -> Any:
        return closure(*args)

    def set_input(self, func_name: str, *args: object) -> None:
        self._arguments[func_name] = args

    def invoke_stateful(self, func_name: str) -> None:
        if func_name not in self._arguments:
            raise ValueError(f"set_input has not been called for {func_name}")
        self._outputs[func_name] = self[func_name](*self._arguments[func_name])

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise ValueError(f"invoke_stateful has not been called for {func_name}")
        return self._outputs[func_name]
