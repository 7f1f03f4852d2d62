"""The types of a dump's omitted constants, as far as their uses settle them.

This is for describing a module. Reading does not guess, so a wrong guess can cause no error.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from tvmscript.arith.subtyping import fits
from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import ANY, Expr, GlobalVar, Op, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.omitted import Omitted, omitted_in
from tvmscript.ir.relax import Binding, Call, Function, VarBinding
from tvmscript.ir.traversal import outside_variables, rewrite, walk
from tvmscript.ir.types import TensorType, as_dim
from tvmscript.ops.inference import call_type
from tvmscript.ops.omitted import DTYPES, RANKS
from tvmscript.tools.functions import bindings_of, callee_of

_V = TypeVar("_V")
_UNKNOWN = TensorType(None, None)
_SMALL_SIZES = range(1, 12)  # A window's size is not the size of anything else in its call.


def with_omitted_types(module: IRModule) -> IRModule:
    """`module` with a type on each omitted constant whose uses allow only one."""
    functions = {
        name: function
        for name, function in module.definitions.items()
        if isinstance(function, Function) and omitted_in(function)
    }
    types: dict[int, TensorType] = {}
    solved: dict[Hashable, TensorType] = {}
    for function in functions.values():
        for binding in bindings_of(function):
            for entry, ty in _evidence(binding, module, solved):
                if ty.is_closed and fits(ty, types.get(id(entry), entry.ty)) is True:
                    types[id(entry)] = ty

    def rule(part: Node) -> Node:
        if type(part) is VarBinding and type(call := part.value) is Call:
            is_told = call.ty != part.var.ty and fits(part.var.ty, call.ty or ANY) is True
            return part.replace(value=call.replace(ty=part.var.ty)) if is_told else part
        return part.replace(ty=types[id(part)]) if id(part) in types else part

    typed = module.clone() if functions else module
    for name, function in functions.items():
        typed[name] = rewrite(function, rule, outside_variables)
    return typed


def _evidence(
    binding: Binding, module: IRModule, solved: dict[Hashable, TensorType]
) -> Iterator[tuple[Omitted, TensorType]]:
    value, stated = binding.value, binding.var.ty
    if type(value) is Omitted and type(stated) is TensorType:
        yield value, stated
    if type(value) is not Call:
        return
    callee, args = callee_of(value)
    if isinstance(callee, GlobalVar):
        for arg, param in zip(args, getattr(module[callee], "params", ())):
            if type(arg) is Omitted and isinstance(param.ty, BufferType | TensorType):
                yield arg, _static_part(param.ty)
    elif isinstance(callee, Op) and stated is not None:
        for at, arg in enumerate(args):
            if type(arg) is Omitted and arg.ty == _UNKNOWN:
                # Layers repeat, and a search takes some hundred inferences.
                key = (callee.name, at, repr((value.attrs, stated, [each.ty for each in args])))
                if key not in solved:
                    solved[key] = _searched(value, at, stated)
                yield arg, solved[key]


def _static_part(ty: BufferType | TensorType) -> TensorType:
    if isinstance(ty, TensorType):
        return ty if ty.is_closed else TensorType(None, ty.dtype, None, ty.ndim)
    dims = [as_dim(size) for size in ty.shape]
    is_static = all(type(dim) is int for dim in dims)
    return TensorType(dims if is_static else None, ty.dtype, None, len(dims))


def _searched(call: Call, at: int, stated: Type) -> TensorType:
    """What operand `at` must be for `call` to give `stated`. The operator's type rule is asked
    about each dtype, rank and size in turn, so that no operator needs a rule in reverse."""

    def allows(ty: TensorType) -> bool:
        args: list[Expr] = [*call.args]
        args[at] = args[at].replace(ty=ty)
        try:
            found = call_type(call.replace(args=args), lambda _: True)
        except IRError:
            return False
        return fits(found, stated) is not False

    dtype = _only(DTYPES, lambda dtype: allows(TensorType(None, dtype)))
    rank = _only(RANKS, lambda rank: allows(TensorType(None, dtype, None, rank)))
    if rank is None:
        return TensorType(None, dtype)
    nearby = walk([stated, *(arg.ty for arg in call.args)])
    sizes = {dim for ty in nearby for dim in getattr(ty, "dims", None) or () if type(dim) is int}
    candidates = {*_SMALL_SIZES, *(size + step for size in sizes for step in (-1, 0, 1) if size)}
    dims: list[int | Var] = [Var("size", "int64") for _ in range(rank)]
    for axis in range(rank):
        size = _only(candidates, lambda n: allows(TensorType(_with(dims, axis, n), dtype)))  # noqa: B023
        if size is None:
            return TensorType(None, dtype, None, rank)
        dims[axis] = size
    return TensorType(dims, dtype)


def _with(dims: list[int | Var], axis: int, size: int) -> list[int | Var]:
    return [*dims[:axis], size, *dims[axis + 1 :]]


def _only(candidates: Iterable[_V], is_possible: Callable[[_V], bool]) -> _V | None:
    possible = filter(is_possible, candidates)
    first = next(possible, None)
    return first if next(possible, None) is None else None
