"""The state of matching patterns against expressions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from tvmscript.analysis.types import get_static_type
from tvmscript.arith.subtyping import fits, match_symbols
from tvmscript.ir.core import ANY, Expr, PrimType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Binding, MatchCast, SeqExpr
from tvmscript.ir.traversal import substitute, variables

if TYPE_CHECKING:
    from tvmscript.transform.dpl.pattern import DFPattern

E = TypeVar("E", bound=Expr)


def exact_type(expr: Expr) -> Type:
    """The type of `expr`. That of a scalar also states its value."""
    return PrimType(expr.ty.dtype, expr) if type(expr.ty) is PrimType else expr.ty or ANY


def values_of(bindings: Sequence[Binding]) -> dict[Var, Expr]:
    """What patterns see in place of variables. They see through no match_cast that tells more
    than was known, since a rewrite would lose that."""
    return {
        each.var: each.value
        for each in bindings
        if type(each) is not MatchCast or fits(each.value.ty, each.ty)
    }


class Match:
    """What some patterns have matched. A step that fails leaves it as it was."""

    def __init__(self, values: Mapping[Var, Expr]) -> None:
        self.values = values
        self.found: dict[DFPattern, Expr] = {}
        self._types: list[tuple[Type, Type]] = []  # What a pattern wants, and what it has found.

    def value_of(self, expr: Expr) -> Expr:
        while True:
            if isinstance(expr, Var) and expr in self.values:
                expr = self.values[expr]
            elif type(expr) is SeqExpr and not expr.blocks:
                expr = expr.body
            else:
                return expr

    def _mark(self) -> tuple[int, int]:
        return len(self.found), len(self._types)

    def _undo(self, mark: tuple[int, int]) -> None:
        while len(self.found) > mark[0]:
            self.found.popitem()
        del self._types[mark[1] :]

    def add(self, pattern: DFPattern, operand: Expr) -> bool:
        if pattern in self.found:
            return self.found[pattern] is self.value_of(operand)
        mark = self._mark()
        if not pattern.accepts(operand, self):
            self._undo(mark)
            return False
        self.found[pattern] = self.value_of(operand)
        return True

    def add_all(self, patterns: Sequence[DFPattern], operands: Sequence[Expr]) -> bool:
        mark = self._mark()
        is_matched = len(patterns) == len(operands) and all(map(self.add, patterns, operands))
        if not is_matched:
            self._undo(mark)
        return is_matched

    def assignments(
        self, patterns: Sequence[DFPattern], choices: Sequence[Sequence[E]]
    ) -> Iterator[list[E]]:
        """Each way for the patterns to match one of their choices apiece. A choice is taken only
        as often as it is listed. While a way is yielded, `found` holds it."""

        def extended(taken: list[E]) -> Iterator[list[E]]:
            if len(taken) == len(patterns):
                yield taken
                return
            left, mark = list(choices[len(taken)]), self._mark()
            for each in taken:
                at = next((at for at, choice in enumerate(left) if choice is each), len(left))
                del left[at : at + 1]
            for choice in left:
                if self.add(patterns[len(taken)], choice):
                    yield from extended([*taken, choice])
                    self._undo(mark)

        return extended([])

    def add_type(self, wanted: Type, operand: Expr) -> bool:
        """Whether `operand` has the type `wanted`, at sizes that suit the earlier types too."""
        if wanted.is_closed:
            return fits(exact_type(operand), wanted) is True
        self._types.append((wanted, exact_type(operand)))
        sizes: dict[Var, Expr] = {}
        for pair in self._types:
            match_symbols(*pair, sizes)
        return all(_has_type(found, stated, sizes) for stated, found in self._types)


def _has_type(found: Type, wanted: Type, sizes: Mapping[Var, Expr]) -> bool:
    try:
        verdict = fits(found, substitute(wanted, sizes, fold_constants=True))
    except IRError:  # At these sizes, a dimension would be negative.
        return False
    if verdict is None and not sizes.keys() >= set(variables(wanted)):
        # A later operand may settle the rest, and then this one is asked again.
        is_shaped = getattr(found, "dims", ()) is not None
        return is_shaped and fits(found, get_static_type(wanted)) is True
    return verdict is True
