"""Which operands are evaluated only where they are needed."""

import pytest

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Var
from tvmscript.tir.failures import chained_operands, guarded_parts, is_eager

a, b = Var("a", "int32"), Var("b", "int32")
QUOTIENT, SUM, TEST = a // b, a + b, b > 0

# Whether each is eager by default, and for a caller that speculates on every choice.
CASES = {
    "arithmetic": (QUOTIENT, True, True),
    "a harmless select": (prim.Select(TEST, SUM, a), True, True),
    "a select that guards": (prim.Select(TEST, QUOTIENT, a), False, True),
    "a select whose condition may fail": (prim.Select(QUOTIENT > 0, SUM, a), True, True),
    "and": (prim.And(TEST, SUM > 0), False, True),
    "if_then_else": (scalars.if_then_else(TEST, SUM, a), False, False),
    "let": (prim.Let(a, b, SUM), False, False),
}


@pytest.mark.parametrize("case", CASES)
def test_which_expressions_are_eager(case):
    expr, by_default, with_speculation = CASES[case]
    assert is_eager(expr) is by_default
    assert is_eager(expr, speculates=lambda _: True) is with_speculation


def test_only_the_right_side_of_a_logical_operator_is_guarded():
    assert [*map(id, guarded_parts(prim.Or(TEST, QUOTIENT > 0)))] == [id(QUOTIENT)]
    assert not [*guarded_parts(prim.Or(QUOTIENT > 0, TEST))]


def test_a_chain_ends_at_another_operator():
    first, second, third = prim.Or(TEST, a > 0), a > 1, a > 2
    found = chained_operands(prim.And(prim.And(first, second), third))
    assert [*map(id, found)] == [*map(id, (first, second, third))]
