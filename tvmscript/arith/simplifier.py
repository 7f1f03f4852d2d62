"""Any scalar expression of a program, made simpler by what is known where it stands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import permutations
from typing import NamedTuple, Self, TypeVar

from tvmscript.arith.facts import OPPOSITES, SIGNS, Facts, is_fixed, is_index, operand_of
from tvmscript.arith.polynomial import Polynomial
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import BOOL, FLOAT64, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, fold, outside_variables, refolded, rewrite, walk

T = TypeVar("T")
_MOST_TERMS = 32  # Of a conjunction or a disjunction whose terms are compared in pairs.
_MOST_INLINED = 32  # Nodes of a value that takes the place of its variable.
_MOST_COUNTED = 10**9  # Below it, rounding cannot change `ceil(log2(x))`.
_MIRRORED: dict[type, type[prim.Comparison]] = {prim.GT: prim.LT, prim.GE: prim.LE}
_DIVISIONS = (prim.Div, prim.Mod, prim.FloorDiv, prim.FloorMod)


class Options(NamedTuple):
    """The options of StmtSimplify, under TVM's names."""

    transitively_prove_inequalities: bool = False
    convert_boolean_to_and_of_ors: bool = False
    apply_constraints_to_boolean_branches: bool = False


def has_calls(root: object) -> bool:
    return any(type(part) is prim.PrimCall for part in walk(root, outside_variables))


def _cannot_fail(root: object) -> bool:
    """Whether `root` may be evaluated without the conditions that guard it."""
    for part in walk(root, outside_variables):
        divisor = [part.b] if isinstance(part, _DIVISIONS) else []
        risks = part.indices if isinstance(part, BufferLoad) else divisor
        if type(part) is prim.PrimCall or any(type(each) is not prim.IntImm for each in risks):
            return False
    return True


def _size(expr: Expr) -> int:
    def count(part: Node, size_of: Callable[[Node], int]) -> int:
        return 1 if isinstance(part, Var) else 1 + sum(map(size_of, children(part)))

    return fold(expr, count)


def _is_sum(part: Node) -> bool:
    return type(part) in (prim.Add, prim.Sub, prim.Mul) and is_index(part)


def _is_junction(part: Node) -> bool:
    return isinstance(part, prim.Logical) and part.dtype is BOOL


def _terms(kind: type[prim.Logical], expr: Expr) -> list[Expr]:
    """The operands of a run of `and`s, or of `or`s."""
    pending, terms = [expr], []
    while pending:
        part = pending.pop()
        if isinstance(part, kind):
            pending += part.b, part.a
        else:
            terms.append(part)
    return terms


def _joined(kind: type[prim.Logical], terms: Sequence[Expr]) -> Expr:
    neutral = scalars.literal(kind is prim.And)
    return reduce(lambda a, b: scalars.binary(kind, a, b), terms, neutral)


def _clauses(expr: Expr) -> list[list[Expr]] | None:
    """The conjunctive normal form, or None if it would be long."""
    if not isinstance(expr, prim.Logical):
        return [[expr]]
    clauses: list[list[Expr]] = [] if type(expr) is prim.And else [[]]
    for own in map(_clauses, _terms(type(expr), expr)):
        if own is None:
            return None
        clauses = clauses + own if type(expr) is prim.And else [a + b for a in clauses for b in own]
        if len(clauses) > _MOST_TERMS:
            return None
    return clauses


def _as_choice(part: Node) -> Sequence[Expr] | None:
    """The condition and the two values of a choice by one condition."""
    if isinstance(part, prim.Select) and part.condition.dtype is BOOL:
        return part.condition, part.true_value, part.false_value
    if isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) == "if_then_else":
        return part.args
    return None


