"""The type of a call on constants that a dump leaves out, and whose types are thus unknown.

Many rules need an operand's rank or dtype. They are asked about each that it may have, and the
call gets what all their answers share. It is wrong only if it would be whatever the constants.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import TypeAlias

from tvmscript.arith.subtyping import join
from tvmscript.ir.core import Expr, GlobalVar, Type, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Call, Tuple
from tvmscript.ir.traversal import outside_variables, replaced, walk
from tvmscript.ir.types import FuncType, TensorType

DTYPES = [
    *(DataType(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *map(DataType, ("bool", "bfloat16", "float16", "float32", "float64")),
]
RANKS = range(9)
_Guess: TypeAlias = Sequence[Type]  # A type for each vague operand.


def possible_type(
    call: Call, infer: Callable[[Call], Type], values: Mapping[Var, Expr]
) -> Type | None:
    """For a call that `infer` has refused. None if the omitted constants are not to blame."""
    operands = walk(call.args, lambda part: type(part) is Tuple)
    vague: dict[Expr, TensorType] = {
        part: part.ty
        for part in operands
        if isinstance(part, Var | Omitted)
        and type(part.ty) is TensorType
        and _is_vague(part, values)
    }
    for guesses in _guesses(call, vague) if vague else ():
        results = []
        for guess in guesses:
            stand_ins = {id(part): Var("constant", ty) for part, ty in zip(vague, guess)}
            with suppress(IRError):
                results.append(infer(call.replace(args=_with(call.args, stand_ins))))
        if results:
            return reduce(join, results)
    return None


def _with(args: tuple[Expr, ...], stand_ins: Mapping[int, Var]) -> list[Expr]:
    parts = replaced(args, stand_ins)
    return [Tuple(_with(part.fields, stand_ins)) if type(part) is Tuple else part for part in parts]


def _is_vague(operand: Expr, values: Mapping[Var, Expr]) -> bool:
    """Whether `operand` has an incomplete type because it comes from an omitted constant."""
    stack, seen = [operand], set[Expr]()
    while stack:
        for part in walk(stack.pop(), outside_variables):
            if isinstance(part, Var | Omitted) and part not in seen and not _is_complete(part.ty):
                if isinstance(part, Omitted):
                    return True
                seen.add(part)
                stack += [values[part]] if part in values else []
    return False


def _is_complete(ty: Type | None) -> bool:
    return type(ty) is TensorType and ty.dtype is not None and ty.dims is not None


def _guesses(call: Call, vague: Mapping[Expr, TensorType]) -> Iterator[list[_Guess]]:
    """Sets of guesses, those that assume least first."""
    callee, *rest = call.args
    if type(callee) is GlobalVar and type(callee.ty) is FuncType and rest:
        wanted = dict(enumerate(callee.ty.params or ()))
        outputs = [each for ty in call.ty_args for each in getattr(ty, "fields", (ty,))]
        wanted.update(zip(call.attrs.get("inplace_indices", ()), outputs))
        known = {id(arg): wanted.get(at) for at, arg in enumerate(getattr(rest[0], "fields", ()))}
        yield [[known.get(id(part)) or ty for part, ty in vague.items()]]
        return
    yield [[stated] * len(vague) for stated in call.ty_args]  # It may be overwritten in place.
    shapes: list[list[tuple[list[int] | None, int]]] = [
        [(None, -1)],
        [(None, rank) for rank in RANKS],
        [([length], 1) for length in RANKS],  # A vector that holds a shape.
    ]
    for alternatives in shapes:
        for dtypes in ([None], DTYPES):
            yield [
                [_completed(ty, dims, rank, dtype) for ty in vague.values()]
                for dims, rank in alternatives
                for dtype in dtypes
            ]


def _completed(
    ty: TensorType, dims: list[int] | None, rank: int, dtype: DataType | None
) -> TensorType:
    if ty.dims is None and ty.ndim in (-1, rank):
        return TensorType(dims, ty.dtype or dtype, ty.vdevice, rank)
    return ty.replace(dtype=ty.dtype or dtype)
