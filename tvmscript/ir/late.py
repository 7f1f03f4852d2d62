"""Names that a layer needs before they can be imported, each fetched on first use.

The conveniences on nodes (`script()`, `a + b`) live in higher layers. NumPy is here because
parsing and printing do without it, and importing it would double the start-up time.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

_HOMES = {
    "literal": "tvmscript.ir.scalars",
    "cast": "tvmscript.ir.scalars",
    "apply_operator": "tvmscript.ir.overloading",
    "structural_equal": "tvmscript.ir.equality",
    "structural_hash": "tvmscript.ir.hashing",
    "reduced": "tvmscript.ir.pickling",
    "is_base_of": "tvmscript.analysis.types",
    "bind_params": "tvmscript.transform.bind_params",
    "bind_symbolic_vars": "tvmscript.transform.bind_symbols",
    "specialize": "tvmscript.tir.specialization",
    "operator_named": "tvmscript.tir.intrinsics",
    "load": "tvmscript.tir.access",
    "typed": "tvmscript.ops.sugar",
    "index_map": "tvmscript.tir.lambdas",
    "tensor_operator": "tvmscript.ops.sugar",
    "find_operator": "tvmscript.ops.registry",
    "load_onnx": "tvmscript.importers.onnx",
    "external_files": "tvmscript.importers.onnx",
    "script": "tvmscript.printer",
    "fragment": "tvmscript.printer",
    "show": "tvmscript.printer.highlight",
    "html": "tvmscript.printer.highlight",
    "underlined": "tvmscript.printer.underline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


class _LateModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _LateModule("numpy")

__all__ = ["np"]
