"""The steps of a graph: a stage is a formula for each element of one tensor."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

from tvmscript import te
from tvmscript.arith import Analyzer, product
from tvmscript.backend.graph.indexing import (
    Datum,
    Loops,
    Point,
    estimate,
    is_constant,
    knowing,
    points,
    replaced,
    simplified,
)
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.prim import BinaryOp, PrimCall
from tvmscript.ir.traversal import outside_variables, refolded, rewrite, variables, walk
from tvmscript.ir.types import Dim, Dims, as_dim
from tvmscript.te.tensor import (
    ComputeOp,
    Operation,
    ProcedureOp,
    ProducerLoad,
    Reduce,
    extent_of,
    loads,
)

Exprs: TypeAlias = tuple[Expr, ...]


class Border(NamedTuple):
    """A frame of `fill` around a tensor, with its width before and after each axis."""

    before: Dims
    after: Dims
    fill: Expr


class Seams(NamedTuple):
    """The `pieces` that follow one another along an `axis`."""

    axis: int
    pieces: tuple[te.Tensor, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    """`tensor` has `body` at each point of `axes`. No formula mentions an axis of extent one."""

    tensor: te.Tensor
    axes: tuple[Var, ...]
    body: Expr
    origins: tuple[Operation, ...]  # The operations whose work it does, for names and profiles.
    facts: Analyzer = field(repr=False)  # It knows the ranges of the stage's loops.
    border: Border | None = None  # If the stage only pads another tensor.
    seams: Seams | None = None  # If it only concatenates others.
    over: Loops = ()  # Only a `Reduction` has these.

    @property
    def shape(self) -> Dims:
        return self.tensor.shape

    @cached_property
    def loops(self) -> Loops:
        """The axes that are longer than one."""
        return tuple((var, n) for var, n in zip(self.axes, self.shape) if not is_constant(n, 1))

    @property
    def unit_axes(self) -> Point:
        """The other axes, at the only index that they have."""
        return {var: 0 for var, n in zip(self.axes, self.shape) if is_constant(n, 1)}

    @property
    def indices(self) -> list[Dim]:
        """Those of its own element, as its formulas have them."""
        return [self.unit_axes.get(var, var) for var in self.axes]

    @property
    def is_empty(self) -> bool:
        return any(is_constant(extent, 0) for extent in self.shape)

    @property
    def formulas(self) -> Exprs:
        return (self.body,)

    @cached_property
    def loads(self) -> list[ProducerLoad]:
        return loads(self.formulas)

    @cached_property
    def main_load(self) -> ProducerLoad | None:
        """That which reads the most, leaving aside those that only give indices."""
        indices = set(map(id, loads([load.indices for load in self.loads])))
        data = (load for load in self.loads if id(load) not in indices)

        def elements(load: ProducerLoad) -> tuple[int, int]:
            used, size = set(variables(load)), estimate(load.tensor.shape)
            return min(estimate(n for var, n in self.loops + self.over if var in used), size), size

        return max(data, key=elements, default=None)

    @property
    def arithmetic(self) -> Dim:
        """About how many operations on floats the stage does."""
        return product(self.shape) * _operations(self.body)

    def position(self, axis: Var) -> int:
        return next(at for at, var in enumerate(self.axes) if var is axis)

    def place_of(self, load: ProducerLoad) -> Hashable:
        """A key that is equal for loads of the same element of a tensor."""
        return tuple(self.facts.polynomial(index).key for index in load.indices)

    def at(self, indices: Sequence[Dim]) -> Expr:
        return replaced(self.body, dict(zip(self.axes, indices)))

    def rewritten(self, change: Callable[[Exprs], Exprs]) -> Self:
        """The stage with `change` applied to its `formulas`."""
        return replace(self, body=change(self.formulas)[0])

    def with_loads(self, tensor: te.Tensor, element: Callable[[ProducerLoad], Expr]) -> Self:
        """With `element(load)` for each load of `tensor`; equal loads share one expression."""
        made: dict[Hashable, Expr] = {}

        def rule(part: Node) -> Node:
            if type(part) is not ProducerLoad or part.tensor is not tensor:
                return refolded(part)
            place = self.place_of(part)
            if place not in made:
                made[place] = simplified(element(part), self.facts)
            return made[place]

        return self.rewritten(lambda formulas: rewrite(formulas, rule, outside_variables))


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction(Stage):
    """`accumulator` is `term` combined over `over`, as `reducer` says. `body` is the epilogue,
    which makes the tensor's element of it, in a dtype of its own."""

    term: Expr
    accumulator: Var
    reducer: Reduce
    column: Var | None = None  # The axis that a contraction's vectors must run along.

    @property
    def formulas(self) -> Exprs:
        return self.term, self.body

    @property
    def arithmetic(self) -> Dim:
        each = _operations(self.body) + points(self.over) * (_operations(self.term) + 1)
        return product(self.shape) * each

    def rewritten(self, change: Callable[[Exprs], Exprs]) -> Self:
        term, body = change(self.formulas)
        return replace(self, term=term, body=body)


