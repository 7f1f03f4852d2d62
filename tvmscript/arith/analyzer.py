"""Simplification and proofs for integer expressions.

An expression is normalised to a polynomial whose unknowns, the atoms, are variables and whatever
is not arithmetic: floor division, remainders, min, max, loads and calls.

Sums and products are the same whether or not they wrap. Division, comparison and widening are not,
so an operand of those that may have overflowed becomes an atom too, of which nothing is known.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeGuard, TypeVar

from tvmscript.aliases import lacks
from tvmscript.arith import intervals
from tvmscript.arith.intervals import ANY_SIZE, ConstIntBound, Interval
from tvmscript.arith.polynomial import Monomial, Polynomial, without
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Condition, Expr, PrimType, Var
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import post_order, refolded, rewrite, variables

# A product of sums is kept as it is once expanding it would give more terms than this.
_MOST_TERMS = 256
# How many bounds one proof may try.
_PROOF_STEPS = 200
_ARITHMETIC = {
    prim.Add, prim.Sub, prim.Mul, prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod, prim.Min,
    prim.Max,
}  # fmt: skip
_MODULAR = (prim.Add, prim.Sub, prim.Mul)
_ZERO = Polynomial()
# A comparison of `a` with `b` says that `sign * (a - b) + slack >= 0` for each of its pairs.
_MARGINS = {
    prim.GE: [(1, 0)], prim.GT: [(1, -1)], prim.LE: [(-1, 0)], prim.LT: [(-1, -1)],
    prim.EQ: [(1, 0), (-1, 0)],
}  # fmt: skip
_OPPOSITES = {prim.EQ: prim.NE, prim.LT: prim.GE, prim.LE: prim.GT}
_OPPOSITES |= {opposite: kind for kind, opposite in _OPPOSITES.items()}


T = TypeVar("T")


class _Atom(NamedTuple):
    """An unknown of a polynomial, with its symbolic bounds and its numeric range."""

    # The class of an operation on `operands`, the dtype that one operand wraps in, or None for the
    # opaque `expr`.
    kind: type[prim.BinaryOp] | DataType | None
    operands: tuple[Polynomial, ...]
    expr: Expr | None
    lower: list[Polynomial]
    upper: list[Polynomial]
    interval: Interval
    # A quotient of sizes, which bounds an index better than its own bounds do.
    is_size: bool = False


def _is_integer(value: Node) -> bool:
    ty = getattr(value, "ty", None)
    return type(ty) is PrimType and ty.dtype.kind == "int" and ty.dtype.lanes == 1


@lacks(
    "int_set modular_set try_compare update const_int_bound_is_bound",
    "integer sets (use bind, const_int_bound and can_prove)",
)
@lacks(
    "enabled_extensions get_smtlib2 get_z3_stats is_z3_enabled set_z3_rlimit set_z3_timeout_ms "
    "set_maximum_rewrite_steps rewrite_simplify_stats reset_rewrite_simplify_stats",
    "Z3 and the rewriter's settings (can_prove and simplify need none)",
)
class Analyzer:
    """Answers questions about integer expressions, given the ranges of their variables.

    With `sizes`, a variable that has no range is taken to be a dimension, so not negative.

    By default the expressions are shapes or our own indices: only what exceeds 64 bits overflows,
    and an unknown is no larger than a size. With `wraps` they are any program's: each operation
    wraps in its own dtype, and an unknown may have any value of that.
    """

    def __init__(self, sizes: bool = False, wraps: bool = False) -> None:
        self._sizes, self._wraps = sizes, wraps
        self._narrow_sizes: tuple[tuple[Polynomial, int], ...] = ()  # With the bits that they fit.
        self._atoms: list[_Atom] = []
        self._numbers: dict[int | tuple[object, ...], int] = {}
        self._known: dict[int, tuple[Expr, Polynomial]] = {}
        self._ranged: set[int] = set()  # The variables that were bound with an extent.
        self._steps_left = 0

    def bind(self, var: Var, start: int | Expr | Range, extent: int | Expr | None = None) -> None:
        """Take `var` to lie in a range, in `extent` integers from `start`, or from `start` on."""
        if isinstance(start, Range):
            extent, start = start.extent, start.min
        first = self.polynomial(start)
        count = None if extent is None else self.polynomial(extent)
        last = [] if count is None else [first.plus(count).plus(-1)]
        if id(var) in self._numbers or id(var) in self._known:
            self._forget_operations()  # They were normalised for the variable's earlier range.
            self._known.pop(id(var), None)
        if last and last[0] == first:
            self._known[id(var)] = var, first
        else:
            if count is None:
                _, reach, is_presumed = self._any_value(var).as_size()
            else:
                _, most, is_presumed = self._interval(count).as_size()
                reach = max(most - 1, 0)
            self._numbers[id(var)] = len(self._atoms)
            if last:
                self._ranged.add(len(self._atoms))
            interval = self._interval(first).plus(Interval(0, reach, is_presumed))
            self._atoms.append(_Atom(None, (), var, [first], last, interval))

    def bind_size(self, size: Expr) -> None:
        """Take `size` to be a dimension, in which overflow is an error that the caller reports."""
        for part in post_order(size, self._is_arithmetic):
            if isinstance(part, Expr) and (value := self._modular(part)).constant is None:
                if not self._is_arithmetic(part) or part is size:
                    self._limit_to_sizes(value)
                if type(part) in _MODULAR and _is_integer(part) and part.dtype.bits < 64:
                    self._narrow_sizes += ((value, part.dtype.bits),)
                self._forget_operations()  # Their forms are true, but may now be needlessly vague.

    def _forget_operations(self) -> None:
        """Drop the cached normal forms, except those of variables that have a single value."""
        self._known = {key: pair for key, pair in self._known.items() if isinstance(pair[0], Var)}

    def _limit_to_sizes(self, value: Polynomial) -> None:
        for number in {number for monomial in value for number in monomial}:
            atom = self._atoms[number]
            if atom.interval.magnitude > 1 << 32:  # A narrow size keeps its true limits.
                self._atoms[number] = atom._replace(interval=atom.interval.as_size())

    def clone(self) -> Self:
        known = copy.copy(self)
        known._atoms, known._numbers = list(self._atoms), dict(self._numbers)
        known._ranged = set(self._ranged)
        known._forget_operations()
        return known

    @contextmanager
    def constraint_scope(self, constraint: Condition) -> Iterator[None]:
        """Assume `constraint` for the length of a `with` block."""
        outer, self.__dict__ = vars(self), vars(self.assuming(constraint))
        try:
            yield
        finally:
            self.__dict__ = outer

    def assuming(self, condition: Condition, holds: bool = True) -> Self:
        """A copy that also knows `condition` to be true, or false if not `holds`."""
        known = self.clone()
        facts = [(condition, holds)]
        while facts:
            fact, is_true = facts.pop()
            if isinstance(fact, prim.Not):
                facts.append((fact.a, not is_true))
            elif isinstance(fact, prim.And if is_true else prim.Or):
                facts += (fact.b, is_true), (fact.a, is_true)
            elif isinstance(fact, prim.Comparison) and _is_integer(fact.a):
                kind = type(fact) if is_true else _OPPOSITES[type(fact)]
                for margin in known._margins(kind, fact):
                    known._learn(margin)
        return known

    def _margins(self, kind: type[prim.Comparison], test: prim.Comparison) -> list[Polynomial]:
        """Values none of which is negative if `kind(test.a, test.b)` holds."""
        gap = self.polynomial(test.a).plus(self.polynomial(test.b), -1)
        if kind is prim.NE:
            sides = (gap, _ZERO.plus(gap, -1))
            return [side.plus(-1) for side in sides if self._nonnegative(side)]
        return [Polynomial.of(slack).plus(gap, sign) for sign, slack in _MARGINS[kind]]

    def _learn(self, margin: Polynomial) -> None:
        """Turn `margin >= 0` into a bound on its newest atom."""
        if margin.constant is not None or self._nonnegative(margin):
            return
        newest = max(number for monomial in margin for number in monomial)
        factor, rest = margin.split((newest,), 1)
        scale = factor.constant
        if scale is None or any(value % scale for monomial, value in rest.items() if monomial):
            return
        bound = Polynomial({m: v // abs(scale) for m, v in rest.items() if v // abs(scale)})
        atom = self._atoms[newest]
        if scale > 0:
            self._atoms[newest] = atom._replace(lower=[_ZERO.plus(bound, -1), *atom.lower])
        else:
            self._atoms[newest] = atom._replace(upper=[bound, *atom.upper])

    def polynomial(self, expr: int | Expr) -> Polynomial:
        """The normal form of an integer expression. Do not change it."""
        value = self._modular(expr)
        return value if isinstance(expr, int) else self._wrapped(value, expr.dtype)

    def _modular(self, expr: int | Expr) -> Polynomial:
        """The value of `expr` before it wraps."""
        if isinstance(expr, int):
            return Polynomial.of(expr)
        # Every proof comes through here, and `fold` would take longer than the arithmetic.
        pending: list[Expr | None] = [expr]
        operations: list[prim.BinaryOp | prim.Cast] = []
        done: list[Polynomial] = []
        while pending:
            part = pending.pop()
            if part is None:  # The operands of the latest operation are done.
                operation = operations.pop()
                if isinstance(operation, prim.Cast):
                    if operation.value.dtype.bits < operation.dtype.bits:
                        done[-1] = self._wrapped(done[-1], operation.value.dtype)
                else:
                    right, left = done.pop(), done[-1]
                    if type(operation) not in _MODULAR:
                        left, right = (self._wrapped(x, operation.dtype) for x in (left, right))
                    done[-1] = self._operate(type(operation), left, right)
                self._known[id(operation)] = operation, done[-1]
            elif type(part) is prim.IntImm:
                done.append(Polynomial.of(part.value))
            elif id(part) in self._known:
                done.append(self._known[id(part)][1])
            elif self._is_arithmetic(part):
                operations.append(part)
                if isinstance(part, prim.Cast):
                    pending += None, part.value
                else:
                    pending += None, part.b, part.a
            else:
                done.append(self._opaque(part))
        return done[0]

    def _is_arithmetic(self, expr: Node) -> TypeGuard[prim.BinaryOp | prim.Cast]:
        if type(expr) is prim.Cast:
            is_signed = _is_integer(expr) and _is_integer(expr.value)
            return is_signed and (self._wraps or expr.value.dtype.bits <= expr.dtype.bits)
        return type(expr) in _ARITHMETIC and _is_integer(expr)

    def _is_pure_arithmetic(self, expr: Node) -> bool:
        """Whether `expr` is arithmetic on variables and constants all the way down."""
        if not self._is_arithmetic(expr):
            return False
        parts: list[Expr] = [expr]
        seen: set[int] = set()
        for part in parts:
            if id(part) not in seen and not isinstance(part, (Var, prim.IntImm)):
                if not self._is_arithmetic(part):
                    return False
                seen.add(id(part))
                parts += (part.value,) if isinstance(part, prim.Cast) else (part.a, part.b)
        return True

    def _wrapped(self, value: Polynomial, dtype: DataType) -> Polynomial:
        """`value` once it has been brought into the range of `dtype`."""
        if dtype.kind != "int":
            return value
        width = dtype if self._wraps else INT64
        if self._fits(value, width):
            return value
        if value.constant is not None:
            return Polynomial.of(scalars.wrapped(value.constant, width))

        def make() -> _Atom:
            upper = [value] if self._nonnegative(value) else []
            return _Atom(width, (value,), None, [], upper, Interval(*width.limits))

        return self._numbered((width, value.key), make)

    def fits(self, expr: Expr) -> bool:
        """Whether the outermost sums and products of `expr` are sure to stay in its dtype."""
        return self._fits(self._modular(expr), expr.dtype)

    def _fits(self, value: Polynomial, dtype: DataType) -> bool:
        (least, greatest), found = dtype.limits, self._interval(value)
        is_sure = dtype.bits == 64 or not found.is_presumed
        if is_sure and least <= found.low and found.high <= greatest:
            return True
        sizes = [size for size, bits in self._narrow_sizes if bits <= dtype.bits]
        if value in sizes:
            return True
        if not ((is_sure and found.low >= least) or self._nonnegative(value.plus(-least))):
            return False
        return (is_sure and found.high <= greatest) or any(
            self._nonnegative(end.plus(value, -1)) for end in (*sizes, Polynomial.of(greatest))
        )

    def _interval(self, value: Polynomial) -> Interval:
        # Every query ends here, so the sum is kept in plain integers.
        low = high = 0
        is_presumed = False
        for monomial, scale in value.items():
            if not monomial:
                low, high = low + scale, high + scale
                continue
            term = (
                self._atoms[monomial[0]].interval if len(monomial) == 1 else self._product(monomial)
            )
            low += scale * (term.low if scale > 0 else term.high)
            high += scale * (term.high if scale > 0 else term.low)
            is_presumed |= term.is_presumed
        return Interval(low, high, is_presumed)

    def _product(self, monomial: Monomial) -> Interval:
        factors = [self._atoms[number].interval for number in monomial]
        term = intervals.product(factors)
        for at in range(1, len(monomial)):  # The square of an index is not a size.
            is_index = monomial[at] == monomial[at - 1] and monomial[at] in self._ranged
            term = term.times(factors[at]) if is_index and factors[at].is_presumed else term
        return term

    def _any_value(self, expr: Expr) -> Interval:
        """The range of an expression of which nothing is known."""
        is_free = self._wraps or type(expr) is prim.LShift
        return Interval(*expr.dtype.limits) if is_free and expr.dtype.is_integer else ANY_SIZE

    def _operate(self, kind: type[prim.BinaryOp], a: Polynomial, b: Polynomial) -> Polynomial:
        if kind is prim.Add or kind is prim.Sub:
            return self._rejoined(a.plus(b, 1 if kind is prim.Add else -1))
        if kind is prim.Mul:
            return a.times(b) if len(a) * len(b) <= _MOST_TERMS else self._atom(kind, a, b)
        if kind is prim.Min or kind is prim.Max:
            for low, high in ((a, b), (b, a)):
                if self._nonnegative(high.plus(low, -1)):
                    return low if kind is prim.Min else high
            return self._atom(kind, a, b)
        if kind in (prim.Div, prim.Mod):
            if not (self._nonnegative(a) and self._nonnegative(b)):
                return self._atom(kind, a, b)
            kind = prim.FloorDiv if kind is prim.Div else prim.FloorMod
        return self._divide(a, b, remainder=kind is prim.FloorMod)

    def _divide(self, a: Polynomial, b: Polynomial, remainder: bool) -> Polynomial:
        kind = prim.FloorMod if remainder else prim.FloorDiv
        if len(b) != 1:
            return Polynomial.of(0 if remainder else 1) if a == b and b else self._atom(kind, a, b)
        ((factors, divisor),) = b.items()
        whole, rest = a.split(factors, divisor)
        if not factors and () in rest and (len(rest) == 1 or self._carries(divisor, remainder)):
            carried, kept = divmod(rest[()], divisor)
            whole, rest = whole.plus(carried), rest.plus(kept - rest[()])
        if not rest or (rest.constant is not None and not factors) or self._within(rest, b):
            return rest if remainder else whole
        part = None if factors or divisor < 0 else self._divide_in_steps(rest, divisor, remainder)
        part = self._atom(kind, rest, b) if part is None else part
        return part if remainder else part.plus(whole)

    def _carries(self, divisor: int, remainder: bool) -> bool:
        """Whether a dividend's constant is brought into [0, divisor)."""
        return divisor > 0

    def _divide_in_steps(self, a: Polynomial, divisor: int, remainder: bool) -> Polynomial | None:
        """Use a factor of the divisor: `(32 * i + j) // 384` is `i // 12` if `j < 32`."""
        steps = {math.gcd(value, divisor) for monomial, value in a.items() if monomial}
        for step in sorted(steps - {1}, reverse=True):
            coarse, fine = a.split((), step)
            if self._within(fine, Polynomial.of(step)):
                part = self._divide(coarse, Polynomial.of(divisor // step), remainder)
                return fine.plus(part, step) if remainder else part
        offset = a.get((), 0)
        inner = self._sole_atom(a.plus(-offset))
        if inner and inner.kind in (prim.FloorDiv, prim.FloorMod):
            value, earlier = inner.operands[0], inner.operands[1].constant or 0
            if inner.kind is prim.FloorDiv and earlier > 0 and not remainder:
                value = value.plus(offset * earlier)
                return self._divide(value, Polynomial.of(earlier * divisor), False)
            if inner.kind is prim.FloorMod and earlier > 0 and remainder and earlier % divisor == 0:
                return self._divide(value.plus(offset), Polynomial.of(divisor), True)
        return None

    def _rejoined(self, total: Polynomial) -> Polynomial:
        """Turn `x // c * c + x % c` back into `x`, which flattening an index often leaves."""
        for monomial, coefficient in total.items():
            for number in monomial:
                atom = self._atoms[number]
                if atom.kind is not prim.FloorMod:
                    continue
                value, divisor = atom.operands
                scale = Polynomial({without(monomial, (number,)) or (): coefficient})
                high = self._divide(value, divisor, False).times(divisor).times(scale)
                if high and all(total.get(m) == c for m, c in high.items()):
                    rest = total.plus(high, -1).plus(Polynomial({monomial: coefficient}), -1)
                    return self._rejoined(rest.plus(value.times(scale)))
        return total

    def _sole_atom(self, value: Polynomial) -> _Atom | None:
        if len(value) == 1:
            ((monomial, coefficient),) = value.items()
            if coefficient == 1 and len(monomial) == 1:
                return self._atoms[monomial[0]]
        return None

    def _numbered(self, key: int | tuple[object, ...], make: Callable[[], _Atom]) -> Polynomial:
        if key not in self._numbers:
            atom = make()
            self._numbers[key] = len(self._atoms)
            self._atoms.append(atom)
        return Polynomial({(self._numbers[key],): 1})

    def _opaque(self, expr: Expr) -> Polynomial:
        if isinstance(expr, Var):
            lower = [_ZERO] if self._sizes or expr.dtype.kind == "uint" else []
            return self._numbered(
                id(expr), lambda: _Atom(None, (), expr, lower, [], self._any_value(expr))
            )
        key = (structural_hash(expr), 0)
        while key in self._numbers:
            if structural_equal(self._atoms[self._numbers[key]].expr, expr):
                break
            key = (key[0], key[1] + 1)
        return self._numbered(key, lambda: _Atom(None, (), expr, [], [], self._any_value(expr)))

    def _atom(self, kind: type[prim.BinaryOp], a: Polynomial, b: Polynomial) -> Polynomial:
        symmetric = kind is prim.Min or kind is prim.Max
        key = (kind, frozenset((a.key, b.key)) if symmetric else (a.key, b.key))

        def make() -> _Atom:
            interval = _interval_of(kind, self._interval(a), self._interval(b))
            operands = (number for each in (a, b) for monomial in each for number in monomial)
            is_size = kind is prim.FloorDiv and not any(map(self._varies, operands))
            return _Atom(kind, (a, b), None, *self._bounds(kind, a, b), interval, is_size)

        return self._numbered(key, make)

    def _bounds(
        self, kind: type[prim.BinaryOp], a: Polynomial, b: Polynomial
    ) -> tuple[list[Polynomial], list[Polynomial]]:
        """Lower and upper bounds of an operation, in terms of earlier atoms."""
        if kind is prim.Min or kind is prim.Max:
            towards = -1 if kind is prim.Min else 1
            ends = [self._constant_bound(operand, towards) for operand in (a, b)]
            known = [end for end in ends if end is not None]
            outer = [Polynomial.of(towards * max(towards * e for e in known))] if known[1:] else []
            return (outer, [a, b]) if kind is prim.Min else ([a, b], outer)
        if kind not in (prim.FloorDiv, prim.FloorMod) or not self._nonnegative(b):
            return [], []
        if kind is prim.FloorMod:
            return [_ZERO], [b.plus(-1)]
        lower, upper = ([_ZERO], [a]) if self._nonnegative(a) else ([], [])
        for bounds, towards in ((lower, -1), (upper, 1)):
            end = self._extreme(a, towards)
            if end is not None and end != a and len(b) == 1:
                bounds.insert(0, self._divide_bound(end, b, towards))
        return lower, upper

    def _divide_bound(self, end: Polynomial, divisor: Polynomial, towards: int) -> Polynomial:
        """`end // divisor`, where `(n * d - 1) // d` is `n - 1` even for a symbolic `d`."""
        ((factors, coefficient),) = divisor.items()
        whole, rest = end.split(factors, coefficient)
        if towards > 0 and rest.constant is not None and rest.constant < 0:
            return whole.plus(-1 if factors else rest.constant // coefficient)
        return self._divide(end, divisor, False)

    def _extreme(self, value: Polynomial, towards: int) -> Polynomial | None:
        """A bound of `value` in which no variable with a range is left."""
        self._steps_left = _PROOF_STEPS
        for _ in range(_PROOF_STEPS):
            numbers = (n for monomial in value for n in monomial if self._atoms[n].upper)
            ranged = [n for n in numbers if self._varies(n)]
            if not ranged:
                return value
            replaced = next(self._relaxations(value, max(ranged), towards), None)
            if replaced is None:
                return None
            value = replaced
        return None

    def _varies(self, number: int) -> bool:
        atom = self._atoms[number]
        return number in self._ranged or (bool(atom.kind) and not atom.is_size)

    def _constant_bound(self, value: Polynomial, towards: int) -> int | None:
        self._steps_left = _PROOF_STEPS
        while value.constant is None:
            newest = max(number for monomial in value for number in monomial)
            replaced = next(self._relaxations(value, newest, towards), None)
            if replaced is None:
                return None
            value = replaced
        return value.constant

    def _relaxations(self, value: Polynomial, number: int, towards: int) -> Iterator[Polynomial]:
        """Bounds of `value` (upper if `towards` is 1) with an atom replaced by one of its own."""
        factor, rest = value.split((number,), 1)
        atom = self._atoms[number]
        for sign in (1, -1):
            if self._search(_ZERO.plus(factor, sign)):
                for bound in atom.upper if sign == towards else atom.lower:
                    yield rest.plus(factor.times(bound))
                divisor = atom.operands[1].constant if atom.kind is prim.FloorDiv else None
                if divisor and divisor > 0 and not any(c % divisor for c in factor.values()):
                    # `x // c * c` lies between `x - c + 1` and `x`.
                    scaled = atom.operands[0].plus(0 if sign == towards else 1 - divisor)
                    yield rest.plus(factor.split((), divisor)[0].times(scaled))

    def _nonnegative(self, value: Polynomial) -> bool:
        self._steps_left = _PROOF_STEPS
        return self._search(value)

    def _search(self, value: Polynomial) -> bool:
        if value.constant is not None:
            return value.constant >= 0
        self._steps_left -= 1
        if self._steps_left < 0:
            return False
        # An atom's bounds mention only earlier atoms, so replacing the newest makes progress.
        newest = max(number for monomial in value for number in monomial)
        return any(map(self._search, self._relaxations(value, newest, -1)))

    def _within(self, value: Polynomial, extent: Polynomial) -> bool:
        return self._nonnegative(value) and self._nonnegative(extent.plus(value, -1).plus(-1))

    def expression(self, value: Polynomial, dtype: DataType = INT64) -> Expr:
        """A normal form written out in TVM's order: what is added, then what is subtracted, each
        by falling coefficient and with the constant last."""
        total = _literal(0, dtype)
        terms = sorted(value.items(), key=self._rank) if len(value) > 1 else value.items()
        for monomial, coefficient in terms:
            term = self._written(monomial[0], dtype) if monomial else _literal(1, dtype)
            for number in monomial[1:]:
                term = scalars.binary(prim.Mul, term, self._written(number, dtype))
            # A negative term by itself is `n * -2`, but `0 - n`.
            is_added = coefficient > 0 or (len(value) == 1 and coefficient != -1)
            if (scale := coefficient if is_added else -coefficient) != 1:
                term = scalars.binary(prim.Mul, term, _literal(scale, dtype))
            total = scalars.binary(prim.Add if is_added else prim.Sub, total, term)
        return total

    def _rank(self, term: tuple[Monomial, int]) -> tuple[int, ...]:
        monomial, coefficient = term
        atom = self._atoms[monomial[0]] if len(monomial) == 1 else None
        kind = atom and atom.kind
        divisor = (atom.operands[1].constant or 1) if atom and kind is prim.FloorDiv else 1
        is_plain = kind is not prim.Min and kind is not prim.Max
        by_kind = (-divisor, kind is prim.FloorMod, is_plain)
        return coefficient < 0, not monomial, -coefficient, *by_kind

    def _written(self, number: int, dtype: DataType) -> Expr:
        atom = self._atoms[number]
        if atom.kind is None:
            assert atom.expr is not None
            return scalars.cast(atom.expr, dtype)
        if isinstance(atom.kind, DataType):
            return scalars.cast(scalars.cast(self.expression(atom.operands[0]), atom.kind), dtype)
        return atom.kind(*(self.expression(operand, dtype) for operand in atom.operands))

    def simplify(self, expr: T, steps: int = 2) -> T:
        """`expr` with its integer arithmetic in normal form and the decidable conditions gone.

        That is reached at once, so TVM's `steps` change nothing.
        """
        if not isinstance(expr, Node):
            return expr

        def rule(current: Node) -> Node:
            if isinstance(current, prim.Comparison) and (holds := self.decide(current)) is not None:
                return scalars.literal(holds)
            if (isinstance(current, Var) and id(current) in self._known) or self._is_arithmetic(
                current
            ):
                if not self._wraps:
                    return self.expression(self._modular(current), current.dtype)
                return scalars.cast(self.expression(self.polynomial(current)), current.dtype)
            return refolded(current)

        def enter(current: Node) -> bool:
            return not isinstance(current, Var) and not self._is_pure_arithmetic(current)

        return rewrite(expr, rule, enter)

    rewrite_simplify = canonical_simplify = simplify

    def decide(self, condition: Condition) -> bool | None:
        """True or False if `condition` always or never holds, None if that is not known."""
        if isinstance(condition, int | prim.IntImm):
            return bool(condition)
        if isinstance(condition, prim.Not):
            inner = self.decide(condition.a)
            return None if inner is None else not inner
        if isinstance(condition, prim.Logical):
            answers = {self.decide(condition.a), self.decide(condition.b)}
            decisive = isinstance(condition, prim.Or)
            return decisive if decisive in answers else None if None in answers else not decisive
        if not (isinstance(condition, prim.Comparison) and _is_integer(condition.a)):
            return None
        kind = type(condition)
        if kind is prim.NE:
            return self.decide(prim.Not(prim.EQ(condition.a, condition.b)))
        margins = self._margins(kind, condition)
        if all(map(self._nonnegative, margins)):
            return True
        fails = any(self._nonnegative(Polynomial.of(-1).plus(each, -1)) for each in margins)
        return False if fails else None

    def can_prove(self, expr: Condition, strength: int = 0) -> bool:
        """Every proof uses symbolic bounds, whatever the `strength`."""
        return self.decide(expr) is True

    def can_prove_equal(self, lhs: int | Expr, rhs: int | Expr) -> bool:
        return self.polynomial(lhs) == self.polynomial(rhs)

    def constant_bounds(self, expr: int | Expr) -> tuple[int | None, int | None]:
        """The least and the greatest value that `expr` can have, each if one is found."""
        value = self.polynomial(expr)
        return self._constant_bound(value, -1), self._constant_bound(value, 1)

    def const_int_bound(self, expr: int | Expr) -> ConstIntBound:
        """As `constant_bounds`, with the limits of the dtype where none is found."""
        expr = scalars.scalar(expr)
        least, greatest = expr.dtype.limits
        low, high = self.constant_bounds(expr)
        low, high = least if low is None else low, greatest if high is None else high
        if low < least or high > greatest:  # It may wrap.
            low, high = least, greatest
        return ConstIntBound(max(low, ConstIntBound.NEG_INF), min(high, ConstIntBound.POS_INF))

    def linear(self, expr: int | Expr, var: Var) -> tuple[Expr, Expr] | None:
        """`base` and `stride`, both free of `var`, such that `expr == base + var * stride`."""
        unknown = self.polynomial(var)
        value = self._modular(expr)
        if unknown.constant is not None:
            return self.expression(value), scalars.constant(0, INT64)
        stride, base = value.split(next(iter(unknown)), 1)
        parts = self.expression(base), self.expression(stride)
        return None if any(found is var for found in variables(parts)) else parts


def _interval_of(kind: type, a: Interval, b: Interval) -> Interval:
    if kind is prim.Mul:
        return intervals.product((a, b))
    if kind is prim.Min or kind is prim.Max:
        return a.minimum(b) if kind is prim.Min else a.maximum(b)
    if kind is prim.Div or kind is prim.FloorDiv:
        return a.quotient(b)
    return a.remainder(kind is prim.FloorMod, b)


def _literal(value: int, dtype: DataType) -> Expr:
    return prim.int_imm(dtype, scalars.wrapped(value, dtype))
