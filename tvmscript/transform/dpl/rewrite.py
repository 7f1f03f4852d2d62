"""Rewriters: a pattern, and what to put in the place of its matches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from operator import or_
from typing import TypeAlias, overload

from tvmscript.builder.emitter import NEEDS_A_BINDING
from tvmscript.ir.core import Expr, TupleType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import (
    Binding,
    ExprLike,
    Function,
    Tuple,
    TupleGetItem,
    as_expr,
)
from tvmscript.ir.traversal import collector_paused, rewrite, variables
from tvmscript.ops.rules import type_of
from tvmscript.transform.dpl.context import PatternContext
from tvmscript.transform.dpl.matching import Match, values_of
from tvmscript.transform.dpl.pattern import DFPattern, OrPattern, TuplePattern, WildcardPattern
from tvmscript.transform.dpl.replacing import replace_in_module, replace_values
from tvmscript.transform.dpl.templates import Template
from tvmscript.transform.ordering import producers
from tvmscript.transform.passes import Pass, PassContext, PassInfo

Matches: TypeAlias = dict[DFPattern, Expr]
# It may return None, or the expression that it was given, to leave a match alone.
Callback: TypeAlias = Callable[[Expr, Matches], "ExprLike | None"]
_NEAR = 16  # Bindings.


class _Run:
    """Bindings that may be reordered, and the new values that have been chosen for them."""

    def __init__(self, bindings: Sequence[Binding], mod: IRModule | None) -> None:
        self.bindings, self.mod = bindings, mod
        self.chosen: dict[Var, Expr] = {}
        self.values = values_of(bindings)
        self._holders = {
            id(each.value): each.var
            for each in reversed(bindings)
            if isinstance(each.value, NEEDS_A_BINDING)
        }

    @cached_property
    def places(self) -> dict[Var, int]:
        return {binding.var: at for at, binding in enumerate(self.bindings)}

    @cached_property
    def _ancestors(self) -> dict[Var, int]:
        masks = [1 << at for at in range(len(self.bindings))]
        for at, needed in enumerate(producers(self.bindings)):
            masks[at] = reduce(or_, map(masks.__getitem__, needed), masks[at])
        return dict(zip(self.places, masks))

    def mask(self, bound: Iterable[Var]) -> int:
        """A bit for the binding of each of these variables."""
        return sum(1 << self.places[var] for var in bound)

    def needed_by(self, exprs: Sequence[Expr]) -> int:
        """A bit for each binding that must come before `exprs`."""
        used = variables([self.by_name(each) for each in exprs])
        return reduce(or_, (self._ancestors.get(var, 0) for var in used), 0)

    def candidates(self) -> Iterator[Binding]:
        """An alias is none: its value is matched where it is computed."""
        for each in self.bindings:
            if each.var not in self.chosen and not isinstance(each.value, Var):
                yield each

    def release(self, replaced: Iterable[Var]) -> None:
        """The old values of these variables are gone, so nothing sees them in this round."""
        for var in replaced:
            self._holders.pop(id(self.values.pop(var, None)), None)

    def by_name(self, expr: ExprLike) -> Expr:
        """`expr`, with variables for the values that the bindings compute already."""

        def enter(part: Node) -> bool:
            return not (id(part) in self._holders or part.is_closed or isinstance(part, Var))

        return rewrite(as_expr(expr), lambda part: self._holders.get(id(part), part), enter)

    def outcome(self, func: Callback, expr: Expr, matches: Matches) -> Expr | None:
        """What `func` wants in place of `expr`, if anything."""
        if isinstance(func, Template):
            operands = {p: self.by_name(matches[p]) for p in func.inputs if p in matches}
            return func(expr, operands)
        result = func(expr, matches)
        return None if result is None or result is expr else as_expr(result)

    def choose(self, func: Callback, var: Var, result: Expr) -> None:
        result = func.linked(result, self.mod) if isinstance(func, Template) else result
        self.release([var])
        self.chosen[var] = self.by_name(result)


class PatternMatchingRewriter(Pass):
    """Called on a function or a module, it replaces matches until none is left. `a | b` applies
    both, and prefers `a`."""

    info = PassInfo(0, "PatternMatchingRewriter")

    @staticmethod
    def from_pattern(pattern: DFPattern, func: Callback) -> PatternMatchingRewriter:
        """Replace each match by `func(expr, matches)`. A tuple pattern also matches values that
        no tuple holds together. If `func` declines one side of a `|`, the other is tried."""
        if isinstance(pattern, OrPattern):

            def with_whole(expr: Expr, matches: Matches) -> ExprLike | None:
                return func(expr, {**matches, pattern: expr})

            first, second = (
                PatternMatchingRewriter.from_pattern(side, with_whole)
                for side in (pattern.left, pattern.right)
            )
            return first | second
        written = ExprPatternRewriter(pattern, func)
        if type(pattern) is not TuplePattern:
            return written
        apart = TupleRewriter(pattern.fields, func)
        apart.whole = pattern
        return written | apart

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        """Replace what the function `pattern` computes by the body of `replacement`."""
        template = Template(mod)
        return PatternMatchingRewriter.from_pattern(template.pattern, template)

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return (
            OrRewriter(self, other)
            if isinstance(other, PatternMatchingRewriter)
            else NotImplemented
        )

    @overload
    def __call__(self, obj: Function) -> Function: ...
    @overload
    def __call__(self, obj: IRModule) -> IRModule: ...
    def __call__(self, obj: Function | IRModule) -> Function | IRModule:
        if isinstance(obj, IRModule):
            return super().__call__(obj)
        if isinstance(obj, Function):
            with collector_paused():
                return replace_values(obj, self._new_values)
        message = f"a rewriter takes a Relax function or a module, not a {type(obj).__name__}"
        raise IRError("not-a-function", message)

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        return replace_in_module(mod, lambda mod: partial(self._new_values, mod=mod))

    def _new_values(
        self, bindings: Sequence[Binding], mod: IRModule | None = None
    ) -> dict[Var, Expr]:
        run = _Run(bindings, mod)
        self._choose(run)
        return run.chosen

    def _choose(self, run: _Run) -> None:
        raise NotImplementedError("make a rewriter with from_pattern or from_module")


class OrRewriter(PatternMatchingRewriter):
    def __init__(self, lhs: PatternMatchingRewriter, rhs: PatternMatchingRewriter) -> None:
        self.lhs, self.rhs = lhs, rhs

    def _choose(self, run: _Run) -> None:
        self.lhs._choose(run)
        self.rhs._choose(run)


class ExprPatternRewriter(PatternMatchingRewriter):
    """Rewrites each binding whose value matches."""

    def __init__(self, pattern: DFPattern, func: Callback) -> None:
        if not isinstance(pattern, DFPattern) or not callable(func):
            message = f"expected a pattern and a function, not {pattern!r} and {func!r}"
            raise IRError("not-a-pattern", message)
        self.pattern, self.func = pattern, func

    def _choose(self, run: _Run) -> None:
        for binding in run.candidates():
            matches = self.pattern.extract_matched_expr(binding.value, run.values)
            result = matches and run.outcome(self.func, binding.value, matches)
            if isinstance(result, Expr):
                run.choose(self.func, binding.var, result)


class TupleRewriter(PatternMatchingRewriter):
    """Rewrites together bindings that match the fields of a tuple pattern, the latest first."""

    def __init__(self, patterns: Sequence[DFPattern], func: Callback) -> None:
        self.patterns, self.func = patterns, func
        self.whole = TuplePattern(patterns)  # Its key in the matches.

    def _choose(self, run: _Run) -> None:
        free = [binding.var for binding in run.candidates()]
        choices = [[var for var in free if each.match(var, run.values)] for each in self.patterns]
        if not choices or not all(choices):
            return
        # Groups that lie apart cannot come to depend on each other. The rest wait for a round.
        end = len(run.bindings)
        for last in reversed(free):
            groups = self._groups(run, choices, last) if run.places[last] < end else ()
            for members, matches in groups:
                written = Tuple(members)
                result = run.outcome(self.func, written, {**matches, self.whole: written})
                if result is None or run.needed_by([result]) & run.mask(members):
                    continue
                whole = Var("lv", TupleType(map(type_of, members)))
                run.choose(self.func, whole, result)
                run.release(members)
                run.chosen |= {var: TupleGetItem(whole, at) for at, var in enumerate(members)}
                end = min(map(run.places.__getitem__, members))
                break

    def _groups(
        self, run: _Run, choices: list[list[Var]], last: Var
    ) -> Iterator[tuple[list[Var], Matches]]:
        """The matches that end at `last`: the closest first, and of those the one in order."""
        searches = []
        for at, field in enumerate(self.patterns):
            match = Match(run.values)
            if match.add(field, last):  # It comes first, since it settles what the fields share.
                inputs = [value for p, value in match.found.items() if type(p) is WildcardPattern]
                barred = run.needed_by(inputs) | -1 << run.places[last]
                options = [[v for v in each if not barred >> run.places[v] & 1] for each in choices]
                searches.append((match, [*options[:at], [last], *options[at + 1 :]]))

        def distance(group: tuple[list[Var], Matches]) -> tuple[list[int], list[int]]:
            places = [run.places[var] for var in group[0]]
            return sorted(-at for at in places), places

        # Partners are mostly near, and trying all of them takes quadratic time.
        tried = 0
        for reach in (_NEAR, len(run.bindings)):
            start = run.places[last] - reach
            groups = [
                (members, dict(match.found))
                for match, options in searches
                for members in match.assignments(
                    self.patterns, [[v for v in each if run.places[v] >= start] for each in options]
                )
                if run.places[last] - min(map(run.places.__getitem__, members)) >= tried
            ]
            yield from sorted(groups, key=distance)
            tried = reach + 1


def rewrite_call(pattern: DFPattern, rewriter: Callback, func: Function) -> Function:
    """`func` with each match of `pattern` replaced by `rewriter(expr, matches)`."""
    return PatternMatchingRewriter.from_pattern(pattern, rewriter)(func)


BindingsCallback: TypeAlias = Callable[[dict[DFPattern, Var], dict[Var, Expr]], Mapping[Var, Expr]]


class _ContextRewriter(PatternMatchingRewriter):
    def __init__(self, context: PatternContext, func: BindingsCallback) -> None:
        self.context, self.func = context, func

    def _choose(self, run: _Run) -> None:
        """Takes matches while they are apart from the earlier ones. The next one that is not
        could be preceded by a match of the new values, so it waits for another round."""
        values = {binding.var: binding.value for binding in run.bindings}
        users = {edge.user for edge in self.context.edges}
        taken: set[Var] = set()
        for matches in self.context.matches_in(run.bindings):
            if any(matches[user] in run.chosen for user in users):
                continue  # That value is gone.
            if not taken.isdisjoint(matches.values()):
                return
            wanted = self.func(dict(matches), dict(values))
            for key in wanted.keys() - values.keys():
                message = f"the rewriter gives a value to {key!r}, which the block does not bind"
                raise IRError("bad-rewrite", message)
            wanted = {var: value for var, value in wanted.items() if value is not values[var]}
            if not wanted:
                return
            run.release(wanted)
            run.chosen |= {var: run.by_name(value) for var, value in wanted.items()}
            taken.update(matches.values(), wanted)


def rewrite_bindings(ctx: PatternContext, rewriter: BindingsCallback, func: Function) -> Function:
    """`func` once `ctx` matches no more. `rewriter(matches, bindings)` gets the variable of each
    pattern and the value of each variable, and returns new values for some of those."""
    return _ContextRewriter(ctx, rewriter)(func)
