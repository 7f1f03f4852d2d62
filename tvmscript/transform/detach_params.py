"""Taking out the weights that an importer has left in a module."""

from __future__ import annotations

from tvmscript.ir.data import TensorData
from tvmscript.ir.module import IRModule


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[TensorData]]]:
    """`mod` without its functions' attribute "params", and those tensors by function name."""
    detached, params = mod.clone(), {}
    for name, function in mod.definitions.items():
        if "params" in function.attrs:
            params[name] = list(function.attrs["params"])
            detached[name] = function.without_attr("params")
    return detached, params
