"""Loops, as functions that end by calling themselves.

A carried value may change its shape, so the body is traced until the forms of those stay the same.
A sequence that is carried grows in place, in the run time's growing caches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from tvmscript.importers import forms, random, sequences
from tvmscript.importers.arrays import Array, R, constant, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.control_flow import (
    Body,
    as_test,
    conditional,
    decided,
    emitter,
    packed,
    unpacked,
)
from tvmscript.importers.forms import Form, RunForm, TensorForm, Value
from tvmscript.importers.lifting import Recursion, free_name, pure_call
from tvmscript.importers.sequences import Segments, Stacked
from tvmscript.importers.shapes import integer
from tvmscript.ir import scalars
from tvmscript.ir.core import ANY, Expr, TupleType, Type, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import variables, walk
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, TensorType
from tvmscript.ops.system.calls import call_packed

# From the round's number and the carried values: whether to go on, and the next of those.
Round: TypeAlias = Callable[[Dim, list[Value]], tuple["Array | None", Sequence[Value]]]

_MOST_UNROLLED = 4
_ENDLESS = 1 << 40  # Exporters give a `while` the largest integer as its trip count.


def trip_count(limit: Array) -> Dim | None:
    """None if it is so large that it will not be reached."""
    if limit.known is None or not limit.may_fold:
        return integer(R.clip(limit.astype(INT64), 0, _ENDLESS), is_size=True)
    trips = current().size(scalars.maximum(integer(limit), 0))
    return None if isinstance(trips, int) and trips >= _ENDLESS else trips


def loop(
    body: Round,
    carried: Sequence[Value],
    trips: Dim | None = None,
    condition: Array | None = None,
    collected: int = 0,
) -> list[Value]:
    """The carried values after at most `trips` rounds, each of which starts only if `condition`
    holds: at first the one given, and then the one from `body`. None always holds.

    After the carried values, `body` gives `collected` more tensors. Those of all rounds are
    stacked, and follow the carried values in the result. It may raise `Undecided`.
    """

    def collecting(number: Dim, state: list[Value]) -> tuple[Array | None, list[Value]]:
        with random.in_round(number):
            goes_on, values = body(number, state[: len(carried)])
        if len(values) != len(state):
            raise IRError("bad-model", f"its body gives {len(values)} values, not {len(state)}")
        grown: list[Value] = []
        for earlier, new in zip(state[len(carried) :], values[len(carried) :]):
            if not (isinstance(earlier, list) and isinstance(new, Array)):
                raise IRError("bad-model", "only tensors can be collected from each round")
            grown.append([*earlier, new])
        return _unless_true(goes_on), [*values[: len(carried)], *grown]

    state: list[Value] = [*carried, *([] for _ in range(collected))]
    state = _Loop(collecting, trips).from_round(0, _unless_true(condition), state)
    stacked = (sequences.stack(each, 0) for each in state[len(carried) :] if isinstance(each, list))
    return [*state[: len(carried)], *stacked]


def _unless_true(condition: Array | None) -> Array | None:
    return None if condition is None or decided(as_test(condition)) else condition


def _flag(condition: Array | None) -> Array:
    return constant(True) if condition is None else condition.astype(BOOL).reshape()


@dataclass
class _Trace:
    """One round of a loop, for carried values of some forms."""

    number: Var
    params: list[Var]  # The condition if there is one, then the carried tensors and caches.
    body: Body
    views: int  # So many of its first bindings view the caches and name their sizes, in pairs.
    before: list[Value]
    after: Sequence[Value]
    goes_on: Array | None


@dataclass
class _Loop:
    round: Round
    trips: Dim | None

    def from_round(self, first: int, condition: Array | None, state: list[Value]) -> list[Value]:
        def one_by_itself() -> list[Value]:
            goes_on, after = self.round(first, state)
            return self.from_round(first + 1, goes_on, list(after))

        if isinstance(self.trips, int) and 0 < self.trips <= _MOST_UNROLLED:
            if first == self.trips:
                return state
            if condition is None:
                return one_by_itself()
        try:
            return self._as_function(first, condition, state)
        except forms.Mismatch:
            if first >= _MOST_UNROLLED:
                message = "a value that the loop carries keeps changing its rank or its dtype"
                raise IRError("unknown-rank", message) from None
        # A loop often starts from a scalar or an empty optional, which the first round replaces.
        is_early = constant(True) if self.trips is None else scalar(first) < scalar(self.trips)
        goes_on = constant(True) if condition is None else condition
        return conditional(
            is_early, lambda: conditional(goes_on, one_by_itself, lambda: state), lambda: state
        )

    def _as_function(self, first: int, condition: Array | None, state: list[Value]) -> list[Value]:
        visible, is_counted = set(emitter().scopes.visible), condition is None
        common = [forms.form_of(value, visible) for value in state]
        module, functions = emitter().module, set(emitter().module.definitions)
        while True:
            trace = self._traced(common, is_counted)
            with trace.body.opened():
                found = [forms.form_of(value, visible) for value in trace.after]
                wider = list(map(forms.joined, common, found))
            if _outline(wider) == _outline(common) and not (
                is_counted and trace.goes_on is not None
            ):
                break
            for name in module.definitions.keys() - functions:  # Those of the loops in the body.
                del module[name]
            common, is_counted = wider, is_counted and trace.goes_on is None
        if is_counted and self.trips is None:
            raise IRError("bad-model", "the loop never ends")
        start = [] if is_counted else [_flag(condition)]
        results = unpacked(self._call(trace, common, first, start, state), common)
        if is_counted and self.trips is not None:
            rounds = self.trips - first if first == 0 else scalars.maximum(self.trips - first, 0)
            for at, initial in enumerate(state):
                results[at] = _counted(results[at], initial, _added(trace, at), rounds, visible)
        return results

    def _traced(self, common: list[Form], is_counted: bool) -> _Trace:
        builder = current()
        number = builder.symbol("round")
        if self.trips is not None and not builder.facts.can_prove(self.trips == 0):
            builder.facts.bind(number, 0, self.trips)
        params = [] if is_counted else [Var("goes_on", TensorType((), BOOL))]
        carried = [[_parameter(form, each) for each in forms.tensor_forms(form)] for form in common]
        params += [var for own in carried for var in own]
        body = Body([Var("number", ShapeType([number])), *params], allows_effects=True)
        with body.opened():
            before = [forms.rebuilt(f, _contents(own, f)) for f, own in zip(common, carried)]
            views = len(emitter().bodies[-1].bindings)
            goes_on, after = self.round(number, list(before))
        return _Trace(number, params, body, views, before, after, goes_on)

    def _call(
        self, trace: _Trace, common: list[Form], first: int, start: list[Array], state: list[Value]
    ) -> Expr:
        """Add the loop's function to the module, and give the call that runs it."""
        builder, params = current(), iter(trace.params[len(start) :])
        carried = [[next(params) for _ in forms.tensor_forms(form)] for form in common]
        with trace.body.opened():
            following = [ShapeExpr([trace.number + 1]), *(_flag(trace.goes_on).expr for _ in start)]
            for at, (form, own) in enumerate(zip(common, carried)):
                if isinstance(form, RunForm) and (added := _added(trace, at)) is not None:
                    rows = forms.flattened(added, form)
                    following += (_cache("append", c, x.expr) for c, x in zip(own, rows))
                else:
                    following += _arguments(trace.after[at], form)
        _drop_unused_views(trace, following)
        head, end = Body(trace.body.params), Body(trace.body.params, allows_effects=True)
        with end.opened():
            results = [x.expr for pair in zip(carried, common) for x in _contents(*pair)]
        with head.opened():
            test = _test(trace, self.trips, bool(start))
        types = [_type(each) for form in common for each in forms.tensor_forms(form)]
        is_pure = not any(isinstance(form, RunForm) for form in common)
        function = Recursion(
            free_name(f"{builder.hint}_{'loop' if is_pure else 'round'}"),
            trace.body.params,
            types[0] if len(types) == 1 else TupleType(tuple(types)),
            is_pure,
        )
        function.define(head, test, trace.body, following, end, packed(results))

        def started() -> Expr:
            given = [each for pair in zip(state, common) for each in _arguments(*pair)]
            return function.call([ShapeExpr([first]), *(x.expr for x in start), *given])

        if is_pure:
            return started()
        # Nothing else sees the caches, so a function that makes them and runs the loop is pure.
        with (whole := Body(allows_effects=True)).opened():
            result = emitter().bind(started(), "result")
        return pure_call(free_name(f"{builder.hint}_loop"), whole, result, function.result)


