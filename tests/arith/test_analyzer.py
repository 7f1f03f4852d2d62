"""The simplifier and its proofs, against plain evaluation at every point of small ranges."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvmscript import arith
from tvmscript.arith.dimensions import DimensionWriter
from tvmscript.ir import Var, prim, scalars
from tvmscript.ir.types import dim_expr

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
N, K, I, J = (Var(name, "int64") for name in "nkij")  # noqa: E741
ARITHMETIC = {
    prim.Add: operator.add,
    prim.Sub: operator.sub,
    prim.Mul: operator.mul,
    prim.FloorDiv: operator.floordiv,
    prim.FloorMod: operator.mod,
    prim.Div: scalars.truncated_quotient,
    prim.Mod: lambda a, b: a - b * scalars.truncated_quotient(a, b),
    prim.Min: min,
    prim.Max: max,
}
COMPARISONS = {
    prim.EQ: operator.eq,
    prim.NE: operator.ne,
    prim.LT: operator.lt,
    prim.LE: operator.le,
    prim.GT: operator.gt,
    prim.GE: operator.ge,
}
OPERATIONS = ARITHMETIC | COMPARISONS | {prim.And: operator.and_, prim.Or: operator.or_}
# `n` is a size, `k` is any integer, `i` is in [0, n) and `j` in [1, 5).
POINTS = [
    {N: n, K: k, I: i, J: j}
    for n, k, j in itertools.product((1, 2, 5), (-7, -1, 0, 3), range(1, 5))
    for i in range(n)
]


def combined(kinds, a, b):
    return st.builds(lambda kind, a, b: kind(a, b), st.sampled_from(list(kinds)), a, b)


numbers = st.sampled_from([-4, -1, 1, 2, 3, 4, 6, 8]).map(dim_expr)
expressions = st.recursive(
    st.sampled_from([N, K, I, J, I, J]) | numbers,
    lambda inner: combined(ARITHMETIC, inner, inner) | combined(ARITHMETIC, inner, numbers),
    max_leaves=7,
)
comparisons = combined(COMPARISONS, expressions, expressions | st.just(dim_expr(0)))
conditions = comparisons | combined([prim.And, prim.Or], comparisons, comparisons)


def evaluate(expr, point):
    if isinstance(expr, prim.BinaryOp):
        return OPERATIONS[type(expr)](evaluate(expr.a, point), evaluate(expr.b, point))
    return point[expr] if isinstance(expr, Var) else expr.value


def values(expr, points=POINTS):
    """Each point at which `expr` has a value, with that value."""
    for point in points:
        try:
            yield point, evaluate(expr, point)
        except ZeroDivisionError:
            continue


def analyzer(kind=arith.Analyzer):
    known = kind()
    known.bind(N, 0)
    known.bind(I, 0, N)
    known.bind(J, 1, 4)
    return known


@pytest.mark.parametrize("kind", [arith.Analyzer, DimensionWriter])
@seeded
@given(expressions)
def test_simplifying_keeps_every_value(kind, expr):
    simple = analyzer(kind).simplify(expr)
    for point, value in values(expr):
        assert evaluate(simple, point) == value


@seeded
@given(expressions)
def test_bounds_hold(expr):
    low, high = analyzer().constant_bounds(expr)
    for _, value in values(expr):
        assert (low is None or low <= value) and (high is None or value <= high)


@seeded
@given(conditions)
def test_what_is_decided_is_so(condition):
    answer = analyzer().decide(condition)
    assert answer is None or all(value == answer for _, value in values(condition))


@seeded
@given(conditions, st.booleans(), expressions)
def test_assumptions_mislead_nowhere_that_they_hold(fact, holds, expr):
    known = analyzer().assuming(fact, holds)
    (low, high), simple = known.constant_bounds(expr), known.simplify(expr)
    for point, value in values(expr, [point for point, is_so in values(fact) if is_so == holds]):
        assert (low is None or low <= value) and (high is None or value <= high)
        assert evaluate(simple, point) == value


@pytest.mark.parametrize(
    ("fact", "claim"),
    [
        (True, (I * 5 + J) // 5 == I),
        (True, I // 4 * 4 + I % 4 == I),
        (True, (I * 5 + J) % (N * 5) < N * 5),
        (I >= 3, I - 3 >= 0),
        (I != 0, I - 1 >= 0),
        (I * 4 + J < K, I * 4 < K),
        (~((K < 0) | (K >= N)), K // 2 < N),
    ],
)
def test_what_indexing_needs_is_proved(fact, claim):
    assert analyzer().assuming(fact).can_prove(claim)


def test_an_assumption_stays_in_its_copy():
    known = analyzer()
    assert known.assuming(I >= 3).can_prove(I > 2)
    assert known.decide(I > 2) is None


@pytest.mark.parametrize(("dtype", "wraps"), [("int8", True), ("int32", True), ("int64", False)])
def test_nothing_is_proved_of_what_may_overflow(dtype, wraps):
    i = Var("i", dtype)
    scale = scalars.cast(1 << i.dtype.bits - 4, dtype)
    for extent, fits in ((8, True), (9, False)):
        analyzer = arith.Analyzer(wraps=wraps)
        analyzer.bind(i, 0, extent)
        assert analyzer.fits(i * scale) == fits
        assert analyzer.can_prove(i * scale >= 0) == fits
        assert analyzer.can_prove(i * scale // scale == i) == fits
        assert analyzer.can_prove(i * scale - i * scale + i == i)


def test_an_index_below_a_size_fits_where_the_size_does():
    n, i = Var("n", "int32"), Var("i", "int32")
    analyzer = arith.Analyzer(wraps=True)
    analyzer.bind(n, 0)
    analyzer.bind(i, 0, n)
    assert analyzer.fits(i + 1) and not analyzer.fits(i * 4 + 3)
    analyzer.bind_size(n * 4)
    assert analyzer.fits(i * 4 + 3) and not analyzer.fits(i * 5)


def test_an_extent_that_is_known_to_be_huge_is_not_presumed_small():
    analyzer = arith.Analyzer()
    analyzer.bind(N, 0, 4)
    analyzer.bind(I, 0, N + 2**40)
    assert not analyzer.fits(I * 2**30)


def test_binding_a_variable_again_forgets_its_earlier_range():
    analyzer, index = arith.Analyzer(), I + 1
    analyzer.bind(I, 0, 4)
    assert analyzer.can_prove(index < 5)
    analyzer.bind(I, 0, 100)
    assert not analyzer.can_prove(index < 5)


def test_a_pixel_of_an_image_whose_sides_are_quotients_is_within_it():
    height, width, facts = (N + 3) // 4, (K + 3) // 4, arith.Analyzer(sizes=True)
    facts.bind(I, 0, height * width)
    assert facts.can_prove_equal(I // width // height, 0)
    assert not facts.can_prove_equal(I // width // width, 0)
