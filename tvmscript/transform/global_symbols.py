"""The names that functions are exported under."""

from __future__ import annotations

from tvmscript.builder.symbols import named_by_symbols
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function
from tvmscript.ir.tir import PrimFunc
from tvmscript.transform.passes import Pass, named_pass


def AttachGlobalSymbol() -> Pass:
    """Export each function under its name. A PrimFunc's name first gets the module's
    "system_lib_prefix"."""

    def transform(mod: IRModule) -> IRModule:
        prefix = mod.attrs.get("system_lib_prefix", "")
        for name, function in list(mod.definitions.items()):
            if isinstance(function, Function | PrimFunc):
                symbol = name if isinstance(function, Function) else prefix + name
                mod[name] = function.with_attr("global_symbol", symbol)
        return named_by_symbols(mod)

    return named_pass("AttachGlobalSymbol", transform)


def NormalizeGlobalVar() -> Pass:
    """Name each public function by its "global_symbol". A private one gives way with a number."""
    return named_pass("NormalizeGlobalVar", named_by_symbols)
