"""The tensors of a graph as a scheduler works on them: formulas that it may rewrite."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tvmscript import te
from tvmscript.arith import Analyzer, product
from tvmscript.backend.indexing import Datum, is_constant, replaced, tidied
from tvmscript.interpreter.tensors import TensorEvaluator
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.prim import BinaryOp, PrimCall
from tvmscript.ir.traversal import outside_variables, refolded, rewrite, walk
from tvmscript.ir.types import Dim, as_dim
from tvmscript.te.tensor import (
    ComputeOp,
    Operation,
    PlaceholderOp,
    ProducerLoad,
    Reduce,
    extent_of,
    loads,
)

Loop = tuple[Var, Dim]  # A variable that counts from zero, and its extent.


def extents(loops: Iterable[Loop]) -> tuple[Dim, ...]:
    return tuple(extent for _, extent in loops)


def points(loops: Iterable[Loop]) -> Dim:
    return product(extents(loops))


def constant_data(tensor: te.Tensor) -> TensorData | None:
    return tensor.op.value if isinstance(tensor.op, PlaceholderOp) else None


def constant_tensor(array: np.ndarray) -> te.Tensor:
    data = TensorData.of_array(array, copy=False)
    return PlaceholderOp("constant", data.shape, data.dtype, data).outputs[0]


def evaluated(op: ComputeOp, body: Expr | None = None) -> te.Tensor:
    """The constant that a formula of constants is."""
    body = op.body if body is None else body
    arrays = {load.tensor: load.tensor.op.value.numpy() for load in loads(body)}  # type: ignore[attr-defined]
    return constant_tensor(TensorEvaluator(arrays).compute(op.axis, body))


def knowing(sizes: Iterable[Var], loops: Iterable[Loop] = ()) -> Analyzer:
    facts = Analyzer()
    for size in sizes:
        facts.bind(size, 0)
    for var, extent in loops:
        facts.bind(var, 0, extent)
    return facts


class Reducer(NamedTuple):
    identity: Expr
    combine: Callable[[Expr, Expr], Expr]
    is_sum: bool


class Stage:
    """`tensor` has `body` at each point of `axes`.

    With a `reducer`, `body` is in terms of `total`, which is `term` combined over `over`.
    No formula mentions an axis of extent one.
    """

    def __init__(self, op: ComputeOp, sizes: Sequence[Var], body: Expr | None = None) -> None:
        self.tensor, self.sizes = op.outputs[0], sizes
        self.origins: list[Operation] = [op]  # With those that were fused into it.
        self.border = op.attrs.get("border")
        self.axes = [axis.var for axis in op.axis]
        self.body = op.body if body is None else body
        self.reducer: Any = None
        self.total: Any = None
        self.term: Any = None
        self.over: list[Loop] = []
        fixed: dict[Var, Any] = {v: 0 for v, n in zip(self.axes, self.shape) if is_constant(n, 1)}
        if isinstance(self.body, Reduce):
            self._take_reduction(self.body, fixed)
        self.facts = knowing(sizes, self.loops + self.over)
        self.change(lambda formula: tidied(replaced(formula, fixed), self.facts))

    def _take_reduction(self, reducer: Reduce, fixed: dict[Var, Any]) -> None:
        for axis in reducer.axis:
            start = axis.dom.min  # type: ignore[union-attr]
            if is_constant(extent_of(axis), 1):
                fixed[axis.var] = start
            else:
                self.over.append((axis.var, extent_of(axis)))
                if not is_constant(as_dim(start), 0):
                    fixed[axis.var] = axis.var + start
        if self.over:
            self.reducer = Reducer(reducer.identity, reducer.combine, reducer.is_sum)
            self.term = reducer.source
            self.body = self.total = Datum("total", reducer.ty)
        else:
            self.body = reducer.combine(reducer.identity, reducer.source)

    @property
    def shape(self) -> tuple[Dim, ...]:
        return self.tensor.shape

    @property
    def loops(self) -> list[Loop]:
        """The axes that are longer than one."""
        return [(var, n) for var, n in zip(self.axes, self.shape) if not is_constant(n, 1)]

    @property
    def arithmetic(self) -> Dim:
        """About how many operations on floats the stage does."""

        def count(formula: Any) -> int:
            parts = walk(formula, outside_variables)
            return sum(isinstance(p, BinaryOp | PrimCall) and p.dtype.is_float for p in parts)

        terms = points(self.over) if self.over else 0
        return product(self.shape) * (count(self.body) + terms * (count(self.term) + 1))

    def position(self, axis: Var) -> int:
        return next(at for at, var in enumerate(self.axes) if var is axis)

    def change(self, change: Callable[[Any], Any]) -> None:
        self.term, self.body = change((self.term, self.body))
        self.loads = loads((self.term, self.body))

    def replace_loads(self, tensor: te.Tensor, element: Callable[[ProducerLoad], Expr]) -> None:
        """Put `element(load)` for each load of `tensor`; equal loads share one expression."""
        made: dict[Any, Expr] = {}

        def rule(part: Any) -> Any:
            if type(part) is not ProducerLoad or part.tensor is not tensor:
                return refolded(part)
            place = self.place_of(part)
            if place not in made:
                made[place] = tidied(element(part), self.facts)
            return made[place]

        self.change(lambda formulas: rewrite(formulas, rule, outside_variables))

    def place_of(self, load: ProducerLoad) -> Any:
        """What is equal for loads of the same element."""
        return tuple(self.facts.polynomial(index).key for index in load.indices)

    def at(self, indices: Sequence[Expr], formula: Any = None) -> Any:
        """`body`, or another formula, at `indices`."""
        return replaced(self.body if formula is None else formula, dict(zip(self.axes, indices)))
