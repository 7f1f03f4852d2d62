"""Generated modules round-trip, run alike on both targets, and reach the whole language.

For the long run, set `TVMSCRIPT_EXAMPLES=20000` and select `-k modules_round_trip`.
"""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, find, given, seed, settings
from hypothesis import strategies as st
from results import TARGETS, assert_same, compiled

from tvmscript import IRModule, ir, relax, tir, tools
from tvmscript.ir.traversal import walk
from tvmscript.ops import DECLARED
from tvmscript.script import from_source
from tvmscript.script import relax as R
from tvmscript.testing import strategies

EXAMPLES = int(os.environ.get("TVMSCRIPT_EXAMPLES", 0))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def examples(count, **options):
    quick = settings(
        max_examples=count,
        deadline=None,
        database=None,
        suppress_health_check=HealthCheck,
        **options,
    )
    return lambda test: seed(0)(quick(test))


def operators_in(module):
    return {part.name.removeprefix("relax.") for part in walk(module) if type(part) is ir.Op}


def is_chained(module):
    """Whether an operator takes the result of another."""
    calls = {b.var: b.value for b in walk(module) if type(b) is ir.VarBinding}
    calls = {var: call for var, call in calls.items() if type(call) is ir.Call}
    return any(arg in calls for call in calls.values() for arg in call.args)


def test_modules_round_trip():
    kinds, operators, chained = set(), set(), []

    @examples(EXAMPLES or 100)
    @given(strategies.modules())
    def check(module):
        relax.analysis.well_formed(module)
        tools.roundtrip(module)
        kinds.update(type(part).__name__ for part in walk(module))
        kinds.update(
            f"{type(part.op).__name__}()" for part in walk(module) if type(part) is ir.Call
        )
        operators.update(operators_in(module))
        chained.append(is_chained(module))

    check()
    relax_kinds = "DataflowBlock If MatchCast Tuple TupleGetItem Constant Var() GlobalVar()"
    assert {*relax_kinds.split(), "PrimFunc"} <= kinds and {"call_tir", "assert_op"} <= operators
    assert sum(chained) > len(chained) / 3
    if EXAMPLES >= 5000:
        assert len(chained) >= EXAMPLES and set(strategies.OPERATORS) <= operators
    else:
        # Hypothesis draws on the literals in the source, so the share moves with any change.
        assert len(operators) > 0.4 * len(strategies.OPERATORS)


@pytest.mark.parametrize("name", strategies.OPERATORS)
def test_each_operator_is_reached(name):
    @examples(3)
    @given(strategies.modules([name], (), max_statements=2))
    def check(module):
        assert name in operators_in(module)
        tools.roundtrip(module)

    check()


def test_only_what_computes_no_tensor_here_lacks_samples():
    families = {d.rule.__module__.rpartition(".")[2] for d in DECLARED.values() if not d.samples}
    assert families <= {"calls", "distributed", "effects", "inspection", "memory"}


def is_finite(value):
    if isinstance(value, tuple):
        return all(map(is_finite, value))
    return not isinstance(value, np.ndarray) or np.isfinite(value.astype("float64")).all()


@examples(EXAMPLES or 15)
@given(strategies.modules(max_statements=6), st.data())
def test_the_targets_agree(module, data):
    args = data.draw(strategies.inputs(module))
    wanted = compiled(module, "numpy")(*args)
    assume(is_finite(wanted))
    assert_same(compiled(module, "c")(*args), wanted)


@examples(EXAMPLES or 10)
@given(strategies.prim_funcs(), st.data())
def test_prim_funcs_fill_their_output_alike_on_both_targets(function, data):
    *sources, output = data.draw(strategies.inputs(function))
    results = [np.full_like(output, junk) for junk in (55, 77)]
    for target, result in zip(TARGETS, results):
        compiled(IRModule({"main": function}), target)(*sources, result)
    assert_same(*results)


@pytest.mark.parametrize("target", TARGETS)
def test_a_closure_captures_a_tensor_of_computed_size(target):
    text = """
@R.function
def main(a: R.Tensor(("n",), "float32"), b: R.Tensor(("n * 5",), "float32")):
    @R.function
    def local():
        return b
    return local()
"""
    args = np.ones(1, "float32"), np.arange(5, dtype="float32")
    assert_same(compiled(text, target)(*args), args[1])


def test_prim_funcs_round_trip():
    kinds = set()

    @examples(150)
    @given(strategies.prim_funcs())
    def check(function):
        tir.analysis.verify_well_formed(function)
        tools.roundtrip(function)
        kinds.update(type(part).__name__ for part in walk(function))
        kinds.update(part.kind.name for part in walk(function) if type(part) is tir.For)

    check()
    statements = "SBlock IfThenElse While Bind AllocBuffer AssertStmt Select Cast PrimCall"
    assert {*statements.split(), "SERIAL", "PARALLEL", "VECTORIZED", "UNROLLED"} <= kinds


@examples(100)
@given(st.data())
def test_types_round_trip(data):
    n = tir.Var("n", "int64")
    params = [relax.Var("s", R.Shape([n])), relax.Var("x", data.draw(strategies.types([n])))]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(params[1])
    tools.roundtrip(builder.get())


@examples(30)
@given(strategies.functions())
def test_a_function_stands_alone(function):
    assert not relax.analysis.all_global_vars(function)
    ir.assert_structural_equal(function, from_source(function.script(show_meta=True)))


def test_a_failure_shrinks_to_its_cause():
    def is_least(start):
        found = find(
            strategies.modules(["exp", "nn.conv2d", "split", "cumsum", "matmul"]),
            lambda module: "cumsum" in operators_in(module),
            settings=settings(database=None, phases=[Phase.generate, Phase.shrink]),
            random=Random(start),
        )
        return len(found) == 1 and len(list(found["main"].body.bindings())) <= 2

    assert any(map(is_least, range(3)))  # About one search in six ends in a local minimum.


def test_unknown_choices_are_refused():
    for options in ({"operators": ["nn.rellu"]}, {"constructs": ["loop"]}, {"operators": []}):
        with pytest.raises(ValueError, match=r"there is no|choose some"):
            find(strategies.modules(**options), bool)
