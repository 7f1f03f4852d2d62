"""Reductions over axes, for use as the body of a `compute`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

from tvmscript.ir import scalars
from tvmscript.ir.core import Condition, Expr, Scalar, Var
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import CommReducer, IterVar
from tvmscript.te.tensor import Index, Reduce, new_axis

_Combine: TypeAlias = Callable[[Expr, Expr], Expr]


class Reducer(Protocol):
    """A reduction such as `te.sum`. With a scalar for `axis` it combines the two."""

    __name__: str

    def __call__(
        self, expr: Scalar, axis: Scalar | Sequence[Scalar], where: Condition | None = None
    ) -> Expr: ...


def reduce_axis(dom: Index | tuple[Index, Index] | list[Index], name: str = "rv") -> IterVar:
    """An axis to reduce over: `dom` is an extent, or a start and a stop."""
    start, stop = dom if isinstance(dom, tuple | list) else (0, dom)
    return new_axis(name, stop - start, IterVar.CommReduce, start)


def lowest(dtype: DataType) -> Expr:
    """The value that no other of `dtype` is less than."""
    return scalars.constant(-math.inf if dtype.is_float else dtype.limits[0], dtype)


def highest(dtype: DataType) -> Expr:
    return scalars.constant(math.inf if dtype.is_float else dtype.limits[1], dtype)


def comm_reducer(
    fcombine: _Combine, fidentity: Callable[[DataType], Scalar], name: str = "reduce"
) -> Reducer:
    """A reduction like `sum`. `fcombine` must be commutative and associative: the order is free."""

    def reduce(
        expr: Scalar, axis: Scalar | Sequence[Scalar], where: Condition | None = None
    ) -> Expr:
        if not isinstance(axis, IterVar | Sequence):  # As in TVM, `max(a, b)` combines two.
            return fcombine(*scalars.matched(expr, axis))
        if isinstance(expr, tuple | list):
            hint = "reduce each value by itself, or write a PrimFunc"
            raise IRError("unsupported", "a reduction combines one value, not several", hint)
        value = scalars.scalar(expr)
        axes = tuple(axis) if isinstance(axis, Sequence) else (axis,)
        if not all(isinstance(each, IterVar) for each in axes):  # As in `te.max(x, 0)`.
            return functools.reduce(fcombine, map(scalars.scalar, axes), value)
        neutral = scalars.cast(fidentity(value.dtype), value.dtype)
        if where is not None:
            value = scalars.if_then_else(where, value, neutral)
        if not axes:
            return value
        a, b = Var("x", value.ty), Var("y", value.ty)
        return Reduce(CommReducer((a,), (b,), (fcombine(a, b),), (neutral,)), value, axes)

    reduce.__name__ = name
    return reduce


def _or_on_bools(on_bools: _Combine, otherwise: _Combine) -> _Combine:
    return lambda a, b: (on_bools if a.dtype is BOOL else otherwise)(a, b)


sum = comm_reducer(_or_on_bools(operator.or_, operator.add), lambda _: 0, "sum")
prod = comm_reducer(_or_on_bools(operator.and_, operator.mul), lambda _: 1, "prod")
max = comm_reducer(scalars.maximum, lowest, "max")
min = comm_reducer(scalars.minimum, highest, "min")
