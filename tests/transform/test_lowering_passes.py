"""FoldConstant, and the passes from operators to fused PrimFuncs."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript import relax, te
from tvmscript.ir import PrimFunc, assert_structural_equal
from tvmscript.ops import DECLARED
from tvmscript.relax import transform
from tvmscript.script import from_source
from tvmscript.testing.samples import sample_array, sample_module
from tvmscript.transform.patterns import OpPatternKind, pattern_of

X, W = (np.float32(np.cos(np.arange(n * 4))).reshape(n, 4) for n in (6, 4))


def module(*bindings, x='("n", 4)'):
    body = "".join(f"            {binding}\n" for binding in bindings)
    return from_source(f"""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor({x}, "float32"), w: R.Tensor((4, 4), "float32")):
        with R.dataflow():
{body}            R.output(y)
        return y
""")


def kernels(mod):
    return sorted(name for name, func in mod.definitions.items() if isinstance(func, PrimFunc))


FUSIONS = {
    "epilogue": (["y = R.nn.relu(R.matmul(x, w) + R.const(1.0))"], ["fused_matmul_add_relu"]),
    "two anchors": (
        ["y = R.matmul(x, w) - R.matmul(x, -w)"],
        ["fused_matmul_subtract", "matmul", "tir_negative"],
    ),
    "diamond": (
        ["a = -x", "y = R.exp(a) * R.abs(a)"],
        ["fused_tir_negative_tir_exp_tir_abs_multiply"],
    ),
    "into a reduction": (["y = -R.sum(x * x, axis=1)"], ["fused_multiply_sum", "tir_negative"]),
    "used outside": (["a = -x", "y = (a, a * a)"], ["multiply", "tir_negative"]),
    "tuple inside": (["t = R.split(x, 2, axis=1)", "y = t[0] * t[1]"], ["fused_split_multiply"]),
    "tuple outside": (
        ["t = R.topk(x, 2)", "y = -R.abs(t[0])"],
        ["fused_tir_abs_tir_negative", "topk"],
    ),
    "field of a field": (
        ["t = ((x, w), x)", "u = t[0]", "y = R.exp(u[0])"],
        ["fused_tir_exp"],
    ),
    "derived size": (
        ["a = R.sort(R.reshape(x, (-1,)))", "y = -(a * a)"],
        ["fused_multiply_tir_negative", "reshape", "sort"],
    ),
    "constants": (["y = -(x + R.const([1, 2, 3, 4], 'float32'))"], ["fused_add_tir_negative"]),
    "shape from data": (["y = R.unique(-x)"], ["tir_negative"]),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_each_stage_round_trips_and_keeps_the_values(name):
    bindings, wanted_kernels = FUSIONS[name]
    stage = module(*bindings)
    wanted = compiled(stage, "numpy")(X, W)
    for each in relax.get_pipeline("zero").passes:
        stage = each(stage)
        assert_structural_equal(stage, from_source(stage.script(show_meta=True)))
        assert_same(compiled(stage, "numpy")(X, W), wanted)
    assert kernels(stage) == wanted_kernels
    assert_same(compiled(stage, "c")(X, W), wanted)
    fused = [stage[each] for each in wanted_kernels if each.startswith("fused")]
    assert OpPatternKind.kOpaque not in map(pattern_of, fused)


@pytest.mark.parametrize(
    "declared", [d for d in DECLARED.values() if d.samples], ids=lambda d: d.name
)
def test_a_sample_of_each_operator_is_legalized(declared):
    original, tensors = sample_module(declared, declared.samples[0])
    legal = transform.LegalizeOps()(original)
    assert_structural_equal(legal, from_source(legal.script(show_meta=True)))
    arrays = [sample_array(tensor, 5, np.random.default_rng(0)) for tensor in tensors]
    assert_same(compiled(legal, "numpy")(*arrays), compiled(original, "numpy")(*arrays))


@pytest.mark.parametrize("target", TARGETS)
def test_an_undecided_requirement_is_checked_when_the_kernel_runs(target):
    lowered = relax.get_pipeline("zero")(module("y = -R.matmul(x, w)", x='(6, "k")'))
    assert "assert" in lowered.script()
    main = compiled(lowered, target)
    assert_same(main(X, W), -X @ W)
    with pytest.raises(ValueError):
        main(X[:, :3], W)


def test_legalizing_can_skip_an_operator_or_be_told_how():
    def twice(builder, call):
        return builder.call_te(lambda x: te.compute(x.shape, lambda *i: x[i] * 2), call.args[0])

    legalize = transform.LegalizeOps({"relax.add": twice}, skip_ops=["relax.exp"])
    legal = legalize(module("y = R.exp(x + x)"))
    assert kernels(legal) == ["compute"] and "R.exp" in legal.script()
    assert_same(compiled(legal, "numpy")(X, W), np.exp(X * 2))


@pytest.mark.parametrize(
    ("value", "left"),
    [
        ("x + R.exp(R.ones((4,), 'float32') * R.const(2.0))", ["add"]),
        ("x + R.split(R.arange(8, dtype='float32'), 2)[1]", ["add"]),
        ("R.reshape(w, R.shape_of(R.permute_dims(w)))", ["reshape"]),
        ("x + R.layout_transform(R.const([1.0, 2.0, 3.0, 4.0]), lambda i: (i,))", ["add"]),
        ("R.ones((1000, 1000), 'float32')", ["ones"]),
        ("R.floor_divide(R.const(1), R.const(0))", ["floor_divide"]),
        ("R.take(R.const([1, 2]), R.const([2]), axis=0)", ["take"]),
    ],
)
def test_constants_fold_unless_they_fail_or_grow(value, left):
    original = module(f"y = {value}")
    folded = transform.FoldConstant()(original)
    assert_structural_equal(folded, from_source(folded.script(show_meta=True)))
    values = [binding.value for binding in folded["main"].body.bindings()]
    assert [value.op.name.removeprefix("relax.") for value in values] == left
    if left == ["add"]:
        assert_same(compiled(folded, "numpy")(X, W), compiled(original, "numpy")(X, W))


def test_kernels_on_constants_fold_too():
    legal = transform.LegalizeOps()(module("y = R.exp(R.const([0.0, 1.0]))"))
    folded = transform.FoldConstant()(legal)
    assert "call_tir" not in folded["main"].script()
    assert_same(compiled(folded, "numpy")(X, W), np.exp(np.float32([0, 1])))


def test_what_a_packed_function_may_fill_is_not_folded():
    original = from_source("""
@I.ir_module
class Module:
    @R.function(pure=False)
    def main():
        y = R.zeros((2,), "float32")
        alias = y
        _ = R.call_packed("fill", alias, ty_args=R.Tuple())
        return y
""")
    assert_structural_equal(transform.FoldConstant()(original), original)


def test_a_product_takes_its_epilogue_before_injective_calls_are_fused():
    lines = 'a = R.matmul(x, R.ones((4, 4), "float32"))', "b = R.exp(a)", "c = R.flip(b, 0)"
    mod = relax.get_pipeline("zero")(module(*lines, "y = R.permute_dims(c)"))
    assert {"fused_matmul_tir_exp", "fused_flip_transpose"} <= set(mod.definitions)
