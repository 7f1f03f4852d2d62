"""Computed dimensions keep their value, and come out in the form that TVM's dumps state."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tvmscript import arith
from tvmscript.interpreter.scalars import ScalarEvaluator
from tvmscript.ir import Var, structural_equal
from tvmscript.ir.scalars import maximum, minimum
from tvmscript.ir.types import as_dim, dim_expr

n, m = Var("n", "int64"), Var("m", "int64")


@pytest.mark.parametrize(
    ("dim", "written"),
    [
        (1 + n - m, n + 1 - m),
        (n + m * 2 - 1, m * 2 + n - 1),
        (m + n // 2, n // 2 + m),
        (n * 2 * m, n * m * 2),
        ((n + 1) * 3 * m, (n * 3 + 3) * m),
        (n * m * 4 // (n * 2), m * 2),
        ((n + m - 1) // m, (n + m - 1) // m),
        ((n + 2 - 5) // 2 + 1, (n - 3) // 2 + 1),
        ((n - 2) // 2 + 1, n // 2),
        ((n * 2 - 3) // 4 + 1, n // 2),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        ((n - 1) % 4, (n + 3) % 4),
        (n - minimum(20, n), maximum(n - 20, 0)),
        (n - maximum(n - 1, 0), minimum(1, n)),
        (minimum(n, n + m), minimum(n, n + m)),
    ],
)
def test_written_form(dim, written):
    assert structural_equal(arith.simplify(dim), written)


def _combined(parts):
    sums = st.sampled_from([operator.add, operator.sub, operator.mul, minimum, maximum])
    divisions = st.sampled_from([operator.floordiv, operator.mod])
    divisors = st.sampled_from([2, 3, 4, 6, -2, m + 1, n * 2 + 2])
    calls = st.tuples(sums, parts, parts) | st.tuples(divisions, parts, divisors)
    return calls.map(lambda call: as_dim(call[0](*call[1:])))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from([n, m]) | st.integers(-5, 8), _combined, max_leaves=8))
def test_simplifying_keeps_the_value(dim):
    evaluator = ScalarEvaluator(dict(zip((n, m), np.indices((9, 9)))))
    forms = dim, arith.simplify(dim), arith.Analyzer(sizes=True).simplify(dim)
    wanted, *found = (evaluator.evaluate(dim_expr(form)) for form in forms)
    assert all((each == wanted).all() for each in found)
