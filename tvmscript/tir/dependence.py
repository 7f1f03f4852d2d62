"""Dependence analysis: whether two iterations of a loop may touch the same element.

They cannot if, for each buffer that is written, one formula recovers the loop's variable from the
indices of any access: then equal indices mean the same iteration.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from tvmscript.arith import Analyzer
from tvmscript.arith.polynomial import Polynomial
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferType
from tvmscript.ir.core import Expr, PointerType, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, outside_variables, substitute, variables, walk
from tvmscript.tir.unblock import is_statement, reads_memory

_JUMPS = ("break_loop", "continue_loop", "thread_return")


class _Access(NamedTuple):
    indices: tuple[Expr, ...]
    known: Analyzer
    is_store: bool


def has_jumps(body: tir.Stmt) -> bool:
    """Whether `body` has a break, a continue or a return."""
    return any(
        isinstance(part, tir.Return)
        or (isinstance(part, tir.Evaluate) and prim.intrinsic_name(part.value) in _JUMPS)
        for part in walk(body, is_statement)
    )


def _is_memory(var: Var) -> bool:
    return isinstance(var.ty, BufferType | PointerType)


def _is_static(nest: tir.Stmt) -> bool:
    """Whether the only scalar variables in `nest` are those of its loops."""
    own = {part.loop_var for part in walk(nest, is_statement) if isinstance(part, tir.For)}
    return all(var in own or _is_memory(var) for var in variables(nest))


def memory_owners(body: tir.Stmt) -> dict[Var, Var | None]:
    """For each view and pointer that `body` declares, the variable whose memory it is in."""
    owners: dict[Var, Var | None] = {}
    for part in walk(body, is_statement):
        if isinstance(part, tir.DeclBuffer):
            alias: Var = part.buffer
            address = part.data
        elif isinstance(part, tir.Bind) and _is_memory(part.var):
            alias, address = part.var, part.value
        else:
            continue
        first = next(filter(_is_memory, variables(address)), None)
        owners[alias] = None if first is None else owners.get(first, first)
    return owners


def written_buffers(body: tir.Stmt) -> set[Var | None]:
    """The variables whose memory `body`, which has no blocks, stores to."""
    owners = memory_owners(body)
    stores = (part for part in walk(body, is_statement) if isinstance(part, tir.BufferStore))
    return {owners.get(store.buffer, store.buffer) for store in stores}


class Dependences:
    """The accesses inside `nest`, a loop without blocks. `owners` is as `memory_owners` gives."""

    def __init__(self, nest: tir.Stmt, owners: Mapping[Var, Var | None]) -> None:
        self._accesses: dict[Buffer, list[_Access]] = {}
        self._written: dict[Buffer, None] = {}
        self._private: set[Buffer] = set()
        self._varying: set[Var] = set()
        self._values: dict[Var, Expr] = {}
        self._escaped: Var | None = None
        # With symbolic sizes almost nothing can be proved to fit in int32, so overflow is ignored:
        # an index that wrapped would be out of range long before it equalled another.
        self._visit(nest, Analyzer(wraps=_is_static(nest)))
        self._owners = owners

    def obstacle(self, var: Var) -> Var | None:
        """A buffer that may carry a dependence between different values of `var`."""
        if self._escaped is not None:
            return self._escaped
        for buffer in self._written:
            owner = self._owners.get(buffer, buffer)
            for other in self._accesses:
                theirs = self._owners.get(other, other)
                if other is not buffer and (owner is None or theirs is None or theirs is owner):
                    return buffer
            if buffer not in self._private and self._may_conflict(self._accesses[buffer], var):
                return buffer
        return None

    def _may_conflict(self, accesses: list[_Access], var: Var) -> bool:
        formulas = [set(self._inverses(each, var)) for each in accesses]
        return not set.intersection(*formulas) and any(
            own.isdisjoint(theirs) and not self._are_disjoint(store, other)
            for store, own in zip(accesses, formulas)
            if store.is_store
            for other, theirs in zip(accesses, formulas)
        )

    def _are_disjoint(self, first: _Access, second: _Access) -> bool:
        """Whether an index that the nest does not change differs, as in `A[t + 1, i] = A[t, j]`."""
        return any(
            self._is_invariant(a) and self._is_invariant(b) and Analyzer().decide(a == b) is False
            for a, b in zip(first.indices, second.indices)
        )

    def _visit(self, stmt: tir.Stmt, known: Analyzer) -> None:
        if isinstance(stmt, tir.BufferStore):
            self._written[stmt.buffer] = None
            self._record(stmt, known)
        elif isinstance(stmt, tir.AllocBuffer):
            self._private.add(stmt.buffer)
        elif isinstance(stmt, tir.Bind) and not reads_memory(stmt.value):
            self._values[stmt.var] = substitute(stmt.value, self._values)
        elif isinstance(stmt, tir.Bind | tir.For | tir.AttrStmt):
            self._varying.update(variables(children(stmt)[0]))
        for part in children(stmt):
            if isinstance(part, tir.Stmt):
                self._visit(part, self._known_in(part, stmt, known))
            elif not isinstance(part, Var):
                self._expression(part, known)

    def _known_in(self, body: tir.Stmt, parent: tir.Stmt, known: Analyzer) -> Analyzer:
        if isinstance(parent, tir.For) and not reads_memory((parent.min, parent.extent)):
            start, extent = substitute((parent.min, parent.extent), self._values)
            known = known.assuming(extent > 0)
            known.bind(parent.loop_var, start, extent)
        elif isinstance(parent, tir.IfThenElse) and not reads_memory(parent.condition):
            condition = substitute(parent.condition, self._values)
            if parent.then_case is not parent.else_case:
                known = known.assuming(condition, body is parent.then_case)
        return known

    def _expression(self, root: Node, known: Analyzer) -> None:
        for part in walk(root, outside_variables):
            if isinstance(part, BufferLoad):
                self._record(part, known)
            elif isinstance(part, prim.Let):
                self._varying.add(part.var)
            elif isinstance(part, prim.PrimCall):
                is_address = prim.intrinsic_name(part) == "address_of"
                for arg in part.args:
                    subject = arg.buffer if is_address and isinstance(arg, BufferLoad) else arg
                    if isinstance(subject, Var) and _is_memory(subject):
                        self._escaped = self._escaped if subject in self._private else subject

    def _record(self, access: BufferLoad | tir.BufferStore, known: Analyzer) -> None:
        indices = []
        for index in substitute(access.indices, self._values):
            if isinstance(index, prim.Ramp) and isinstance(index.lanes, prim.IntImm):
                lane, known = Var("lane", index.base.ty), known.assuming(True)
                known.bind(lane, 0, index.lanes)
                self._varying.add(lane)
                index = index.base + lane * index.stride
            indices.append(index)
        found = _Access(tuple(indices), known, isinstance(access, tir.BufferStore))
        self._accesses.setdefault(access.buffer, []).append(found)

    def _is_invariant(self, expr: Expr) -> bool:
        return self._varying.isdisjoint(variables(expr)) and not reads_memory(expr)

    def _inverses(self, access: _Access, var: Var) -> Iterator[Hashable]:
        """The ways to compute `var` from the indices, each as a hashable record of its steps."""
        known, goal = access.known, access.known.polynomial(var)
        if var not in self._varying or goal.constant is not None:
            yield "one iteration"
        pending: list[tuple[Polynomial, Hashable]] = [
            (known.polynomial(index), axis)
            for axis, index in enumerate(access.indices)
            if index.dtype.is_integer and index.dtype.lanes == 1
        ]
        found: dict[Hashable, Hashable] = {}
        remainders: list[tuple[prim.FloorMod, Hashable]] = []
        for value, steps in pending:
            if value == goal:
                yield steps
            elif value.key not in found:
                found[value.key] = steps
                pending += self._digits(value, steps, known)
                expr = known.expression(value)
                if isinstance(expr, prim.FloorMod) and self._is_invariant(expr.b):
                    remainders.append((expr, steps))
                for low, how in remainders:
                    high = found.get(known.polynomial(low.a // low.b).key)
                    if high is not None and known.polynomial(low.a).key not in found:
                        pending.append((known.polynomial(low.a), ("join", high, _key(low.b), how)))

    def _digits(
        self, value: Polynomial, steps: Hashable, known: Analyzer
    ) -> Iterator[tuple[Polynomial, Hashable]]:
        """Simpler values that follow from `value`: `i` and `j` from `i * 8 + j` if `j < 8`."""
        offset, scales = Polynomial(), []
        for monomial, coefficient in value.items():
            factors = [known.expression(Polynomial({(number,): 1})) for number in monomial]
            fixed = [factor for factor in factors if self._is_invariant(factor)]
            if len(fixed) == len(factors):
                offset[monomial] = coefficient
            else:
                scales.append(math.prod(fixed, start=scalars.cast(coefficient, INT64)))
        expr = known.expression(value)
        for scale in scales:
            if known.decide(scale == 0) is False and known.decide(scale == 1) is not True:
                high, low = known.polynomial(expr // scale), known.polynomial(expr % scale)
                if _unknowns(high) | _unknowns(low) <= _unknowns(value):
                    yield high, ("//", steps, _key(scale))
                    yield low, ("%", steps, _key(scale))
        if offset and scales:
            yield value.plus(offset, -1), ("-", steps, _key(known.expression(offset)))


def _unknowns(value: Polynomial) -> set[int]:
    return {number for monomial in value for number in monomial}


def _key(expr: Expr) -> Hashable:
    """Equal for expressions that are written alike, with the same variables."""
    return structural_hash(expr), *map(id, variables(expr))
