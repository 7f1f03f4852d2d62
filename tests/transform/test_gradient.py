"""The Gradient pass. The operators' rules are checked in `tests/ops/test_gradients.py`."""

import numpy as np
import pytest

import tvmscript
from tvmscript import relax, te
from tvmscript.ir import IRError
from tvmscript.relax.training.utils import register_te_gradient
from tvmscript.relax.transform import Gradient
from tvmscript.script import from_source

M = 'R.Tensor((3, 3), "float32")'
X, Y = np.random.default_rng(0).uniform(0.5, 1, (2, 3, 3)).astype("float32")


def module(*lines, params=f"x: {M}, y: {M}", others="", pure=True):
    body = "\n        ".join(lines)
    return from_source(
        f"@I.ir_module\nclass Module:\n{others}\n    @R.function(pure={pure})\n"
        f"    def main({params}):\n        {body}"
    )


def gradients(mod, *arrays, target="numpy", **options):
    mod = Gradient("main", **options)(mod)
    relax.analysis.well_formed(mod)
    tvmscript.ir.assert_structural_equal(mod, from_source(mod.script(show_meta=True)))
    _, found = tvmscript.compile(mod, target)["main_adjoint"](*(arrays or (X, Y)))
    return [each if isinstance(each, tuple) else each.numpy() for each in found]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def test_the_adjoint_of_a_linear_layer_has_no_needless_transposes():
    forward = ["t = R.permute_dims(y)", "p = R.matmul(x, t)", "loss = R.sum(p)"]
    backward = [
        'one = R.ones(R.shape([]), "float32")',
        "dp = R.broadcast_to(one, R.shape([3, 3]))",
        "dx = R.matmul(dp, y)",
        "dy = R.matmul(R.permute_dims(dp, [1, 0]), x)",
        "gx = dx",
        "gy = dy",
    ]

    def in_dataflow(lines, outputs, result):
        inside = [f"    {line}" for line in [*lines, f"R.output({outputs})"]]
        return module("with R.dataflow():", *inside, f"return {result}")

    before = in_dataflow(forward, "loss", "loss")
    expected = in_dataflow(forward + backward, "loss, gx, gy", "(loss, (gx, gy))")["main"]
    after = Gradient("main")(before)
    expected = expected.with_attr("global_symbol", "main_adjoint")
    tvmscript.ir.assert_structural_equal(after["main_adjoint"], expected)
    assert after["main"] is before["main"]
    assert not {*after["main"].params} & {*after["main_adjoint"].params}


def test_sources_and_target_can_be_chosen():
    mod = module("a = x * y", "first = R.sum(a)", "second = R.sum(a * a)", "return (first, second)")
    a, y = mod["main"].body.blocks[0].bindings[0].var, mod["main"].params[1]
    assert_close(gradients(mod, require_grads=[y, a], target_index=1), [2 * X * X * Y, 2 * X * Y])
    assert_close(gradients(mod, require_grads=y), [X])


def test_gradients_flow_through_tuples_and_matches():
    mod = module(
        "whole = (x, (pair, x), R.shape([1]))",
        "inner = whole[1]",
        'm = R.match_cast(inner[0][1], R.Tensor((n, 3), "float32"))',
        "joined = R.concat(pair)",
        "return R.sum(whole[0] * inner[1]) + R.mean(m * m) + R.sum(joined)",
        params=f'x: {M}, pair: R.Tuple({M}, {M}), unused: R.Tensor((2,), "int32"), s: R.Shape([1])',
        others="    n = T.int64()",
    )
    dx, (first, second), unused, shape = gradients(mod, X, (X, Y), np.int32([1, 2]), (1,))
    assert_close([dx, first.numpy(), second.numpy()], [2 * X, np.ones((3, 3)), 2 * Y / 9 + 1])
    assert (unused.tolist(), shape) == ([0, 0], ())


def test_shapes_need_not_be_known_for_arithmetic():
    any_matrix = 'R.Tensor(dtype="float32", ndim=2)'
    mod = module("return R.sum(R.exp(x) * y)", params=f"x: {any_matrix}, y: {any_matrix}")
    dx, dy = gradients(mod, X, Y[:1], target="c")
    assert_close(dx, np.exp(X) * Y[:1])
    assert_close(dy, np.exp(X).sum(0, keepdims=True))


def test_called_functions_are_differentiated():
    square = (
        '    @R.function(private=True)\n    def square(v: R.Tensor(("n", 3), "float32")):\n'
        "        with R.dataflow():\n            s = v * v\n            R.output(s)\n"
        "        return s"
    )
    mod = module("return R.mean(Module.square(Module.square(x)) * y)", others=square)
    assert_close(gradients(mod), [4 * X**3 * Y / 9, X**4 / 9])


def test_only_what_lies_between_a_source_and_the_target_needs_a_rule():
    stopped = module("return R.sum(R.cumprod(R.grad.no_grad(x), 0) * x * y)")
    assert_close(gradients(stopped)[0], X.cumprod(0) * Y)
    mod = module("c = R.cumprod(y, 0)", "return R.sum(x * c)")
    assert_close(gradients(mod, require_grads=mod["main"].params[0]), [Y.cumprod(0)])
    with pytest.raises(IRError, match=r"R.cumprod of c at <string>:6:\d+: it has no gradient rule"):
        Gradient("main")(mod)