def _drop_unused_views(trace: _Trace, following: list[Expr]) -> None:
    """Most rounds only add to a sequence. Nothing else would remove a call with effects."""
    views, rest = trace.body.bindings[: trace.views], trace.body.bindings[trace.views :]
    used = {part for part in walk([rest, following]) if isinstance(part, Var)}
    used -= emitter().scopes.visible
    pairs = zip(views[::2], views[1::2])
    needed = (p for p in pairs if {p[1].var, *variables(p[1].var.ty)} & used)
    trace.body.bindings = [*chain.from_iterable(needed), *rest]


def _test(trace: _Trace, trips: Dim | None, has_condition: bool) -> Expr:
    """Whether a round starts. The analyser takes it that it does, so it is not asked."""
    if trips is None:
        return trace.params[0]
    if not has_condition:
        return trace.number < trips
    return (trace.number < trips) & (integer(Array.of(trace.params[0]), is_size=True) > 0)


def _outline(common: list[Form]) -> list[tuple[type, list[list[bool]]]]:
    """Forms only get wider, so this tells whether they have."""
    parts = ([*form] if isinstance(form, RunForm) else forms.tensor_forms(form) for form in common)
    return [
        (type(form), [[dim is None for dim in each.pattern] for each in own])
        for form, own in zip(common, parts)
    ]


