"""The passes that need no values, and what all passes share."""

import textwrap

import numpy as np
import pytest

import tvmscript
from tvmscript import relax, transform
from tvmscript.analysis import well_formed
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import from_source
from tvmscript.transform.rewriter import rewrite_calls

TYPES = {
    "V": relax.TensorType((2,)),
    "B": relax.TensorType((), "bool"),
    "N": relax.TensorType((), "int32"),
}


def module(text):
    body = textwrap.indent(textwrap.dedent(text), "    ")
    return from_source(f"@I.ir_module\nclass Module:{body}", TYPES)


def function(body, signature="x: V"):
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return module(f"\n@R.function(pure=False)\ndef main({signature}):\n{lines}")


def check(a_pass, before, expected):
    text = before.script(show_meta=True)
    after = a_pass(before)
    assert before.script(show_meta=True) == text
    well_formed(after)
    assert_structural_equal(after, expected)
    assert_structural_equal(from_source(after.script(show_meta=True)), after)


DEAD, CANONICAL = transform.DeadCodeElimination(), transform.CanonicalizeBindings()
SHARED = transform.EliminateCommonSubexpr()
UNCHANGED = None
IN_PLACE = 'R.call_inplace_packed("f", b, inplace_indices=0, ty_args=V)'
BODIES = {
    "unused chain": (DEAD, "a = R.exp(x)\nb = R.exp(a)\nreturn x", "return x"),
    "effect": (DEAD, "a = R.exp(x)\nR.print(a)\nreturn x", UNCHANGED),
    "check": (DEAD, "a = R.match_cast(x, V)\nreturn x", UNCHANGED),
    "emptied block": (
        DEAD,
        "a = -x\nwith R.dataflow():\n  b = -a\n  R.output(b)\nc = -a\nreturn c",
        "a = -x\nc = -a\nreturn c",
    ),
    "alias": (CANONICAL, "a = x\nb = a\nreturn -b", "return -x"),
    "known tuple": (CANONICAL, "t = (x, x)\nreturn -t[1]", "t = (x, x)\nreturn -x"),
    "constant": (CANONICAL, "c = R.const(1.0)\nreturn x + c", "c = R.const(1.0)\nreturn x + 1.0"),
    "known dimension": (
        CANONICAL,
        'n = T.int64()\na = R.match_cast(x, R.Tensor((n,), "float32"))\nreturn R.shape([n + 1])',
        "return R.shape([3])",
    ),
    "outputs": (
        CANONICAL,
        "with R.dataflow():\n  a = -x\n  b = -a\n  c = b\n  R.output(a, c)\nreturn c",
        "with R.dataflow():\n  a = -x\n  c = -a\n  R.output(c)\nreturn c",
    ),
    "repeated": (SHARED, "a = -x\nb = -x\nreturn a + b", "a = -x\nb = a\nreturn a + a"),
    "other attributes": (SHARED, "return R.sum(x), R.sum(x, keepdims=True)", UNCHANGED),
    "repeated effect": (SHARED, "R.print(x)\nR.print(x)\nreturn x", UNCHANGED),
    "overwritten": (SHARED, f"a = -x\nb = -x\nc = {IN_PLACE}\nreturn a + c", UNCHANGED),
    "hidden first": (
        SHARED,
        "with R.dataflow():\n  a = -x\n  b = -x\n  c = -b\n  R.output(b, c)\nreturn b, c",
        "with R.dataflow():\n  a = -x\n  b = a\n  c = -a\n  R.output(b, c)\nreturn b, c",
    ),
    "dataflow": (
        transform.ToNonDataflow(),
        "with R.dataflow():\n  a = -x\n  b = -a\n  R.output(b)\nreturn -b",
        "a = -x\nb = -a\nreturn -b",
    ),
}


@pytest.mark.parametrize("a_pass, before, after", BODIES.values(), ids=BODIES)
def test_bodies(a_pass, before, after):
    check(a_pass, function(before), function(after or before))


def test_one_branch_does_not_reuse_the_other():
    before = function("if c:\n  r = -x\nelse:\n  r = -x\nreturn r", "x: V, c: B")
    check(SHARED, before, before)


def test_unreachable_functions_go():
    private = "\n@R.function(private=True)\ndef {}(x: V) -> V:\n    return {}"
    public = "\n@R.function\ndef main(x: V):\n    return Module.used(x)"
    kept = private.format("used", "x") + public
    before = module(kept + private.format("loop", "Module.loop(x)"))
    check(DEAD, before, module(kept))
    check(transform.DeadCodeElimination(["loop"]), before, before)


