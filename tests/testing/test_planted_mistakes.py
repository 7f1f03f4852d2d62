"""Generated programs catch wrong passes, and let their right versions be."""

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from planted_mistakes import PASSES, survey

from tvmscript import ir, relax
from tvmscript.ir.traversal import walk
from tvmscript.script import from_source
from tvmscript.testing import assert_same_results, strategies

# All of them would take a minute. Between them, these need each kind of chain.
CHOSEN = [
    *list(PASSES)[:10],
    "product_of_transposes_keeps_the_order",
    "negation_is_folded_despite_a_second_user",
    "negations_around_a_max_cancel",
    "choice_of_the_greater_ignores_the_order",
]


@pytest.mark.parametrize("name", CHOSEN)
def test_a_mistake_is_caught_and_the_right_pass_is_not(name):
    operators = PASSES[name].operators
    # Hypothesis also draws on literals in the source, so a seed alone does not fix its luck.
    caught = (survey([name], operators, start, 200, wrong=True)[0] for start in range(2))
    assert any(caught)
    survey([name], operators, 0, 8, wrong=False)


def test_no_right_pass_is_accused_among_all_operators():
    _, changes = survey(PASSES, strategies.OPERATORS, 0, 10, wrong=False)
    assert any(changes.values())


def test_a_mistake_shrinks_to_a_few_calls():
    failing, planted = [], PASSES["transposes_composed_backwards"]

    @seed(0)
    @settings(
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=HealthCheck,
    )
    @given(strategies.modules(planted.operators), st.data())
    def check(module, data):
        inputs = data.draw(strategies.inputs(module))
        failing[:] = [module]
        planted.check(module, inputs, wrong=True)

    with pytest.raises((AssertionError, ValueError)):
        check()
    assert sum(type(part) is ir.Call for part in walk(failing[0])) <= 4


def module(result):
    text = f'@R.function\ndef main(x: R.Tensor((2, 2), "float32")):\n    return {result}'
    return ir.IRModule({"main": from_source(text)})


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("(x, (R.permute_dims(x),))", r"result\[1\]\[0\]"),
        ("(x, (R.astype(x, 'float64'),))", r"is float64\[2, 2\], not float32\[2, 2\]"),
        ("(R.flatten(x), (x,))", r"is float32\[4\], not float32\[2, 2\]"),
        ("(x, x)", "has other fields"),
    ],
)
def test_results_that_differ_are_named(result, message):
    inputs, before = [np.array([[1, 2], [3, np.nan]], "float32")], module("(x, (x,))")
    assert_same_results(before, module("(R.exp(R.log(x)), (x,))"), inputs)
    with pytest.raises(AssertionError, match=message):
        assert_same_results(before, module(result), inputs)


@pytest.mark.parametrize(
    ("name", "attribute", "count"),
    [("permute_dims", "axes", 30), ("nn.pad", "pad_mode", 4), ("nn.conv2d", "strides", 6)],
)
def test_attributes_go_beyond_the_samples(name, attribute, count):
    seen = set()

    @seed(0)
    @settings(max_examples=12, deadline=None, database=None, suppress_health_check=HealthCheck)
    @given(strategies.modules([name], ()))
    def collect(module):
        calls = [x for x in walk(module) if type(x) is relax.Call and x.op.name == f"relax.{name}"]
        seen.update(call.attrs[attribute] for call in calls)

    collect()
    assert len(seen) >= count
