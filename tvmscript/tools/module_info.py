"""What a module holds: signatures, operators, weights and arithmetic."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvmscript.ir import relax
from tvmscript.ir.core import UNIT, Type
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import collector_paused, outside_variables, walk
from tvmscript.ir.types import Dim, TensorType
from tvmscript.tools import notebook_display
from tvmscript.tools.amounts import amount, counted
from tvmscript.tools.flops import FlopCounter, total
from tvmscript.tools.functions import (
    Definition,
    as_module,
    callee_of,
    calls_in,
    is_constant,
    name_of,
    weights_of,
    with_sizes,
)
from tvmscript.tools.omitted_types import with_omitted_types
from tvmscript.tools.type_format import short_type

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
    """`weights` are the parameters after the first `num_input`; `inputs` are the others. `omitted`
    counts the constants that the text leaves out, and whose sizes their uses do not tell."""

    name: str
    language: str
    is_public: bool
    inputs: dict[str, str]
    result: str | None
    weights: Storage
    constants: Storage
    operators: list[OperatorInfo]
    flops: Count
    omitted: int = 0

    def signature(self) -> str:
        params = [f"{name}: {ty}" for name, ty in self.inputs.items()]
        params += ["..."] * bool(self.weights.tensors)
        return f"{self.name}({', '.join(params)}){f' -> {self.result}' if self.result else ''}"

    def facts(self) -> list[str]:
        kind = f"{'private ' * (not self.is_public)}{self.language}"
        lines = [f"{kind}, FLOPs: {amount(self.flops)}"]
        for what, held in (("weights", self.weights), ("constants", self.constants)):
            if held.tensors:
                sizes = f"{counted(held.elements, 'element')}, {amount(held.bytes, 'B')}"
                lines.append(f"{what}: {counted(held.tensors, 'tensor')}, {sizes}")
        if self.omitted:
            lines.append(f"constants omitted, of unknown size: {self.omitted:,}")
        return lines

    def table(self) -> list[tuple[str, str, str]]:
        """The operators under a heading, if there are any."""
        rows = [(name, str(calls), amount(flops)) for name, calls, flops in self.operators]
        return [("operator", "calls", "FLOPs"), *rows] if rows else []


class ModuleInfo(list[FunctionInfo]):
    def _repr_html_(self) -> str:
        """Jupyter calls this."""
        parts = (notebook_display.section(f.signature(), f.facts(), f.table()) for f in self)
        return "".join(parts)


def info(definition: Definition, sizes: Mapping[str, int] | None = None) -> ModuleInfo:
    """One entry for each function. `sizes` has values for symbolic dimensions."""
    module = with_sizes(definition, sizes) if sizes else as_module(definition)
    module = with_omitted_types(module)
    flops = FlopCounter(module)
    with collector_paused():
        return ModuleInfo(
            _describe(name, function, flops)
            for name, function in module.definitions.items()
            if not isinstance(function, relax.ExternFunc)
        )


def _describe(name: str, function: relax.Function | PrimFunc, flops: FlopCounter) -> FunctionInfo:
    is_relax = isinstance(function, relax.Function)
    weights = {var for var in weights_of(function) if _static_size(var.ty)}
    parts = walk(function.body, outside_variables) if is_relax else ()
    constants = [part.ty for part in parts if is_constant(part)]
    by_operator = defaultdict(list)
    for call in calls_in(function) if isinstance(function, relax.Function) else ():
        by_operator[name_of(callee_of(call)[0])].append(flops.of_call(call))
    operators = [
        OperatorInfo(op, len(each), _plain(total(each))) for op, each in by_operator.items()
    ]
    return FunctionInfo(
        name,
        "Relax" if is_relax else "TIR",
        "global_symbol" in function.attrs,
        {var.name: short_type(var.ty) for var in function.params if var not in weights},
        None if function.ty.ret == UNIT else short_type(function.ty.ret),
        _storage([var.ty for var in weights]),
        _storage(constants),
        sorted(operators, key=lambda each: (-each.calls, each.name)),
        _plain(flops.of_function(name)),
        sum(_static_size(ty) is None for ty in constants if isinstance(ty, TensorType)),
    )


def _plain(count: Dim | None) -> Count:
    return count if count is None or type(count) is int else repr(count)


def _static_size(ty: Type | None) -> tuple[int, int] | None:
    """The number of a tensor's elements and the bytes of each, if its type fixes both."""
    if isinstance(ty, TensorType) and ty.is_closed and ty.dims is not None and ty.dtype:
        return math.prod(dim for dim in ty.dims if type(dim) is int), ty.dtype.itemsize
    return None


def _storage(types: Sequence[Type | None]) -> Storage:
    sizes = [size for size in map(_static_size, types) if size]
    return Storage(len(sizes), sum(n for n, _ in sizes), sum(n * width for n, width in sizes))