def test_lambda_lift():
    before = """
        @R.function
        def main(x: V, c: B):
            @R.function
            def plain(y: V):
                return -y
            @R.function
            def loop(y: V) -> V:
                if c:
                    r = loop(y + x)
                else:
                    r = y
                return r
            return loop(plain(x))
    """
    after = """
        @R.function(private=True)
        def main_plain(y: V):
            return -y
        @R.function(private=True)
        def main_loop(y: V, c: B, x: V) -> V:
            if c:
                r = Module.main_loop(y + x, c, x)
            else:
                r = y
            return r
        @R.function
        def main(x: V, c: B):
            loop = R.make_closure(Module.main_loop, (c, x))
            return R.invoke_pure_closure(loop, (Module.main_plain(x),), ty_args=V)
    """
    check(transform.LambdaLift(), module(before), module(after))


def test_a_closure_is_given_the_dimensions_that_it_cannot_find():
    body = 'n = T.int64()\n@R.function\ndef f():\n  return R.zeros((n,), "int8")\nreturn f()'
    after = transform.LambdaLift()(function(body, 'x: R.Tensor(("n",))'))
    well_formed(after)
    assert [str(param.ty) for param in after["main_f"].params] == ["int64"]


COUNTDOWN = """
    n = T.int64()
    @R.function
    def loop(i: N, y: R.Tensor((n,), "float32")) -> R.Tensor((n,), "float32"):
        @R.function
        def again(j: N):
            return loop(j, y + {step})
        if i > R.const(0):
            r = again(i - R.const(1))
        else:
            r = y
        return r
    return loop(R.const(3), x)
"""
BRANCHES = """
    k = T.int64()
    if R.sum(x) < R.const(0.0):
        a = R.match_cast(R.concat([x, x]), R.Tensor((k,), "float32"))
        r = R.full((k,), R.const(1.0))
    else:
        b = R.match_cast(x, R.Tensor((k,), "float32"))
        r = R.full((k,), R.const(2.0))
    return r
"""


def run(mod, *arrays):
    return relax.VirtualMachine(tvmscript.compile(mod, "numpy"), tvmscript.cpu())["main"](*arrays)


@pytest.mark.parametrize("body", [COUNTDOWN.format(step="x"), COUNTDOWN.format(step="y"), BRANCHES])
@pytest.mark.parametrize(
    "a_pass",
    [DEAD, CANONICAL, SHARED, transform.LambdaLift(), transform.BindSymbolicVars({"n": 3})],
    ids=repr,
)
def test_recursion_and_branches_keep_their_values(a_pass, body):
    before = function(body, 'x: R.Tensor(("n",), "float32")')
    after = a_pass(before)
    well_formed(after)
    assert_structural_equal(from_source(after.script()), after)
    tvmscript.testing.assert_allclose(run(after, WEIGHTS[1]), run(before, WEIGHTS[1]))


LINEAR = """
    @R.function
    def main(x: R.Tensor(("b", "n"), "float32"), w: R.Tensor(("n", "m"), "float32")):
        R.func_attr({"num_input": 1})
        return R.matmul(x, w)
"""
WEIGHTS = np.arange(6, dtype="float32").reshape(2, 3)


class OnlyDLPack:
    def __dlpack__(self, **options):
        return WEIGHTS.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [np.array, relax.const, tvmscript.runtime.tensor, None])
def test_bind_params(wrap):
    value = wrap(WEIGHTS) if wrap else OnlyDLPack()
    bound = transform.BindParams("main", {"w": value})(module(LINEAR))["main"]
    assert [param.ty.dims[1] for param in bound.params] == [2]
    assert bound.ret_ty.dims[1] == 3
    assert bound.attrs["num_input"] == 1
    np.testing.assert_array_equal(bound.body.blocks[0].bindings[0].value.args[1].value, WEIGHTS)


def test_binding_an_input_lowers_num_input():
    main = module(LINEAR)["main"]
    assert main.bind_params({main.params[0]: WEIGHTS}).attrs["num_input"] == 0


def test_python_values_take_the_parameters_types():
    signature = 'n: T.int64, s: R.Shape(["a", 2]), t: R.Tuple(N, N)'
    bound = function("return n, s, t", signature)["main"].bind_params(
        {"n": 4, "s": (1, 2), "t": (5, 6)}
    )
    expected = "return R.prim_value(4), R.shape([1, 2]), (R.const(5), R.const(6))"
    assert_structural_equal(bound, function(expected, "")["main"])


