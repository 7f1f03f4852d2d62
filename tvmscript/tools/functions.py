"""Choosing among the functions of a definition."""

from __future__ import annotations

from typing import Any

from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import ExternFunc, Function


def as_module(definition: Any) -> IRModule:
    return definition if isinstance(definition, IRModule) else IRModule.from_expr(definition)


def entry_name(module: IRModule, name: str | None = None) -> str:
    """`name` if the module defines it. Without one, `main`, or the only likely function."""
    defined = [each for each, f in module.definitions.items() if not isinstance(f, ExternFunc)]
    listing = f"it has {', '.join(defined) or 'none'}"
    if name is not None:
        if name not in defined:
            hint = did_you_mean(name, defined) or listing
            raise IRError("unknown-function", f"the module has no function {name}", hint)
        return name
    public = [each for each in defined if "global_symbol" in module[each].attrs]
    in_relax = [each for each in public if isinstance(module[each], Function)]
    for candidates in ([each for each in defined if each == "main"], in_relax, public, defined):
        if len(candidates) == 1:
            return candidates[0]
    raise IRError("ambiguous-name", "choose a function with --function", listing)
