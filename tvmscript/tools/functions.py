"""Queries on a module's functions and calls, which several tools share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeGuard

from tvmscript.ir.core import BaseFunc, Expr, GlobalVar, Op, Var
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Binding, Call, Constant, ExternFunc, Function, Tuple
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import TensorType

Definition: TypeAlias = IRModule | BaseFunc  # What one decorator in a file defines.


def as_module(definition: Definition) -> IRModule:
    return definition if isinstance(definition, IRModule) else IRModule.from_expr(definition)


def with_sizes(definition: Definition, sizes: Mapping[str, int]) -> IRModule:
    """The module with values for symbolic dimensions, by name."""
    from tvmscript.transform import BindSymbolicVars

    return BindSymbolicVars(dict(sizes.items()))(as_module(definition))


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


def bindings_of(function: Function) -> list[Binding]:
    """In order, with those in branches and local functions."""
    parts = walk(function.body, lambda part: not isinstance(part, Var | Call))
    return [part for part in parts if isinstance(part, Binding)]


def calls_in(function: Function) -> list[Call]:
    return [binding.value for binding in bindings_of(function) if isinstance(binding.value, Call)]


def callee_of(call: Call) -> tuple[Expr, Sequence[Expr]]:
    """The callee and its arguments, looking through `R.call_tir` and similar operators."""
    callee, args = call.op, call.args
    if isinstance(callee, Op) and args and isinstance(args[0], GlobalVar | ExternFunc):
        return args[0], args[1].fields if len(args) > 1 and isinstance(args[1], Tuple) else args[1:]
    return callee, args


def name_of(callee: Expr) -> str:
    if isinstance(callee, Op):
        return callee.name.removeprefix("relax.")
    return getattr(callee, "name_hint", None) or getattr(callee, "global_symbol", "function")


def is_constant(part: Node) -> TypeGuard[Constant | Omitted]:
    """Whether `part` is a constant tensor, even one whose elements the text leaves out."""
    if isinstance(part, Omitted):
        return isinstance(part.ty, TensorType | DTensorType)
    return isinstance(part, Constant)


def weights_of(function: Function | PrimFunc) -> tuple[Var, ...]:
    """The parameters after the first `num_input`."""
    return function.params[int(function.attrs.get("num_input", len(function.params))) :]
