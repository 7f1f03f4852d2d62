"""The types of a dump's omitted constants, as far as their uses settle them.

This is for describing a module. Reading does not guess, so a wrong guess can cause no error.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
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
from tvmscript.ir.types import Dim, TensorType, as_dim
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
    solved: dict[Hashable, list[TensorType]] = {}
    for function in functions.values():
        for binding in bindings_of(function):
            for entry, ty in _evidence(binding, module, solved):
                if ty.is_closed and fits(ty, types.get(id(entry), entry.ty) or ANY) is True:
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
    binding: Binding, module: IRModule, solved: dict[Hashable, list[TensorType]]
) -> Iterator[tuple[Expr, TensorType]]:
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
        places = [at for at, arg in enumerate(args) if type(arg) is Omitted and arg.ty == _UNKNOWN]
        if places and args is value.args:
            # Layers repeat, and a search takes some hundred inferences.
            types = [arg.ty if isinstance(arg, Var | Omitted) else arg for arg in args]
            key = callee.name, repr((value.attrs, stated, types))
            if key not in solved:
                solved[key] = _Search(value, places, stated).types()
            yield from zip([args[at] for at in places], solved[key])


def _static_part(ty: BufferType | TensorType) -> TensorType:
    if isinstance(ty, TensorType):
        return ty if ty.is_closed else TensorType(None, ty.dtype, None, ty.ndim)
    dims = [as_dim(size) for size in ty.shape]
    is_static = all(type(dim) is int for dim in dims)
    return TensorType(dims if is_static else None, ty.dtype, None, len(dims))


class _Search:
    """What the operands at `places` must be for `call` to give `stated`. The operator's type rule
    is asked about each dtype, rank and size in turn, so no operator needs a rule in reverse."""

    def __init__(self, call: Call, places: list[int], stated: Type) -> None:
        self._call, self._stated = call, stated
        self._known = dict.fromkeys(places, _UNKNOWN)
        nearby = walk([stated, *(arg.ty for arg in call.args)])
        dims = {dim for ty in nearby for dim in getattr(ty, "dims", None) or () if type(dim) is int}
        self._sizes = {*_SMALL_SIZES, *(dim + step for dim in dims if dim for step in (-1, 0, 1))}

    def types(self) -> list[TensorType]:
        for ranks in ([-1], RANKS):
            if not self._allows({}):  # The rule needs more, as a norm does of all its weights.
                types = [TensorType(None, dtype, None, rank) for dtype in DTYPES for rank in ranks]
                alike = [dict.fromkeys(self._known, ty) for ty in types]
                self._known = _only(alike, self._allows) or self._known
        for at in self._known:
            self._known[at] = self._type(at)
        return list(self._known.values())

    def _allows(self, guess: dict[int, TensorType]) -> bool:
        args: list[Expr] = [*self._call.args]
        for at, ty in (self._known | guess).items():
            args[at] = Var("operand", ty)
        try:
            found = call_type(self._call.replace(args=args), lambda _: True)
        except IRError:
            return False
        return fits(found, self._stated) is not False

    def _type(self, at: int) -> TensorType:
        def only(candidates: Iterable[TensorType]) -> TensorType | None:
            return _only(candidates, lambda ty: self._allows({at: ty}))

        known = self._known[at]
        if known.dtype is None:
            known = only(TensorType(None, dtype) for dtype in DTYPES) or known
        ranked = only(TensorType(None, known.dtype, None, rank) for rank in RANKS)
        if ranked is None:
            return known
        dims: Sequence[Dim] = [Var("size", "int64") for _ in range(ranked.ndim)]
        for axis in range(ranked.ndim):
            shapes = [[*dims[:axis], size, *dims[axis + 1 :]] for size in self._sizes]
            if (sized := only(TensorType(shape, known.dtype) for shape in shapes)) is None:
                return ranked
            dims = sized.dims or ()
        return TensorType(dims, known.dtype)


def _only(candidates: Iterable[_V], is_possible: Callable[[_V], bool]) -> _V | None:
    possible = filter(is_possible, candidates)
    first = next(possible, None)
    return first if next(possible, None) is None else None
