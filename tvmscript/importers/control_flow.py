"""Branches.

One that the sizes decide leaves only its own side. Relax needs to know ranks, so where the sides
give different ones, all that follows the branch is emitted once for each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeAlias

from tvmscript.builder.emitter import Emitter
from tvmscript.importers import forms, sequences
from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import current, identifier
from tvmscript.importers.checks import check
from tvmscript.importers.forms import Form, TensorForm, Value
from tvmscript.importers.shapes import integer
from tvmscript.ir import prim, relax, scalars
from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import as_dim

Side: TypeAlias = Callable[[], Sequence[Value]]

_DEEPEST_FORK = 4  # Each may double the program.
# Any other error in one side of a branch means that the model fails if it takes that side.
_OUR_LIMITS = ("unsupported", "unknown-rank", "limit", "bad-model")

# How many forks are around us; None while a side is only tried, as far as the next fork.
_forks: ContextVar[int | None] = ContextVar("forks", default=0)


class _NextFork(Exception):
    pass


class Undecided(Exception):
    """The ranks of some values depend on `test`. Whoever goes through the model's operators is to
    `fork`, with the one that raised this and those after it as the rest."""

    def __init__(self, test: Expr) -> None:
        self.test = test


@dataclass(frozen=True)
class Returned:
    """The result of a whole model, where nothing needs to know its rank."""

    expr: Expr


def emitter() -> Emitter:
    return current().block_builder.emitter


class Body:
    """The bindings of a branch or of a function, which may be added to more than once."""

    def __init__(self, params: Sequence[Var] = (), allows_effects: bool | None = None) -> None:
        self.params, self.allows_effects = params, allows_effects
        self.bindings: list[relax.Binding] = []
        with current().inner_scope():
            self.scope = current().scope

    @contextmanager
    def opened(self) -> Iterator[None]:
        builder, hint = current(), current().hint
        emitter().begin_body(self.params, self.allows_effects)
        try:
            with builder.inner_scope():
                self.splice()
                yield
        finally:
            self.bindings, builder.hint = emitter().bodies[-1].bindings, hint
            emitter().end_body(relax.Tuple(()))

    def splice(self) -> None:
        """Emit the bindings here."""
        current().scope = self.scope
        for binding in self.bindings:
            emitter().add_binding(binding)

    def closed(self, result: Expr) -> relax.SeqExpr:
        emitter().begin_body(self.params, self.allows_effects)
        for binding in self.bindings:
            emitter().add_binding(binding)
        return emitter().end_body(result)


def as_test(condition: Array) -> Expr:
    """A tensor of one truth value as what a Relax `if` takes: a scalar where it is known."""
    builder = current()
    if isinstance(condition.size, int) and condition.size != 1:
        raise IRError("shape-mismatch", f"a condition cannot have the shape {condition.shape}")
    if condition.known is not None and condition.may_fold:
        test = scalars.cast(condition.known.item(), BOOL)
        return builder.facts.simplify(substitute(test, builder.scope.equal))
    # It must be the same variable after a fork, where its value is known.
    if (key := ("test of", condition)) not in builder.scope.bound:
        builder.scope.bound[key] = condition.with_shape([1] * condition.ndim).astype(BOOL).expr
    return builder.scope.bound[key]


def _question(test: Expr) -> tuple[Hashable, bool]:
    """A key that a test shares with its opposite, and which of the two it is."""
    if isinstance(test, prim.Not):
        key, holds = _question(test.a)
        return key, not holds
    if isinstance(test, prim.Comparison) and test.a.dtype is INT64:
        kind = {prim.NE: prim.EQ, prim.GE: prim.LT, prim.GT: prim.LE}.get(type(test), type(test))
        return (kind, current().facts.polynomial(test.a - test.b).key), kind is type(test)
    return ("test", repr(test), *variables(test)) if prim.is_prim(test) else _origin(test), True


def _origin(tensor: Expr, depth: int = 8) -> Hashable:
    """Equal for tensors that are computed alike, as a condition is again after a fork."""
    if isinstance(tensor, relax.Constant):
        return tensor.value
    if isinstance(tensor, relax.Tuple):
        return tuple(_origin(field, depth) for field in tensor.fields)
    value = emitter().lookup_binding(tensor) if isinstance(tensor, Var) else None
    if not (depth and isinstance(value, relax.Call) and isinstance(value.op, Op)):
        return tensor if isinstance(tensor, Var) else (repr(tensor), *variables(tensor))
    return value.op.name, repr(value.attrs), *(_origin(arg, depth - 1) for arg in value.args)


def decided(test: Expr) -> bool | None:
    if prim.is_prim(test) and (holds := current().facts.decide(test)) is not None:
        return holds
    key, is_asked = _question(test)
    answer = current().scope.bound.get(key)
    return bool(answer.value) == is_asked if isinstance(answer, prim.IntImm) else None


def _assume(test: Expr, holds: bool) -> None:
    key, is_asked = _question(test)
    current().scope.bound[key] = scalars.constant(holds == is_asked, BOOL)


def _require(test: Expr, holds: bool) -> None:
    """Go on only where `test` comes out as `holds`."""
    fact = test if prim.is_prim(test) else integer(Array.of(test), is_size=True) > 0
    name = f"{current().hint}_takes_{'then' if holds else 'else'}_branch"
    check(fact if holds else scalars.logical_not(fact), identifier(name))
    _assume(test, holds)
    if isinstance(test, prim.EQ if holds else prim.NE) and test.a.dtype is INT64:
        current().note_equal(as_dim(test.a), as_dim(test.b))


def conditional(condition: Array, then: Side, otherwise: Side) -> list[Value]:
    """The values of one side. It may raise `Undecided`."""
    return _branch(as_test(condition), then, otherwise, is_last=False)  # type: ignore[return-value]


def fork(undecided: Undecided, rest: Side, is_last: bool) -> list[Value]:
    """The values of `rest`, emitted for both outcomes. If they are the model's results, and so
    `is_last`, they may be `Returned`."""
    test = undecided.test
    if not emitter().scopes.visible.issuperset(variables(test)):
        raise IRError(
            "unknown-rank", "the rank of a value depends on what a branch or loop computes"
        )
    if (depth := _forks.get()) is None:
        raise _NextFork
    # Mostly the model was written for one of the ranks, and soon fails with the other.
    for holds in (True, False):
        if _soon_fails(test, holds, rest):
            _require(test, not holds)
            return list(rest())
    if depth == _DEEPEST_FORK:
        message = f"the ranks of values depend on more than {_DEEPEST_FORK} conditions"
        raise IRError("limit", message, "fix the size of some free axes")
    with _forked(depth + 1):
        return _branch(test, rest, rest, is_last)  # type: ignore[return-value]


@contextmanager
def _forked(depth: int | None) -> Iterator[None]:
    token = _forks.set(depth)
    try:
        yield
    finally:
        _forks.reset(token)


def _soon_fails(test: Expr, holds: bool, rest: Side) -> bool:
    try:
        with _forked(None):
            return _traced(test, holds, rest) is None
    except _NextFork:
        return False


def _traced(test: Expr, holds: bool, side: Side) -> tuple[Body, Sequence[Value]] | None:
    """None if the model cannot take this side."""
    body = Body()
    try:
        with body.opened():
            _assume(test, holds)
            return body, side()
    except IRError as error:
        if error.code in _OUR_LIMITS:
            raise
        return None


def _branch(test: Expr, then: Side, otherwise: Side, is_last: bool) -> list[Value | Returned]:
    if (holds := decided(test)) is not None:
        return list((then if holds else otherwise)())
    if (first := _traced(test, True, then)) is None:
        _require(test, False)
        return list(otherwise())
    if (second := _traced(test, False, otherwise)) is None:
        _require(test, True)
        return list(then())
    if len(first[1]) != len(second[1]):
        raise IRError("bad-model", f"its branches give {len(first[1])} and {len(second[1])} values")
    try:
        return [*_merged(test, first, second)]
    except forms.Mismatch:
        if not is_last:
            raise Undecided(test) from None
    sides = []
    for body, values in (first, second):
        with body.opened():
            results = [expression(value) for value in values]
        sides.append(body.closed(relax.Tuple(results)))
    whole = emitter().bind(emitter().conditional(test, *sides), "outputs")
    return [Returned(emitter().bind(whole[at], "output")) for at in range(len(first[1]))]


def _shared(a: Value, b: Value) -> sequences.Segments:
    """The start of two sequences, which both sides took from outside."""
    pairs = zip(a, b) if isinstance(a, list) and isinstance(b, list) else ()
    return [pair[0] for pair in takewhile(lambda pair: pair[0] is pair[1], pairs)]


def _merged(test: Expr, *sides: tuple[Body, Sequence[Value]]) -> list[Value]:
    pairs = list(zip(*(values for _, values in sides)))
    if any(isinstance(value, Returned) for pair in pairs for value in pair):
        raise forms.Mismatch
    starts, visible = [_shared(*pair) for pair in pairs], set(emitter().scopes.visible)

    def own(values: Sequence[Value]) -> Iterator[Value]:
        for value, start, (a, b) in zip(values, starts, pairs):
            yield None if a is b else value[len(start) :] if isinstance(value, list) else value

    columns = []
    for body, values in sides:
        with body.opened():
            columns.append([forms.form_of(value, visible) for value in own(values)])
    common, ends = list(map(forms.joined, *columns)), []
    for body, values in sides:
        with body.opened():
            result = packed([x.expr for x in all_flattened(list(own(values)), common)])
        ends.append(body.closed(result))
    found = unpacked(emitter().conditional(test, *ends), common)
    return [
        a if a is b else [*start, *value] if isinstance(value, list) else value
        for value, start, (a, b) in zip(found, starts, pairs)
    ]


def all_flattened(values: Sequence[Value], common: Sequence[Form]) -> list[Array]:
    return [x for pair in zip(values, common) for x in forms.flattened(*pair)]


def packed(tensors: Sequence[Expr]) -> Expr:
    return tensors[0] if len(tensors) == 1 else relax.Tuple(tensors)


def unpacked(whole: Expr, common: Sequence[Form]) -> list[Value]:
    """Bind what `packed` gave, and name the dimensions that vary."""
    builder = current()
    wanted = [each for form in common for each in forms.tensor_forms(form)]
    var = emitter().bind(whole, builder.hint)

    def field(at: int, form: TensorForm) -> Array:
        part = var if len(wanted) == 1 else emitter().bind(var[at], builder.hint)
        return Array.of(builder.with_dims(part, form.pattern))

    tensors = iter([field(*each) for each in enumerate(wanted)])
    return [forms.rebuilt(form, tensors) for form in common]


def expression(value: Value | Returned) -> Expr:
    """A result of the model. A sequence is a tuple, and an empty optional the empty one."""
    if isinstance(value, Array | Returned):
        return value.expr
    if (tensors := sequences.items(value or [])) is None:
        message = "an output is a sequence whose length only the running program knows"
        raise IRError("unsupported", message, "concatenate or stack it in the model")
    return relax.Tuple(x.expr for x in tensors)