@pytest.mark.parametrize(
    "params, message",
    [
        ({"v": WEIGHTS}, "no parameter 'v'"),
        ({"w": WEIGHTS[0]}, "parameter w must be"),
        ({"w": WEIGHTS.astype("float64")}, "parameter w must be"),
        ({"x": WEIGHTS, "w": WEIGHTS}, "parameter w must be"),
        ({"w": object()}, "for w: "),
    ],
)
def test_bind_params_refuses(params, message):
    with pytest.raises(IRError, match=message):
        transform.BindParams("main", params)(module(LINEAR))


def test_bind_symbolic_vars():
    after = module(LINEAR.replace('"n"', "4").replace('"m"', "5"))
    check(transform.BindSymbolicVars({"n": 4, "m": 5}), module(LINEAR), after)
    with pytest.raises(IRError, match="'k'"):
        transform.BindSymbolicVars({"k": 4})(after)


def test_batch_norm_is_decomposed_to_the_same_values():
    signature = 'x: R.Tensor((3, 2), "float32"), g: V, b: V, m: V, v: V'
    before = function("return R.nn.batch_norm(x, g, b, m, v, 1, training=False)[0]", signature)
    after = transform.DecomposeOpsForInference()(before)
    assert "batch_norm" not in after.script()
    arrays = [WEIGHTS.T.copy(), *np.arange(1, 9, dtype="float32").reshape(4, 2)]
    tvmscript.testing.assert_allclose(run(after, *arrays), run(before, *arrays), rtol=1e-6)


def test_normalize():
    x = relax.Var("x", TYPES["V"])
    written = relax.Function([x], relax.op.exp(relax.op.exp(x)), is_pure=False)
    before = tvmscript.IRModule({"main": written.with_attr("global_symbol", "main")})
    assert_structural_equal(transform.Normalize()(before), function("return R.exp(R.exp(x))"))


def test_detach_params():
    mod = module(LINEAR)
    attached = tvmscript.IRModule({"main": mod["main"].with_attr("params", [WEIGHTS])})
    detached, params = relax.frontend.detach_params(attached)
    assert_structural_equal(detached, mod)
    np.testing.assert_array_equal(params["main"][0].numpy(), WEIGHTS)


def test_a_new_type_reaches_the_callers():
    text = """
        @R.function
        def callee(x: V):
            return {}
        @R.function
        def a_caller(x: V):
            return R.abs(Module.callee(x))
    """

    def rule(call, _):
        return relax.op.sum(*call.args) if call.op is relax.op.exp.op else None

    after = rewrite_calls(module(text.format("R.exp(x)")), rule)
    assert_structural_equal(after, module(text.format("R.sum(x)")))


def test_long_functions():
    long = function("a = x\n" + "b = -a\na = b\n" * 1500 + "return a")
    after = transform.Sequential([SHARED, CANONICAL, DEAD, transform.LambdaLift()])(long)
    assert len(list(after["main"].body.bindings())) == 1500


def test_decorators_contexts_and_instruments():
    @transform.module_pass(opt_level=3)
    def mark(mod, context):
        return mod.with_attr("level", context.opt_level)

    @transform.function_pass(opt_level=0, name="Tag")
    class Tagger:
        def __init__(self, tag):
            self.tag = tag

        def transform_function(self, func, mod, context):
            return func.with_attr("tag", self.tag)

    class Log(list):
        def run_after_pass(self, mod, info):
            self.append(info.name)

    tagger, mod, log = Tagger("a"), function("return x"), Log()
    assert isinstance(tagger, transform.FunctionPass) and tagger.tag == "a"
    both = transform.Sequential([mark, tagger])
    assert both(mod).attrs == {} and both(mod)["main"].attrs["tag"] == "a"
    with transform.PassContext(opt_level=3, disabled_pass=["Tag"], instruments=[log]):
        assert both(mod).attrs == {"level": 3}
    assert log == ["mark", "sequential"]
    with pytest.raises(IRError, match="must return IRModule"):
        transform.module_pass(lambda mod, context: None)(mod)


def test_dataflowblock_pass():
    @transform.dataflowblock_pass(opt_level=0)
    def keep_last(block, mod, context):
        return relax.DataflowBlock(block.bindings[-1:])

    text = "with R.dataflow():\n{}  b = -x\n  R.output(b)\nreturn b"
    check(keep_last, function(text.format("  a = R.exp(x)\n")), function(text.format("")))
