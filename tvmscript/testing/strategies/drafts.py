"""Calls that are not yet in a program, and the trial that tells whether one may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from tvmscript.arith.requirements import collect_requirements
from tvmscript.builder.emitter import Emitter
from tvmscript.interpreter.relax import Interpreter
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Constant
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, Dims, ShapeType, TensorType
from tvmscript.ops import Operator
from tvmscript.ops.system.calls import fields_of
from tvmscript.testing.strategies.values import MIN_SIZE, shape_at

# What the symbolic sizes are in each run of a trial: the least, then unequal, even and odd ones.
_PROBES = ((MIN_SIZE, MIN_SIZE), (6, 11), (11, 8))
# A size that the program computes, such as the length of what is unique, may be anything.
_COMPUTED_PROBES = (0, 1, 3)
_MAX_ELEMENTS, _MAX_RANK = 8192, 6  # So that chains stay small.
# What type rules and references raise for a call that they do not take.
REFUSALS = (ValueError, TypeError, IndexError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor: the variable or constant `value`, or else a new parameter. With `bounds`, it is
    clipped to them. It `is_limited` if the call may fail on other elements than it has, and
    `is_placed` once `value` is in the program, clipped."""

    dims: Dims
    dtype: DataType
    value: Expr | None = None
    bounds: tuple[float, float] | None = None
    is_limited: bool = False
    is_placed: bool = False

    @staticmethod
    def of(value: Expr, is_limited: bool = False) -> Operand:
        ty = value.ty
        assert isinstance(ty, TensorType) and ty.dims is not None and ty.dtype is not None
        return Operand(ty.dims, ty.dtype, value, is_limited=is_limited)

    @property
    def ty(self) -> TensorType:
        return TensorType(self.dims, self.dtype)


Arguments: TypeAlias = dict[str, object]


class Draft(NamedTuple):
    """An operator and its arguments by name, with `Operand`s for tensors."""

    declared: Operator
    arguments: Arguments

    def operands(self) -> Iterator[Operand]:
        for value in self.arguments.values():
            parts = value if isinstance(value, list) else [value]
            yield from (part for part in parts if isinstance(part, Operand))

    def with_operands(self, replace: Callable[[Operand], object]) -> Draft:
        def replaced(value: object) -> object:
            if isinstance(value, list):
                return list(map(replaced, value))
            return replace(value) if isinstance(value, Operand) else value

        return Draft(self.declared, {name: replaced(each) for name, each in self.arguments.items()})

    def replacing(self, changes: Mapping[Operand, Operand]) -> Draft:
        return self.with_operands(lambda operand: changes.get(operand, operand))

    def call(self, stand_ins: Mapping[Operand, Expr] = {}) -> Expr:
        """The call on the operands' values, but for those that have `stand_ins`."""
        filled = self.with_operands(lambda operand: stand_ins.get(operand, operand.value))
        return self.declared(**filled.arguments)


def least(dim: Dim) -> int:
    """`dim` where the symbolic sizes are as small as they may be."""
    return dim if type(dim) is int else _at([dim], MIN_SIZE)[0]


def _at(dims: Sequence[Dim], size: int) -> tuple[int, ...]:
    return shape_at(dims, dict.fromkeys(_symbols(dims), size))


def _symbols(dims: Sequence[Dim]) -> list[Var]:
    return list(variables([dim for dim in dims if isinstance(dim, Expr)]))


def _is_fit_to_go_on(ty: Type) -> bool:
    """Whether a result is small, and has no dimension that dwindles as the sizes grow. For such
    dimensions, a few probes say enough."""
    if not isinstance(ty, TensorType):
        return not isinstance(ty, ShapeType) or ty.ndim >= 0
    dims = ty.dims or ()
    symbolic = [dim for dim in dims if type(dim) is not int]
    return (
        0 <= ty.ndim <= _MAX_RANK
        and math.prod(_at(dims, 9)) <= _MAX_ELEMENTS
        and all(a <= b for a, b in zip(_at(symbolic, MIN_SIZE), _at(symbolic, 1000)))
    )


def _extremes(operand: Operand) -> tuple[float, float]:
    """The elements that a call is most likely to refuse: no integer may be divided by 0, and the
    greatest is past the end of an axis."""
    return operand.bounds or (0, operand.dtype.limits[1] if operand.dtype.is_integer else 0)


def trial(
    draft: Draft, sizes: Collection[Var], suits: Callable[[Type], bool] = lambda _: True
) -> Type | None:
    """The call's type, if that `suits` and the call runs at any `sizes` and on any elements.

    Type rules leave some checks to the run, so the reference is asked too. Either may raise one of
    `REFUSALS`.
    """
    stand_ins = {
        operand: Var("x", operand.ty)
        for operand in draft.operands()
        if not isinstance(operand.value, Constant)
    }
    call = draft.call(stand_ins)
    in_operands = _symbols([dim for operand in stand_ins for dim in operand.dims])
    symbols = [var for var in variables(call) if var not in stand_ins.values()]
    symbols = list(dict.fromkeys([*in_operands, *symbols]))
    params = [Var("sizes", ShapeType(symbols)), *stand_ins.values()]
    emitter = Emitter()
    emitter.begin_body(params)
    with collect_requirements() as requirements:
        call = emitter.normalize(call)
    ty = call.ty
    if ty is None or not suits(ty) or not all(map(_is_fit_to_go_on, fields_of(ty))):
        return None
    function = emitter.end_function(params, call, None, True, {})
    run = Interpreter(IRModule({"main": function})).function("main")
    may_index = len(list(draft.operands())) > 1 and any(x.dtype.is_integer for x in stand_ins)
    ends = range(2 if may_index or any(operand.bounds for operand in stand_ins) else 1)
    for probe, end in product(range(len(_PROBES) if symbols else 1), ends):
        known = {
            var: _PROBES[probe][at % 2]
            if var in sizes
            else _COMPUTED_PROBES[probe] + probe // 2 * at
            for at, var in enumerate(symbols)
        }
        if not all(shape_at([each.condition for each in requirements], known)):
            return None
        arrays = [
            np.full(shape_at(each.dims, known), _extremes(each)[end], each.dtype)
            for each in stand_ins
        ]
        run(tuple(known.values()), *arrays)
    return ty
