"""Patterns that span several results, joined by who uses whom."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

from tvmscript.arith import same_dims
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.relax import Binding, BindingBlock, Call, Tuple
from tvmscript.ir.traversal import variables
from tvmscript.transform.dpl.matching import values_of

if TYPE_CHECKING:
    from tvmscript.transform.dpl.pattern import DFPattern

_open: ContextVar[tuple[PatternContext, ...]] = ContextVar("pattern_contexts", default=())


class Edge(NamedTuple):
    producer: DFPattern
    user: DFPattern
    position: int  # Among the user's operands that are variables; -1 for any.
    is_only_use: bool


class DFConstraint:
    """A condition on the variables that the patterns `args` match. The open context takes it."""

    def __init__(self, *args: DFPattern) -> None:
        self.args = args
        if context := PatternContext.current():
            context.constraints.append(self)

    def holds(self, found: Sequence[Var]) -> bool:
        """Whether it holds of those of `args` that have been matched so far."""
        raise NotImplementedError


class SameShapeConstraint(DFConstraint):
    def holds(self, found: Sequence[Var]) -> bool:
        shapes = [getattr(var.ty, "dims", None) for var in found]
        return all(same_dims(shapes[0], shape) for shape in shapes)


class PatternContext:
    """Collects the uses between the patterns that are made inside its `with` block. One that is
    `incremental` starts with those of the context around it."""

    def __init__(self, incremental: bool = False) -> None:
        outer = self.current() if incremental else None
        self.edges: list[Edge] = list(outer.edges) if outer else []
        self.constraints: list[DFConstraint] = list(outer.constraints) if outer else []

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _open.set(_open.get()[:-1])

    @staticmethod
    def current() -> PatternContext | None:
        return next(reversed(_open.get()), None)

    @staticmethod
    def note(edges: Iterable[Edge]) -> None:
        if context := PatternContext.current():
            context.edges += edges

    def match_dfb(self, dfb: BindingBlock) -> dict[DFPattern, Var] | None:
        """The first way to give each pattern a variable of its own from the block, or None."""
        return next(self.matches_in(dfb.bindings), None)

    def matches_in(self, bindings: Sequence[Binding]) -> Iterator[dict[DFPattern, Var]]:
        return _Search(self, bindings).solutions({}) if self.edges else iter(())


def _variable_operands(value: Expr) -> list[Var]:
    if isinstance(value, Call | Tuple):
        parts = (value.op, *value.args) if isinstance(value, Call) else value.fields
        return [var for part in parts for var in _variable_operands(part)]
    return variables(value)


class _Search:
    """Tries patterns from producers to users, so that a matched neighbour leaves few choices."""

    def __init__(self, context: PatternContext, bindings: Sequence[Binding]) -> None:
        self.constraints = context.constraints
        self.operands = {each.var: _variable_operands(each.value) for each in bindings}
        self.users: dict[Var, list[Var]] = {}
        for user, operands in self.operands.items():
            for var in dict.fromkeys(operands):
                self.users.setdefault(var, []).append(user)
        values = values_of(bindings)
        self.matches = cache(lambda pattern, var: pattern.match(var, values))

        self.edges: dict[DFPattern, list[Edge]] = {}
        for edge in context.edges:
            for end in (edge.producer, edge.user):
                self.edges.setdefault(end, []).append(edge)
        used = {edge.user for edge in context.edges}
        pending = sorted(self.edges, key=used.__contains__)[::-1]
        self.order: list[DFPattern] = []
        while pending:
            if (pattern := pending.pop()) not in self.order:
                self.order.append(pattern)
                pending += [e.user for e in reversed(self.edges[pattern]) if e.producer is pattern]

    def solutions(self, found: dict[DFPattern, Var]) -> Iterator[dict[DFPattern, Var]]:
        if len(found) == len(self.order):
            yield found
            return
        pattern, taken = self.order[len(found)], set(found.values())
        for var in self._choices(pattern, found):
            if var not in taken and self.matches(pattern, var):
                extended = {**found, pattern: var}
                if self._is_consistent(pattern, extended):
                    yield from self.solutions(extended)

    def _choices(self, pattern: DFPattern, found: dict[DFPattern, Var]) -> Iterable[Var]:
        for edge in self.edges[pattern]:
            if edge.producer in found:
                return self.users.get(found[edge.producer], ())
            if edge.user in found:
                return dict.fromkeys(self.operands.get(found[edge.user], ()))
        return self.users

    def _is_consistent(self, latest: DFPattern, found: dict[DFPattern, Var]) -> bool:
        for producer, user, position, is_only_use in self.edges[latest]:
            if producer in found and user in found:
                var, operands = found[producer], self.operands.get(found[user], [])
                allowed = operands if position == -1 else operands[position : position + 1]
                if not any(var is each for each in allowed):
                    return False
                if is_only_use and len(self.users[var]) > 1:
                    return False
        return all(
            constraint.holds([found[arg] for arg in constraint.args if arg in found])
            for constraint in self.constraints
            if latest in constraint.args
        )
