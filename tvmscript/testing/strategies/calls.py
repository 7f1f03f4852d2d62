"""Calls of operators in a program: alone, and in the patterns that passes rewrite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeGuard

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.relax import Constant, TupleGetItem
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import TensorType
from tvmscript.ops import Operator
from tvmscript.parser import R
from tvmscript.testing.strategies.dice import Dice
from tvmscript.testing.strategies.drafts import Draft, Operand
from tvmscript.testing.strategies.operators import Repertoire
from tvmscript.testing.strategies.proposals import Wish, constant, passes_trial, propose, vary

# Where a pattern starts: at a new parameter of some rank, at a constant, or at a value at hand,
# counted from the latest.
_RANKS = (1, 2, 3, 0, 4, 2, 2, 3, 3, 3, 3, 4, 4)
_CONSTANT_RANKS = (2, 3)
_RECENT = (0, 0, 0, 0, 1, 1, 2, 3, 5)
SOURCES = len(_RANKS) + len(_CONSTANT_RANKS) + len(_RECENT)


def is_known(ty: Type | None) -> TypeGuard[TensorType]:
    return isinstance(ty, TensorType) and ty.dims is not None and ty.dtype is not None


def tensor_type(tensor: Var) -> TensorType:
    assert isinstance(tensor.ty, TensorType)
    return tensor.ty


class Made(NamedTuple):
    """A call that is in the program: its `draft`, the `subject` that it took, and the tensors of
    known type that it gives."""

    draft: Draft
    subject: Operand | None
    results: list[Operand]


class Budget:
    """How many more statements a program may have."""

    def __init__(self, left: int) -> None:
        self.left = left


class Caller:
    """Emits calls. `values` are the variables in scope, the latest first, and `sizes` the symbolic
    dimensions. It appends to `params` the parameters that it finds it needs, and to `kept` the
    values that are to be results though they have a user."""

    dice: Dice  # Those of the statement that is being written.

    def __init__(
        self,
        repertoire: Repertoire,
        budget: Budget,
        emitter: Emitter,
        params: list[Var],
        sizes: Sequence[Var],
    ) -> None:
        self.repertoire, self.budget = repertoire, budget
        self.emitter, self.params, self.sizes = emitter, params, sizes
        self.values: list[Var] = []
        self.kept: list[Var] = []

    # Values

    def emit(self, expr: Expr) -> list[Var]:
        """Bind `expr` for later calls to use; of a tuple, also bind some fields, and give those."""
        for param in self.params:
            if param not in self.emitter.scopes.visible:  # A branch asked for it, and has ended.
                self.emitter.scopes.define(param)
        var = self.emitter.bind(self.emitter.normalize(expr))
        self.values.insert(0, var)
        if not isinstance(var.ty, TupleType) or not var.ty.fields:
            return [var]
        indices = list(range(len(var.ty.fields)))
        if len(indices) > 4 or self.dice.chance(0.4):
            indices = self.dice.sample(indices, min(len(indices), self.dice.randint(1, 3)))
        return [field for at in indices for field in self.emit(TupleGetItem(var, at))]

    def parameter(self, ty: Type) -> Var:
        param = Var(f"x{len(self.params)}", ty)
        self.params.append(param)
        self.emitter.scopes.define(param)
        self.values.append(param)
        return param

    def tensor(self, suits: Callable[[TensorType], bool] = lambda _: True) -> Var:
        """A variable in scope whose shape and dtype are known, and whose type `suits`."""
        found = [var for var in self.values if is_known(var.ty) and suits(var.ty)]
        if found:
            return found[self.dice.choice(_RECENT) % len(found)]
        return self.parameter(TensorType((2,), FLOAT32))

    def is_in_signature(self, ty: TensorType) -> bool:
        return set(variables(ty)) <= set(self.sizes)

    def operand(self, ty: TensorType) -> Expr:
        """A tensor of the type `ty`: one at hand, a constant or a new parameter."""
        alike = [var for var in self.values if var.ty == ty]
        if alike and self.dice.chance(0.7):
            return alike[self.dice.choice(_RECENT) % len(alike)]
        if ty.is_closed and self.dice.chance(0.3):
            return self._expression(constant(self.dice, ty.dims or (), ty.dtype or FLOAT32))
        return self.parameter(ty)

    def _expression(self, operand: Operand) -> Expr:
        value = self.parameter(operand.ty) if operand.value is None else operand.value
        if isinstance(value, Constant) and self.dice.chance(0.15):
            return self.emitter.bind(value)
        return self.emit(R.clip(value, *operand.bounds))[0] if operand.bounds else value

    # Calls

    def _at_hand(self) -> list[Operand]:
        return [Operand.of(var) for var in self.values if is_known(var.ty)]

    def _add(self, draft: Draft, subject: Operand | None = None) -> Made:
        @cache
        def placed(operand: Operand) -> Operand:
            if operand.is_placed:
                return operand
            return replace(operand, value=self._expression(operand), is_placed=True)

        self.budget.left -= 1
        operands = list(draft.operands())
        draft = draft.with_operands(placed)
        results = self.emit(draft.call())
        main = placed(subject if subject in operands else operands[0]) if operands else None
        return Made(draft, main, [Operand.of(var) for var in results if is_known(var.ty)])

    def _try(self, declared: Operator, wish: Wish) -> Made | None:
        if self.budget.left <= 0:
            return None
        draft = propose(self.dice, declared, self._at_hand(), wish)
        return draft and self._add(draft, wish.subject)

    def start(self, declared: Operator, source: int) -> Made:
        """The first call of a pattern. `source`, less than `SOURCES`, says what it takes."""
        dice, at_hand, subject = self.dice, self._at_hand(), None
        ranks = _RANKS + _CONSTANT_RANKS
        if source >= len(ranks) and at_hand:
            subject = at_hand[_RECENT[source - len(ranks)] % len(at_hand)]
        elif len(_RANKS) <= source < len(ranks):
            dims = tuple(dice.extent() for _ in range(ranks[source]))
            subject = constant(dice, dims, dice.dtype())
        draft = subject and propose(dice, declared, at_hand, Wish(subject))
        draft = draft or propose(dice, declared, at_hand, Wish(rank=ranks[source % len(ranks)]))
        assert draft is not None
        return self._add(draft, subject)

    def _then(self, made: Made | None, declared: Operator, undoes: bool = False) -> Made | None:
        """A call that takes the result of `made`, which now and then has a second user."""
        if not made or not made.results:
            return None
        dice, (subject, *others) = self.dice, made.results
        if not others and dice.chance(0.25):  # As in (a + b) - b, or where(a > b, b, a).
            others = [each for each in made.draft.operands() if not each.is_limited]
            dice.shuffle(others)
        like = made.draft.arguments
        if declared is not made.draft.declared:
            like = {name: like[name] for name in ("axis",) if name in like}
        user = self._try(declared, Wish(subject, 0, others, like, made.subject, undoes))
        way = dice.random() if user else 1
        if way < 0.1:
            self._try(self._related(declared), Wish(subject))
        elif way < 0.2 and isinstance(subject.value, Var):
            self.kept.append(subject.value)
        return user

    def _related(self, declared: Operator) -> Operator:
        is_paired = self.dice.chance(0.8 if len(self.repertoire.by_name) > 8 else 0.3)
        among = self.repertoire.followers(declared) if is_paired else self.repertoire.weighted
        return self.dice.choice(among)

    def _another(self, declared: Operator) -> Operator:
        """A related operator; if there is any, not the same, which has its own pattern."""
        draws = (self._related(declared) for _ in range(6))
        return next((each for each in draws if each is not declared), declared)

    def _join(self, made: Made, other: Made | None) -> None:
        """A call that takes the results of both."""
        joints = self.repertoire.among("add add multiply subtract concat concat matmul maximum")
        if joints and other and made.results and other.results:
            self._try(self.dice.choice(joints), Wish(made.results[0], others=other.results[:1]))

    # Patterns, each of which goes on from a first call

    def alone(self, first: Made) -> None:
        """f(x)"""

    def repeated(self, first: Made) -> None:
        """f(f(x)), with attributes that partly agree; often deeper."""
        last: Made | None = first
        for _ in range(self.dice.choice([1, 1, 2, 2, 3])):
            last = self._then(last, first.draft.declared, undoes=self.dice.chance(0.2))

    def paired(self, first: Made) -> None:
        """g(f(x)), where g is related to f, and may give the type of x again."""
        self._then(first, self._another(first.draft.declared), undoes=self.dice.chance(0.3))

    def around(self, first: Made) -> None:
        """f(g(f(x))), where the second f is much like the first; or h(g(f(x)))."""
        declared = first.draft.declared
        if not (second := self._then(first, self._another(declared))):
            return
        if self.dice.chance(0.6):
            last, before = declared, first._replace(results=second.results)
        else:
            last = self._another(second.draft.declared)
            before = second._replace(subject=first.subject)
        self._then(before, last, undoes=self.dice.chance(0.5))

    def twins(self, first: Made) -> None:
        """f(x) beside f(x), the same or different in one thing."""
        if self.budget.left > 0:
            draft = vary(self.dice, first.draft) if self.dice.chance(0.85) else first.draft
            second = self._add(draft)
            if self.dice.chance(0.3):
                self._join(first, second)

    def parallel(self, first: Made) -> None:
        """g(f(x), f(y)), or g(f(x, a), f(x, b)); the two calls of f may differ in one thing."""
        operands = [each for each in first.draft.operands() if not each.is_limited]
        if not operands or self.budget.left <= 0:
            return
        old = self.dice.choice(operands)
        draft = first.draft.replacing({old: Operand(old.dims, old.dtype)})
        if passes_trial(self.dice, draft):
            draft = vary(self.dice, draft) if self.dice.chance(0.4) else draft
            self._join(first, self._add(draft))


PATTERNS: tuple[Callable[[Caller, Made], None], ...] = (
    Caller.alone,
    *[Caller.repeated] * 8,
    *[Caller.paired] * 6,
    *[Caller.twins] * 3,
    *[Caller.parallel] * 2,
    *[Caller.around] * 4,
)