class Procedure(NamedTuple):
    """Statements that no formula can say. They read `inputs` in place of the operation's own."""

    op: ProcedureOp
    inputs: tuple[te.Tensor, ...]


Step: TypeAlias = Stage | Procedure


def _operations(formula: Expr) -> int:
    parts = walk(formula, outside_variables)
    return sum(isinstance(part, BinaryOp | PrimCall) and part.dtype.is_float for part in parts)


def stage_of(tensor: te.Tensor, sizes: Sequence[Var]) -> Stage:
    """The stage for the result of a `te.compute`. `sizes` are known not to be negative."""
    op = tensor.op
    assert isinstance(op, ComputeOp)
    loops = [(axis.var, extent) for axis, extent in zip(op.axis, tensor.shape)]
    over = [(axis.var, extent_of(axis)) for axis in op.reduce_axis]
    fixed: Point = {var: 0 for var, extent in loops if is_constant(extent, 1)}
    for axis, (var, extent) in zip(op.reduce_axis, over):
        assert axis.dom is not None
        if is_constant(extent, 1):
            fixed[var] = axis.dom.min
        elif not is_constant(as_dim(axis.dom.min), 0):
            fixed[var] = var + axis.dom.min
    over = [loop for loop in over if not is_constant(loop[1], 1)]
    facts = knowing(sizes, [loop for loop in loops if loop[0] not in fixed] + over)
    body, border = op.body, op.attrs.get("border")
    stage = Stage(
        tensor=tensor,
        axes=tuple(var for var, _ in loops),
        body=body,
        origins=(op,),
        facts=facts,
        border=border and Border(*border),
    )
    if isinstance(body, Reduce) and over:
        accumulator = Datum("accumulator", body.ty)
        stage = reducing(replace(stage, body=accumulator), body, body.source, over, accumulator)
    elif isinstance(body, Reduce):
        stage = replace(stage, body=body.combine(body.identity, body.source))
    return stage.rewritten(lambda formulas: simplified(replaced(formulas, fixed), facts))


def part_of(stage: Stage, starts: Sequence[Dim], shape: Dims, sizes: Sequence[Var]) -> Stage:
    """A stage for a box of the elements of `stage`, which is no reduction."""

    def element(*indices: Var) -> Expr:
        return stage.at([index + start for index, start in zip(indices, starts)])

    part = stage_of(te.compute(shape, element, stage.tensor.name), sizes)
    return replace(part, origins=stage.origins)


def copy_of(tensor: te.Tensor, sizes: Sequence[Var]) -> Stage:
    return stage_of(te.compute(tensor.shape, lambda *at: tensor[at], tensor.name), sizes)


def reducing(
    epilogue: Stage, reducer: Reduce, term: Expr, over: Sequence[tuple[Var, Dim]], accumulator: Var
) -> Reduction:
    """The reduction that ends in the stage `epilogue`, whose body reads `accumulator`."""
    return Reduction(
        tensor=epilogue.tensor,
        axes=epilogue.axes,
        body=epilogue.body,
        origins=epilogue.origins,
        facts=epilogue.facts,
        over=tuple(over),
        term=term,
        accumulator=accumulator,
        reducer=reducer,
    )
