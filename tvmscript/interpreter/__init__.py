"""The "numpy" target: it needs no compiler, and the native targets are tested against it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmscript.interpreter import builtins, memory
from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.module import IRModule
from tvmscript.runtime.machine import Executable


class InterpretedModule(Executable):
    def __init__(self, module: IRModule) -> None:
        super().__init__(sorted(module.definitions))
        self._interpreter = Interpreter(module.clone())

    def load(self, name: str) -> Callable[..., Any]:
        return self._interpreter.function(name)
