"""`compile`: chooses a target and takes a module there."""

from __future__ import annotations

from typing import Any

from tvmscript.interpreter import InterpretedModule
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.runtime.machine import Executable
from tvmscript.transform.true_shapes import with_true_shapes


def compile(mod: IRModule | BaseFunc, target: Any = None) -> Executable:
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    module = with_true_shapes(module)
    if target != "numpy":
        raise IRError("unknown-target", f"there is no target {target!r}")
    return InterpretedModule(module)
