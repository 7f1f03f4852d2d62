"""The "numpy" target: it needs no compiler, and the native targets are tested against it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tvmscript.interpreter import builtins, memory
from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.module import IRModule
from tvmscript.runtime.executable import Executable, Function


class InterpretedModule(Executable):
    def __init__(self, module: IRModule, public: Mapping[str, str]) -> None:
        """`public` has the name in `module` of each function that callers see."""
        super().__init__(sorted(public))
        self._public = public
        self._interpreter = Interpreter(module.clone())

    def load(self, name: str) -> Function:
        return self._interpreter.function(self._public[name])
