"""The passes that prepare a model: its signature, blocks and norms."""

import numpy as np
import pytest
from programs import TYPES, dataflow, function, machine, values_agree, vectors

from tvmscript import IRModule, transform
from tvmscript.analysis import well_formed
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import from_source


def model(lines, signature="x: V, w: V, v: V", name="main"):
    return dataflow(lines, signature).with_attrs({"num_input": 1, "global_symbol": name})


def run_lifted(mod, name, lifted, inputs, target="numpy"):
    vm = machine(mod, target)
    return vm[name](inputs[0], *vm[lifted](inputs[1:])).numpy()


def names(function):
    return [param.name for param in function.params]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("a = R.exp(w); b = a * a; c = x + v; d = c + b", "x v b"),
        ("a = R.exp(w); s = R.builtin.stop_lift_params(a); b = R.sin(s); c = x + b", "x a"),
        ("k = R.ones([4], 'float32'); a = k + w; b = x * k + a", "x a"),
        ("a = R.exp(w)", "x a"),
        (
            "a = R.layout_transform(w, lambda i: (i // 2, i % 2)); b = a * R.sum(x)",
            "x a",
        ),
    ],
)
def test_lifting_keeps_the_values(lines, expected):
    before, inputs = model(lines), vectors(3)
    after = transform.LiftTransformParams()(IRModule({"main": before}))
    assert names(after["main"]) == expected.split()
    found = run_lifted(after, "main", "main_transform_params", inputs)
    np.testing.assert_allclose(found, machine(before)["main"](*inputs).numpy(), rtol=1e-6)
    if "stop" not in lines:
        assert_structural_equal(transform.LiftTransformParams()(after), after)


@pytest.mark.parametrize("target", ["numpy", "c"])
@pytest.mark.parametrize("consumes", [False, True])
def test_a_size_that_only_a_weight_had_is_passed_on(consumes, target):
    before = model(
        "a = R.sum(w); b = R.broadcast_to(x + a, [m, 4])", 'x: V, w: R.Tensor(["m"], "float32")'
    )
    with transform.PassContext(config={"relax.lift_transform_params.consume_params": consumes}):
        after = transform.LiftTransformParams()(IRModule({"main": before}))
    assert ("tuple_reset_item" in after.script()) == consumes
    x, w = vectors(2)
    found = run_lifted(after, "main", "main_transform_params", [x, w[:3].copy()], target)
    np.testing.assert_allclose(found, np.tile(x + w[:3].sum(), (3, 1)), rtol=1e-5)


def test_what_is_overwritten_is_not_lifted():
    before = model(
        'a = R.exp(w); b = R.call_inplace_packed("f", a, x, inplace_indices=0, ty_args=V)'
    )
    after = transform.LiftTransformParams()(IRModule({"main": before}))
    assert names(after["main"]) == ["x", "w"]


def test_a_shared_transform_holds_what_all_compute():
    models = {
        "f": model("a = R.exp(w); b = R.sin(a); c = R.cos(v); d = x + b * c", name="f"),
        "g": model("c = R.cos(v); a = R.exp(w); b = R.tan(a); d = x * c + b", name="g"),
    }
    after, inputs = transform.LiftTransformParams(True)(IRModule(models)), vectors(3)
    for name, before in models.items():
        assert names(after[name]) == ["x", "a", "c"]
        found = run_lifted(after, name, "transform_params", inputs)
        np.testing.assert_allclose(found, machine(before)[name](*inputs).numpy(), rtol=1e-6)
    with pytest.raises(IRError, match="same types"):
        transform.LiftTransformParams(True)(IRModule(models | {"h": model("a = x", "x: V", "h")}))


def test_bundling():
    after = transform.BundleModelParams("p")(IRModule({"main": model("a = x + v; b = a * w")}))
    expected = model("v = p[1]; a = x + v; w = p[0]; b = a * w", "x: V, p: R.Tuple(V, V)")
    assert_structural_equal(after["main"], expected)
    sized = model("a = R.sum(w) + x", 'x: V, k: T.int64, w: R.Tensor(["k"], "float32")')
    x, w = vectors(2)
    found = machine(transform.BundleModelParams()(IRModule({"main": sized})))["main"](x, (4, w))
    np.testing.assert_allclose(found.numpy(), w.sum() + x, rtol=1e-5)


def test_runs_without_effects_become_dataflow_blocks():
    lines = "a = R.exp(x); b = R.sin(a); R.print(b); c = R.cos(b); return c"
    after = transform.ConvertToDataflow()(IRModule({"main": function(lines, pure=False)}))
    block = "with R.dataflow():;     a = R.exp(x);     b = R.sin(a);     R.output(b)"
    expected = function(f"{block}; R.print(b); c = R.cos(b); return c", pure=False)
    assert_structural_equal(after["main"], expected)


def test_every_function_gets_a_symbol():
    text = """
@I.ir_module
class Module:
    I.module_attrs({"system_lib_prefix": "lib_"})
    @T.prim_func(private=True)
    def fill(a: T.Buffer((4,), "float32")):
        a[0] = 1.0
    @R.function(private=True)
    def main():
        return R.call_tir(Module.fill, (), V)
"""
    after = transform.AttachGlobalSymbol()(from_source(text, TYPES))
    well_formed(after)
    assert [each.attrs["global_symbol"] for each in after.values()] == ["lib_fill", "main"]


def test_a_pass_that_is_left_out_says_what_to_use():
    from tvmscript.relax.backend.cuda.cutlass import partition_for_cutlass
    from tvmscript.relax.transform import VMShapeLower

    for missing in (VMShapeLower, partition_for_cutlass):
        with pytest.raises(NotImplementedError, match=r"tvmscript\.compile"):
            missing()


@pytest.mark.parametrize(
    "norm",
    [
        "R.nn.batch_norm(x, g, b, g, b * b, 1, momentum=0.25)[0]",
        "R.nn.batch_norm(x, g, b, g, b * b, 1, momentum=0.25)[1]",
        "R.nn.layer_norm(x, g, b, axes=[-1])",
        "R.nn.layer_norm(x, g, b, axes=[0], center=False)",
    ],
)
def test_norms_for_training_keep_their_values(norm):
    before = dataflow(f"y = {norm}", 'x: R.Tensor((4, 4), "float32"), g: V, b: V')
    after = transform.DecomposeOpsForTraining()(IRModule({"main": before}))
    assert "_norm" not in after.script()
    values_agree(after, before, inputs=[np.stack(vectors(4)), *vectors(2)])