def test_a_checkpointed_part_is_computed_again():
    mod = module(
        "start = R.grad.start_checkpoint(x)",
        "a = R.exp(start)",
        "b = R.nn.gelu(a * y)",
        "end = R.grad.end_checkpoint(b)",
        "return R.sum(R.tanh(end))",
    )
    plain = module("return R.sum(R.tanh(R.nn.gelu(R.exp(x) * y)))")
    assert_close(gradients(mod), gradients(plain))
    bindings = [*Gradient("main")(mod)["main_adjoint"].body.bindings()]
    first = next(at for at, each in enumerate(bindings) if each.var.name.endswith("_adjoint"))
    read = {var.name for each in bindings[first:] for var in relax.analysis.free_vars(each.value)}
    assert "a_cp" in read and not {"a", "b"} & read


def test_a_long_checkpoint_needs_no_deep_stack():
    lines = ["v = R.grad.start_checkpoint(x)", *["v = R.sin(v)"] * 1200, "return R.sum(v)"]
    assert Gradient("main")(module(*lines))["main_adjoint"].script().count("R.sin") == 2 * 1200 - 1


@pytest.mark.parametrize(
    ("loss", "x", "expected"),
    [
        ("R.prod(x)", [0, 2, 3], [6, 0, 0]),
        ("R.prod(x)", [0, 0, 3], [0, 0, 0]),
        ("R.std(x)", [2, 2, 2], [0, 0, 0]),
        ("R.max(x)", [1, 3, 3], [0, 0.5, 0.5]),
        ("R.sum(R.take(x, R.const([-1, 7, 0]), mode='clip'))", [1, 2, 3], [2, 0, 1]),
        ("R.sum(R.split(x, [2, 1])[2] * R.split(x, [2, 1])[0])", [1, 2, 3], [2, 4, 2]),
        ("R.sum(R.nn.rms_norm(x, x, epsilon=0.0))", [1, 1, 1], [1, 1, 1]),
    ],
)
def test_cases_that_random_samples_miss(loss, x, expected):
    mod = module(f"return {loss}", params='x: R.Tensor((3,), "float32")')
    assert_close(gradients(mod, np.float32(x)), [expected])


def test_a_mean_of_more_halves_than_a_half_can_count():
    mod = module("return R.mean(x)", params='x: R.Tensor((70000,), "float16")')
    assert (gradients(mod, np.ones(70000, "float16"))[0] == np.float16(1 / 70000)).all()


def test_kernels_take_their_gradients_by_name():
    @register_te_gradient("scaled_product")
    def _(grad, a, b, factor):
        return [grad * b * factor, grad * a * factor]

    x, y = (relax.Var(name, relax.TensorType((3, 3), "float32")) for name in "xy")

    def with_kernel(name):
        def product(a, b):
            return te.compute(a.shape, lambda *i: a[i] * b[i] * 3)

        builder, options = relax.BlockBuilder(), {"te_grad_kwargs": {"factor": 3}}
        with builder.function("main", [x, y]):
            call = builder.call_te_with_grad(product, x, y, te_grad_name=name, **options)
            builder.emit_func_output(relax.op.sum(call))
        return builder.get()

    assert_close(gradients(with_kernel("scaled_product")), [3 * Y, 3 * X])
    with pytest.raises(IRError, match="there is no te gradient 'other'"):
        Gradient("main")(with_kernel("other"))


def test_a_registered_rule_is_used_and_checked():
    mod, op = module("return R.sum(R.round(x) * y)"), tvmscript.ir.Op.get("relax.round")
    try:
        relax.op.register_gradient("relax.round", lambda result, call, grad, builder: [grad])
        assert_close(gradients(mod)[0], Y)
        relax.op.register_gradient("relax.round", lambda *given: [relax.op.sum(given[2])], 11)
        with pytest.raises(IRError, match="the gradient for x must be"):
            Gradient("main")(mod)
    finally:
        op.reset_attr("FPrimalGradient")
    assert not gradients(mod)[0].any()


@pytest.mark.parametrize(
    ("mod", "options", "message"),
    [
        (module("return x"), {}, "must be a float tensor of rank 0"),
        (module("return R.sum(x)"), {"target_index": 1}, "target_index is 1"),
        (module("return R.sum(x)"), {"require_grads": relax.Var("x")}, "not a variable of main"),
        (module("R.print(x)", "return R.sum(x)", pure=False), {}, "has effects"),
        (
            module("if R.sum(x) > 0:", "    z = x", "else:", "    z = y", "return R.sum(z)"),
            {},
            "if",
        ),
        (relax.transform.LegalizeOps()(module("return R.sum(x)")), {}, "before LegalizeOps"),
        (Gradient("main")(module("return R.sum(x)")), {}, "already has a function"),
    ],
)
def test_refusals(mod, options, message):
    with pytest.raises(IRError, match=message):
        Gradient("main", **options)(mod)
