"""Dropping what nothing uses."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.analysis.calls import reachable
from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import ExternFunc, Function
from tvmscript.transform.linking import called_by_name
from tvmscript.transform.passes import Pass, named_pass


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Drop unused bindings, and the private functions that `entry_functions` and the public ones
    do not reach."""
    entries = list(entry_functions or ())

    def transform(mod: IRModule) -> IRModule:
        public = []
        for name, function in list(mod.definitions.items()):
            if isinstance(function, Function):
                mod[name] = remove_all_unused(function)
            if "global_symbol" in function.attrs or isinstance(function, ExternFunc):
                public.append(name)
        for name in mod.definitions.keys() - reachable(
            mod, [*entries, *public, *called_by_name(mod).values()]
        ):
            del mod[name]
        return mod

    return named_pass("DeadCodeElimination", transform, opt_level=1)
