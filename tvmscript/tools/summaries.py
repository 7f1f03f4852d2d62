"""What a module holds: signatures, operators, weights and arithmetic."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from tvmscript.ir import relax
from tvmscript.ir.core import UNIT
from tvmscript.ir.traversal import collector_paused, outside_variables, walk
from tvmscript.ir.types import Dim
from tvmscript.tools.costs import Costs, total
from tvmscript.tools.functions import (
    as_module,
    callee_of,
    calls_in,
    name_of,
    weights_of,
    with_sizes,
)
from tvmscript.tools.shapes import brief

Count = int | str | None  # A number, a formula in symbolic sizes, or unknown.


class Storage(NamedTuple):
    tensors: int
    elements: int
    bytes: int


class OperatorInfo(NamedTuple):
    name: str
    calls: int
    flops: Count


class FunctionInfo(NamedTuple):
    """`weights` are the parameters after the first `num_input`; `inputs` are the others."""

    name: str
    language: str
    is_public: bool
    inputs: dict[str, str]
    result: str | None
    weights: Storage
    constants: Storage
    operators: list[OperatorInfo]
    flops: Count


def info(definition: Any, sizes: Mapping[str, int] | None = None) -> list[FunctionInfo]:
    """One entry for each function. `sizes` has values for symbolic dimensions."""
    module = with_sizes(definition, sizes) if sizes else as_module(definition)
    costs = Costs(module)
    with collector_paused():
        return [
            _describe(name, function, costs)
            for name, function in module.definitions.items()
            if not isinstance(function, relax.ExternFunc)
        ]


def _describe(name: str, function: Any, costs: Costs) -> FunctionInfo:
    is_relax = isinstance(function, relax.Function)
    weights = {var for var in weights_of(function) if _is_static(var.ty)}
    parts = walk(function.body, outside_variables) if is_relax else ()
    by_operator = defaultdict(list)
    for call in calls_in(function) if is_relax else ():
        by_operator[name_of(callee_of(call)[0])].append(costs.of_call(call))
    operators = [
        OperatorInfo(op, len(each), _plain(total(each))) for op, each in by_operator.items()
    ]
    return FunctionInfo(
        name,
        "Relax" if is_relax else "TIR",
        "global_symbol" in function.attrs,
        {var.name: brief(var.ty) for var in function.params if var not in weights},
        None if function.ty.ret == UNIT else brief(function.ty.ret),
        _storage([var.ty for var in weights]),
        _storage([part.ty for part in parts if isinstance(part, relax.Constant)]),
        sorted(operators, key=lambda each: (-each.calls, each.name)),
        _plain(costs.of_function(name)),
    )


def _plain(count: Dim | None) -> Count:
    return count if count is None or type(count) is int else repr(count)


def _is_static(ty: Any) -> bool:
    return ty.is_closed and getattr(ty, "dims", None) is not None and bool(getattr(ty, "dtype", ""))


def _storage(types: list[Any]) -> Storage:
    sizes = [(math.prod(ty.dims), ty.dtype.itemsize) for ty in types if _is_static(ty)]
    return Storage(len(sizes), sum(n for n, _ in sizes), sum(n * width for n, width in sizes))