class Simplifier(Facts):
    """Conditions come out as TVM writes them: with `<` and `<=`, and with `not` moved inside."""

    def __init__(self, options: Options = Options()) -> None:  # noqa: B008
        super().__init__(options.transitively_prove_inequalities)
        self._options = options
        self._values: dict[Var, Expr] = {}

    def clone(self) -> Self:
        copy = super().clone()
        copy._values = dict(self._values)
        return copy

    def define(self, var: Var, value: Expr) -> None:
        """Write `value`, which is simplified, for `var` from here on if it is short and fixed.
        Of the number of bits that TVM's sorts compute, learn the range."""
        is_scalar = prim.is_prim(value) and value.ty == var.ty
        if is_scalar and is_fixed(value) and _size(value) <= _MOST_INLINED:
            self._values[var] = value
        elif isinstance(counted := _bits_of(value), prim.Cast) and is_index(counted.value):
            low, high = self.constant_bounds(counted.value)
            if is_fixed(counted) and low and high and 1 <= low <= high < _MOST_COUNTED:
                least, most = (low - 1).bit_length(), (high - 1).bit_length()
                self.bind(var, least, most - least + 1)

    def simplified(self, root: T) -> T:
        def enter(part: Node) -> bool:
            return not (
                isinstance(part, Var) or _is_sum(part) or _is_junction(part) or _as_choice(part)
            )

        return rewrite(root, self._rule, enter)

    def _rule(self, part: Node) -> Node:
        if isinstance(part, Var) and part in self._values:
            return self.simplified(self._values[part])
        if isinstance(part, prim.Logical) and _is_junction(part):
            return self._logical(part)
        if isinstance(part, Expr) and (choice := _as_choice(part)):
            return self._choice(part, *choice)
        if _is_sum(part):
            part = rewrite(
                part, lambda p: refolded(p) if _is_sum(p) else self.simplified(p), _is_sum
            )
        elif isinstance(part, prim.Not) and part.dtype is BOOL:
            return self._negated(part.a)
        elif isinstance(likely := operand_of("likely", part), prim.IntImm):
            return likely
        part = _folded(part)
        if isinstance(part, prim.Comparison) and part.dtype is BOOL:
            return self._comparison(part)
        if isinstance(part, Var) and part.ty == BOOL and (holds := self.decide(part)) is not None:
            return scalars.literal(holds)
        is_number = is_index(part) if isinstance(part, Var) else self._is_arithmetic(part)
        return self._arithmetic(part) if is_number and isinstance(part, Expr) else part

    # Integers

    def _arithmetic(self, expr: Expr) -> Expr:
        if has_calls(expr):
            return expr
        value = self._modular(expr)
        written = self.expression(value, expr.dtype)
        # Multiplying out seldom helps, and `x * -1` is how `-x` is read.
        is_plain = all(len(term) < 2 for term in value) and list(value.values()) != [-1]
        is_better = is_plain or _size(written) < _size(expr)
        return written if is_better and self._modular(written) == value else expr

    def _written(self, number: int, dtype: DataType) -> Expr:
        """What may overflow stays in its own dtype. Reading the result back shows if that holds."""
        atom = self._atoms[number]
        if isinstance(atom.kind, DataType):
            return scalars.cast(self.expression(atom.operands[0], atom.kind), dtype)
        return super()._written(number, dtype)

    def _comparison(self, test: prim.Comparison) -> Expr:
        if has_calls(test) or not is_index(test.a):
            holds = self.decide(test) if is_fixed(test) else None
            return _mirrored(test) if holds is None else scalars.literal(holds)
        test = _mirrored(test)
        possible = self.signs(test)
        wanted = SIGNS[type(test)] & possible
        if not wanted or wanted == possible:
            return scalars.literal(bool(wanted))
        if wanted != SIGNS[type(test)]:
            narrower = next(kind for kind, signs in SIGNS.items() if signs == wanted)
            test = _mirrored(narrower(test.a, test.b))
        if isinstance(test, prim.LT | prim.LE):
            return self._balanced(test)
        return type(test)(test.b, test.a) if type(test.a) is prim.IntImm else test

    def _balanced(self, test: prim.LT | prim.LE) -> Expr:
        """`test` without the terms that both sides have, and with one constant."""
        a, b = self.polynomial(test.a), self.polynomial(test.b)
        common = Polynomial({term: scale for term, scale in a.items() if b.get(term) == scale})
        bound = b.get((), 0) - a.get((), 0)
        left, right = (each.plus(common, -1) for each in (a, b))
        left, right = (each.plus(-each.get((), 0)) for each in (left, right))
        if left and not right and type(test) is prim.LT:
            left, bound = self._divided(left, bound)
        is_on_right = bool(left) and (not right or bound > 0)
        sides = (left, right.plus(bound)) if is_on_right else (left.plus(-bound), right)
        if sides == (a, b):
            return test
        written = [self.expression(side, test.a.dtype) for side in sides]
        return type(test)(*written) if tuple(map(self.polynomial, written)) == sides else test

    def _divided(self, value: Polynomial, bound: int) -> tuple[Polynomial, int]:
        """`value < bound` with smaller coefficients: `i * 4 + j < 12` is `i < 3` if `j < 4`."""
        scale = max(value.values())
        quotient_of = self._sole_atom(value)
        if quotient_of and quotient_of.kind is prim.FloorDiv:  # `i // 4 < 2` is `i < 8`.
            dividend, divisor = quotient_of.operands[0], quotient_of.operands[1].constant or 0
            if divisor > 0:
                offset = dividend.get((), 0)
                return dividend.plus(-offset), bound * divisor - offset
        if scale > 1:
            quotient, rest = value.split((), scale)
            if not rest or (bound % scale == 0 and self._within(rest, Polynomial.of(scale))):
                return quotient, -(-bound // scale)
        return value, bound

    # Conditions

    def _negated(self, condition: Expr) -> Expr:
        if isinstance(condition, prim.Not):
            return condition.a
        if isinstance(condition, prim.Logical):
            dual = prim.Or if type(condition) is prim.And else prim.And
            return _joined(dual, [*map(self._negated, _terms(type(condition), condition))])
        # With a NaN, an inequality and its opposite are both false.
        if isinstance(condition, prim.EQ | prim.NE) or (
            isinstance(condition, prim.Comparison) and not condition.a.dtype.is_float
        ):
            return self._comparison(OPPOSITES[type(condition)](condition.a, condition.b))
        return scalars.logical_not(condition)

    def _logical(self, expr: prim.Logical) -> Expr:
        kind = type(expr)
        terms = [
            each for term in _terms(kind, expr) for each in _terms(kind, self.simplified(term))
        ]
        is_normalized = self._options.convert_boolean_to_and_of_ors and _cannot_fail(terms)
        if is_normalized and (clauses := _clauses(_joined(kind, terms))):
            return self._conjunction(clauses)
        return _joined(kind, self._pruned(kind, terms))

    def _pruned(self, kind: type[prim.Logical], terms: list[Expr]) -> list[Expr]:
        """The terms of an `and` or an `or`, without those that the others decide."""
        if len(terms) > _MOST_TERMS or has_calls(terms):
            return terms
        goes_on, is_free = kind is prim.And, _cannot_fail(terms)
        drops_all = any(self._options[1:])
        for at in reversed(range(len(terms))):
            term, others = terms[at], terms[:at] + terms[at + 1 :] * is_free
            holds = self.assuming(_joined(kind, others), goes_on).decide(term)
            if holds is (not goes_on):
                return [scalars.literal(holds)]
            # By default TVM drops only a repeated term, and `x != 2` beside `x == 1`.
            is_dropped = drops_all or type(term) is (prim.NE if goes_on else prim.EQ)
            if (holds is goes_on and is_dropped) or any(structural_equal(term, x) for x in others):
                terms = terms[:at] + terms[at + 1 :]
        return terms

    def _conjunction(self, clauses: list[list[Expr]]) -> Expr:
        """A clause that follows from another is dropped; the other takes the later place."""

        def implies(one: list[Expr], other: list[Expr]) -> bool:
            return all(
                any(structural_equal(a, b) or self.assuming(a).decide(b) for b in other)
                for a in one
            )

        kept = dict(enumerate(self._pruned(prim.Or, each) for each in clauses))
        for strong, weak in permutations(range(len(clauses)), 2):
            if strong in kept and weak in kept and implies(kept[strong], kept[weak]):
                kept[max(strong, weak)] = kept[strong]
                del kept[min(strong, weak)]
        terms = [_joined(prim.Or, each) for each in kept.values()]
        return _joined(prim.And, self._pruned(prim.And, terms))

    def _choice(self, choice: Expr, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        condition = self.simplified(condition)
        if type(condition) is prim.IntImm:
            return self.simplified(then if condition.value else otherwise)
        then = self.assuming(condition).simplified(then)
        otherwise = self.assuming(condition, False).simplified(otherwise)
        if isinstance(choice, prim.Select):
            is_same = structural_equal(then, otherwise) and not has_calls(condition)
            return then if is_same else prim.Select(condition, then, otherwise)
        inner = _as_choice(then) if type(then) is prim.PrimCall else None
        if inner and structural_equal(inner[2], otherwise) and _cannot_fail(inner[0]):
            condition = _joined(prim.And, [condition, *_terms(prim.And, inner[0])])
            then = inner[1]
        return choice.replace(args=(condition, then, otherwise))


def _mirrored(test: prim.Comparison) -> prim.Comparison:
    """Calls may have effects, so they keep their order."""
    is_mirrored = type(test) in _MIRRORED and not (has_calls(test.a) and has_calls(test.b))
    return _MIRRORED[type(test)](test.b, test.a) if is_mirrored else test


def _bits_of(part: Node) -> Expr | None:
    """The float64 `x`, if `part` is `ceil(log2(x))` as an integer."""
    if not (isinstance(part, prim.Cast) and is_index(part)):
        return None
    operand = operand_of("log2", operand_of("ceil", part.value))
    return operand if operand is not None and operand.dtype is FLOAT64 else None


def _folded(part: Node) -> Node:
    """As `refolded`, for floats too, and for the number of bits that TVM's sorts compute."""
    counted = _bits_of(part)
    if type(counted) is prim.FloatImm and 1 <= counted.value < _MOST_COUNTED:
        assert isinstance(part, Expr)
        return scalars.constant(math.ceil(math.log2(counted.value)), part.dtype)
    if isinstance(part, prim.BinaryOp) and prim.FloatImm in (type(part.a), type(part.b)):
        return scalars.on_data(type(part), part.a, part.b)
    return refolded(part)
