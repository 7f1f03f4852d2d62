"""Finding the accesses of a PrimFunc that are out of range for certain.

That takes a witness: an iteration, at the ends of the loops, in which every condition around the
access holds and the index is outside its buffer. What depends on data is never certain.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from tvmscript.arith.analyzer import Analyzer
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.prim import IntImm, PrimCall, intrinsic_name
from tvmscript.ir.traversal import children, substitute, variables, walk

_MOST_WITNESSES = 32  # For one index.
_LEAVES_EARLY = ("break_loop", "continue_loop", "ret", "thread_return", "tvm_throw_last_error")
_READS_NOTHING = ("address_of", "assume")


class OutOfRange(NamedTuple):
    """Along `axis`, the index of `access` gets to `reached` when the loops are at `iteration`."""

    access: BufferLoad | tir.BufferStore
    axis: int
    reached: Expr
    iteration: dict[Var, Expr]

    def __str__(self) -> str:
        buffer = self.access.buffer
        rounds = ", ".join(f"{var.name} = {_short(at)}" for var, at in self.iteration.items())
        return (
            f"the index {_short(self.reached)} is out of range for axis {self.axis} "
            f"of {buffer.name}, of size {_short(buffer.shape[self.axis])}"
        ) + f", when {rounds}" * bool(rounds)


def _short(value: Expr) -> str:
    return str(value.value) if type(value) is IntImm else repr(value)


class _Loop(NamedTuple):
    var: Var
    first: Expr
    extent: Expr


class _Place(NamedTuple):
    """The loops around a node, outermost first, and the conditions under which it runs."""

    loops: tuple[_Loop, ...] = ()
    conditions: tuple[tuple[Expr, bool], ...] = ()

    def given(self, condition: Expr, holds: bool = True) -> _Place:
        return _Place(self.loops, (*self.conditions, (condition, holds)))


def out_of_range(function: tir.PrimFunc) -> list[OutOfRange]:
    try:
        return _Search().run(function)
    except IRError:  # The search does arithmetic of its own, which may overflow a dtype.
        return []


class _Search:
    def __init__(self) -> None:
        self._analyzer = Analyzer(sizes=True)
        self._values: dict[Var, Expr] = {}  # Of axes and bindings, in terms of the loops.
        self._extents: dict[Var, Expr] = {}  # Of the variables that count from zero.
        self._views: set[Buffer] = set()  # Their memory may go on past their shape.

    def run(self, function: tir.PrimFunc) -> list[OutOfRange]:
        found: list[OutOfRange] = []
        pending: list[tuple[Node, _Place]] = [(function.body, _Place())]
        while pending:
            node, place = pending.pop()
            is_call = type(node) is PrimCall and intrinsic_name(node) in _LEAVES_EARLY
            if is_call or isinstance(node, tir.Return | tir.AssertStmt):
                return []
            if isinstance(node, BufferLoad | tir.BufferStore) and node.buffer not in self._views:
                found += islice(self._faults(node, place), 1)
            pending += reversed(self._parts(node, place))
        return found

    def _parts(self, node: Node, place: _Place) -> list[tuple[Node, _Place]]:
        """What runs as part of `node`, each with its place."""
        if type(node) is tir.For:
            # Of a loop in steps, only the first round is tried.
            one = IntImm(node.extent.dtype, 1)
            extent = node.extent if node.step is None else scalars.minimum(node.extent, one)
            return [(node.body, self._within(place, node.loop_var, node.min, extent))]
        if type(node) is tir.AttrStmt and isinstance(axis := node.node, tir.IterVar):
            if node.attr_key in ("thread_extent", "virtual_thread"):
                place = self._within(place, axis.var, IntImm(axis.var.dtype, 0), node.value)
            return [(node.body, place)]
        if type(node) is tir.SBlockRealize:
            for axis, value in zip(node.block.iter_vars, node.iter_values):
                self._define(axis.var, value)
            return [(node.block.body, place.given(node.predicate))]
        if isinstance(node, tir.Bind | prim.Let):
            self._define(node.var, node.value)
        elif type(node) is tir.DeclBuffer:
            self._views.add(node.buffer)
        elif type(node) is tir.While:
            return [(node.body, place.given(node.condition))]
        elif isinstance(node, prim.And | prim.Or):
            return [(node.a, place), (node.b, place.given(node.a, type(node) is prim.And))]
        elif type(node) is PrimCall and intrinsic_name(node) in _READS_NOTHING:
            return []
        elif (choice := _choice(node)) is not None:
            test, then, otherwise = choice
            others = [] if otherwise is None else [(otherwise, place.given(test, False))]
            return [(test, place), (then, place.given(test)), *others]
        return [(part, place) for part in children(node) if not isinstance(part, Var | IntImm)]

    def _within(self, place: _Place, var: Var, first: Expr, extent: Expr) -> _Place:
        first, extent = self._expanded(first), self._expanded(extent)
        self._analyzer.bind(var, first, extent)
        if type(first) is IntImm and first.value == 0:
            self._extents[var] = extent
        return _Place((*place.loops, _Loop(var, first, extent)), place.conditions)

    def _define(self, var: Var, value: Expr) -> None:
        value = self._expanded(value)
        is_number = prim.is_prim(var) and prim.is_prim(value)
        self._values[var] = scalars.cast(value, var.dtype) if is_number else value

    def _expanded(self, value: Expr) -> Expr:
        if type(value) is Var:
            return self._values.get(value, value)
        return value if type(value) is IntImm else substitute(value, self._values)

    def _faults(self, access: BufferLoad | tir.BufferStore, place: _Place) -> Iterator[OutOfRange]:
        for axis, (written, size) in enumerate(zip(access.indices, access.buffer.shape)):
            index, size = self._expanded(written), self._expanded(size)
            if (type(index) is Var and self._extents.get(index) is size) or index.dtype.lanes != 1:
                continue
            if self._analyzer.can_prove(index >= 0) and self._analyzer.can_prove(index < size):
                continue
            for iteration in self._iterations(place, index):
                reached, limit = _at(index, iteration), _at(size, iteration)
                if reached is None or limit is None or not self._runs(place, iteration):
                    continue
                if self._analyzer.can_prove(reached < 0) or self._analyzer.can_prove(
                    reached >= limit
                ):
                    used = {var: iteration[var] for var in variables(index) if var in iteration}
                    yield OutOfRange(access, axis, self._analyzer.simplify(reached), used)

    def _iterations(self, place: _Place, index: Expr) -> Iterator[dict[Var, Expr]]:
        """Those in which each loop is at its first or its last round."""
        used = [var for var in variables(index) if any(var is loop.var for loop in place.loops)]
        corners = product((True, False), repeat=len(used) + 1)
        for *ends, others in [(False,) * (len(used) + 1), *islice(corners, _MOST_WITNESSES)]:
            is_last, iteration = dict(zip(used, ends)), dict[Var, Expr]()
            for loop in place.loops:
                first, extent = _at(loop.first, iteration), _at(loop.extent, iteration)
                if first is None or extent is None or self._analyzer.can_prove(extent <= 0):
                    break
                iteration[loop.var] = first + extent - 1 if is_last.get(loop.var, others) else first
            else:
                yield iteration

    def _runs(self, place: _Place, iteration: dict[Var, Expr]) -> bool:
        for condition, holds in place.conditions:
            value = _at(self._expanded(condition), iteration)
            if value is None or value.dtype != "bool" or self._analyzer.decide(value) is not holds:
                return False
        return True


def _choice(node: Node) -> tuple[Expr, Node, Node | None] | None:
    """The condition and the two sides of a node that runs only one of them."""
    if type(node) is tir.IfThenElse:
        return node.condition, node.then_case, node.else_case
    if type(node) is prim.Select:
        return node.condition, node.true_value, node.false_value
    if type(node) is PrimCall and intrinsic_name(node) == "if_then_else":
        return node.args[0], node.args[1], node.args[2]
    return None


def _at(value: Expr, iteration: dict[Var, Expr]) -> Expr | None:
    """`value` in that iteration. None if it depends on data, or has none."""
    if any(type(part) is BufferLoad for part in walk(value)):
        return None
    try:
        return substitute(value, iteration, fold_constants=True)
    except IRError:  # A division by zero.
        return None