def _added(trace: _Trace, at: int) -> Segments | None:
    """What a round puts at the end of a sequence, if that is all that it does to it."""
    before, after = trace.before[at], trace.after[at]
    if not (isinstance(before, list) and isinstance(after, list)) or len(after) < len(before):
        return None
    return after[len(before) :] if all(a is b for a, b in zip(before, after)) else None


def _counted(
    result: Value, initial: Value, added: Segments | None, rounds: Dim, visible: set[Var]
) -> Value:
    """A sequence with its length stated, if each round adds as many tensors."""
    if added is None or not (isinstance(result, list) and isinstance(initial, list)):
        return result
    if len(result) != 1 or not all(isinstance(each, Array) for each in added):
        return result
    run, length = result[0], sequences.length(initial) + rounds * len(added)
    if not isinstance(run, Array):
        held = run.data if isinstance(run, Stacked) else run.shapes
        current().note_equal(length, held.shape[0])
    return result


def _type(form: TensorForm) -> TensorType:
    dims = [dim for dim in form.pattern if dim is not None]
    is_known = len(dims) == len(form.pattern)
    return TensorType(dims if is_known else None, form.dtype, ndim=len(form.pattern))


# Caches


def _cache(verb: str, *args: Expr | int, ty: Type = ANY) -> Var:
    call = call_packed(f"vm.builtin.attention_kv_cache_{verb}", *args, ty_args=ty)
    return current().block_builder.emit(call, "rows" if verb == "view" else "cache")


def _parameter(form: Form, tensor: TensorForm) -> Var:
    if isinstance(form, RunForm):
        return Var("cache", ANY)
    return Var("carried", TensorType(forms.named_dims(tensor), tensor.dtype))


def _arguments(value: Value, form: Form) -> list[Expr]:
    tensors = forms.flattened(value, form)
    if not isinstance(form, RunForm):
        return [x.expr for x in tensors]
    return [_cache("create", x.expr, ShapeExpr(x.shape), -1) for x in tensors]


def _contents(params: list[Var], form: Form) -> Iterator[Array]:
    for var, own in zip(params, forms.tensor_forms(form)):
        if isinstance(form, RunForm):
            var = current().with_dims(_cache("view", var, ty=_type(own)), own.pattern)
        yield Array.of(var)
