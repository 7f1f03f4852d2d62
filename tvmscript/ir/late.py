"""Names that a layer needs before they can be imported, each fetched on first use.

The conveniences on nodes (`script()`, `a + b`) live in higher layers. NumPy is here because
parsing and printing do without it, and importing it would double the start-up time.
"""

# ruff: noqa: F401

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["calculus", "map_queries", "np"]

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
    "PatternMatchingRewriter": "tvmscript.transform.dpl",
    "specialize": "tvmscript.tir.specialization",
    "operator_named": "tvmscript.tir.intrinsics",
    "BufferStore": "tvmscript.ir.tir",
    "load": "tvmscript.tir.access",
    "typed": "tvmscript.ops.sugar",
    "index_map": "tvmscript.tir.lambdas",
    "tensor_operator": "tvmscript.ops.sugar",
    "find_operator": "tvmscript.ops.registry",
    **dict.fromkeys(
        ("get_op_attr", "operator_names", "register_op_attr", "reset_op_attr"),
        "tvmscript.transform.op_attributes",
    ),
    "target_of_device": "tvmscript.runtime.devices",
    "boxed": "tvmscript.runtime.structural",
    "load_onnx": "tvmscript.importers.onnx",
    "external_files": "tvmscript.importers.onnx",
    "script": "tvmscript.printer",
    "fragment": "tvmscript.printer",
    "show": "tvmscript.printer.highlight",
    "html": "tvmscript.printer.highlight",
    "difference": "tvmscript.printer.underline",
}


class _LateModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> object:
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


if TYPE_CHECKING:
    import numpy as np

    from tvmscript.analysis.types import is_base_of
    from tvmscript.importers.onnx import external_files, load_onnx
    from tvmscript.ir.equality import structural_equal
    from tvmscript.ir.hashing import structural_hash
    from tvmscript.ir.overloading import apply_operator
    from tvmscript.ir.pickling import reduced
    from tvmscript.ir.scalars import cast, literal
    from tvmscript.ir.tir import BufferStore
    from tvmscript.ops import calculus
    from tvmscript.ops.registry import find_operator
    from tvmscript.ops.sugar import tensor_operator, typed
    from tvmscript.printer import fragment, script
    from tvmscript.printer.highlight import html, show
    from tvmscript.printer.underline import difference
    from tvmscript.runtime.devices import target_of_device
    from tvmscript.runtime.structural import boxed
    from tvmscript.schedule import map_queries
    from tvmscript.tir.access import load
    from tvmscript.tir.intrinsics import operator_named
    from tvmscript.tir.lambdas import index_map
    from tvmscript.tir.specialization import specialize
    from tvmscript.transform.bind_params import bind_params
    from tvmscript.transform.bind_symbols import bind_symbolic_vars
    from tvmscript.transform.dpl import PatternMatchingRewriter
    from tvmscript.transform.op_attributes import (
        get_op_attr,
        operator_names,
        register_op_attr,
        reset_op_attr,
    )
else:
    np = _LateModule("numpy")
    calculus = _LateModule("tvmscript.ops.calculus")
    map_queries = _LateModule("tvmscript.schedule.map_queries")

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(name)
        value = globals()[name] = getattr(import_module(_HOMES[name]), name)
        return value
