"""Tying a module to the external functions that it was exported with."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable
from typing import Protocol

from tvmscript import runtime
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import ExternFunc
from tvmscript.ir.traversal import outside_variables, rewrite
from tvmscript.transform.passes import Pass, named_pass

_loads = itertools.count()


class Loadable(Protocol):
    @property
    def symbols(self) -> Collection[str]: ...
    def load(self) -> runtime.Module: ...


def AttachExternModules(extern_modules: Iterable[Loadable]) -> Pass:
    """Builds and loads the external modules that `export_tvm` returned, and has the module call
    their functions. Those are registered for this process, under names that nothing else has."""
    names = {}
    for external in extern_modules:
        library, number = external.load(), next(_loads)
        for symbol in external.symbols:
            names[symbol] = f"tvmscript.extern{number}.{symbol}"
            runtime.register_global_func(names[symbol], library[symbol])

    def rule(part: Node) -> Node:
        if type(part) is ExternFunc and part.global_symbol in names:
            return part.replace(global_symbol=names[part.global_symbol])
        return part

    def attach(module: IRModule) -> IRModule:
        return module.replace(definitions=rewrite(module.definitions, rule, outside_variables))

    return named_pass("AttachExternModules", attach)
