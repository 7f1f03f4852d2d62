"""Text from before TVM 0.19: early TIR, the Unity branch, and what is too old to read."""

import numpy as np
import pytest
from commands import function

import tvmscript
from tvmscript import tools
from tvmscript.ir import ScriptError, assert_structural_equal
from tvmscript.script import from_source

OLD = "from tvm.script import tir as T\n"
VECTOR = 'R.Tensor((2,), "float32")'
PARAMS = 'a: T.handle, A: T.Buffer((8,), "float32"), k: T.int32'


def kernel(body, params=PARAMS, above=OLD):
    return above + function(*body.split(";"), params=params, decorator="@T.prim_func")


def relax(body, above=OLD, **options):
    return above + function(*body.split(";"), **options)


def assert_reads_as(old, new):
    read = from_source(old)
    assert_structural_equal(read, from_source(new))
    tools.roundtrip(read)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("T.preflattened_buffer(A, [2, 4], data=A.data);A[0] = 1.0", "A[0] = 1.0"),
        ('A[0] = T.reinterpret(k, dtype="float32")', 'A[0] = T.reinterpret("float32", k)'),
        ('A[0] = T.power(A[1], 2.0, dtype="float32")', "A[0] = T.pow(A[1], 2.0)"),
        ('A[T.min(k, 1, dtype="int32")] = 1.0', "A[T.min(k, 1)] = 1.0"),
        ('n = T.Var("n", "int32");T.match_buffer(a, [n])', "n = T.int32();T.match_buffer(a, [n])"),
        ('T.match_buffer(a, [k], type="auto")', 'T.match_buffer(a, [k], buffer_type="auto")'),
        ('v = T.var("int32");with T.let(v, k):;    A[v] = 1.0', "v: T.int32 = k;A[v] = 1.0"),
        (
            'v = T.var("int32");A[T.let(v, k, v * v)] = 1.0',
            "v = T.int32();A[T.Let(v * v, where={v: k})] = 1.0",
        ),
        ("p: T.Ptr[T.float32] = A.data", 'p: T.handle("float32") = A.data'),
        ('T.realize(A[0:8], "");A[0] = 1.0', "A[0] = 1.0"),
    ],
)
def test_early_tir(old, new):
    assert_reads_as(kernel(old), kernel(new))


@pytest.mark.parametrize(
    "allocation",
    [
        'X = T.allocate([8], "float32", "global")',
        'X = T.Buffer((8,));T.attr(X, "realize_scope", "");T.realize(X[4:8], "local")',
        'X = T.Buffer((8,), data=A.data, buffer_type="auto")',
        'X = T.decl_buffer((8,), buffer_type="auto")',
    ],
)
@pytest.mark.parametrize("target", ["numpy", "c"])
def test_old_ways_to_get_memory(allocation, target):
    body = f"{allocation};X[5] = 2.0;X[6] = 3.0;A[0] = X[5] * X[6]"
    x = np.zeros(8, "float32")
    tvmscript.compile(from_source(kernel(body, 'A: T.Buffer((8,), "float32")')), target)(x)
    assert x[0] == 6


def test_a_flat_view_of_a_buffer_with_any_strides():
    body = (
        'n = T.int32();X = T.match_buffer(a, (n,), strides=("stride",), buffer_type="auto");'
        'flat = T.Buffer((X.strides[0] * n,), data=X.data, buffer_type="auto");'
        "for i in range(n):;    flat[i * X.strides[0]] = 7.0"
    )
    read, x = from_source(kernel(body, "a: T.handle")), np.zeros(3, "float32")
    tvmscript.compile(read, "c")(x)
    assert x.tolist() == [7, 7, 7]
    assert_structural_equal(read, from_source(read.script()))


def test_the_packages_own_functions():
    body = 'A[tir.indexmod(k, 8)] = tir.Cast("float32", k) + te.exp(tvm.tir.const(1, "float32"))'
    same = 'A[k % 8] = T.Cast("float32", k) + T.exp(T.float32(1))'
    assert_reads_as(kernel(body, above=f"from tvm import te, tir\n{OLD}"), kernel(same))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f'R.call_tir("f", (x,), {VECTOR})', f'R.call_dps_packed("f", (x,), {VECTOR})'),
        ('R.call_tir("f", x, (2,), dtype="float32")', f'R.call_dps_packed("f", (x,), {VECTOR})'),
        (
            'R.call_tir("f", x, ((2,), (2,)), ("float32", "float32"))',
            f'R.call_dps_packed("f", (x,), [{VECTOR}, {VECTOR}])',
        ),
        ("R.match_cast(x, Tensor((_, 3), _))", "R.match_cast(x, R.Tensor(ndim=2))"),
        ("R.Tuple(x, x)", "(x, x)"),
        ("R.Tuple((x, x))", "(x, x)"),
        ("R.stop_lift_params(x)", "R.builtin.stop_lift_params(x)"),
        ('R.match_cast(x, Tensor(None, "float32"))', 'R.match_cast(x, R.Tensor(dtype="float32"))'),
    ],
)
def test_early_unity(old, new):
    assert_reads_as(relax(f"y = {old};return y"), relax(f"y = {new};return y"))


def test_a_dump_of_2022():
    text = """# from tvm.script import tir
@tvm.script.ir_module
class Module:
    @tir.prim_func
    def copy(A: tir.Buffer[2, "float32"], B: tir.Buffer[(2,), "float32"]) -> None:
        B[0] = A[0]

    @relax.function
    def main(x: Tensor((2,), "float32")) -> Tensor(_, "float32", ndim = 1):
        y = relax.call_tir(copy, (meta[relay.Constant][0],), (2,), dtype="float32")
        return y
"""
    printed = tools.roundtrip(tools.Document(text).definition())
    assert 'R.call_tir(cls.copy, (metadata["ir.GenericConst"][0],), out_ty=' in printed
    with pytest.raises(ScriptError, match="missing-metadata"):
        from_source(text)


def test_a_named_variable_is_declared():
    rest, params = "return R.reshape(x, (n, 1))", 'x: R.Tensor(("n",), "float32")'
    old = relax(f'n = T.Var("n", "int64");{rest}', params=params)
    assert_reads_as(old, relax(f"n = T.int64();{rest}", params=params))


def test_a_text_with_no_sign_of_age_is_told_of_its_mistake():
    with pytest.raises(ScriptError, match=r"R\.call_dps_packed"):
        from_source(relax(f'return R.call_tir("f", (x,), {VECTOR})', above=""))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            'with R.dataflow():;    y = R.call_packed("f", x, type_args=R.Object);    R.output(y)',
            'with R.dataflow():;    y = R.call_pure_packed("f", x, ty_args=R.Any);    R.output(y)',
        ),
        ("y = R.print(x)", 'R.func_attr({"relax.force_pure": True});y = R.print(x)'),
    ],
)
def test_effects_from_before_purity_was_tracked(old, new):
    with pytest.warns(UserWarning, match="before May 2023"):
        assert_reads_as(relax(f"{old};return y"), relax(f"{new};return y", above=""))
    later = relax(f"{old};return y", decorator="@R.function(private=True)")
    for text, dialect in ((later, None), (relax(f"{old};return y"), "0.19")):
        with pytest.raises(ScriptError, match=r"error\[impure-call\]"):
            from_source(text, dialect=dialect)


@pytest.mark.parametrize(
    ("inside", "outputs", "result"),
    [("return y", "R.output(y)", "y"), ("return y, -y", "z = -y;    R.output(y, z)", "y, z")],
)
def test_a_dataflow_block_outputs_what_it_returns(inside, outputs, result):
    block = "with R.dataflow():;    y = R.exp(x);    "
    assert_reads_as(relax(block + inside, ""), relax(f"{block}{outputs};return {result}", ""))


@pytest.mark.parametrize(
    ("text", "era"),
    [
        (kernel('A[0] = T.load("float32", A.data, 1)'), "TVM 0.8"),
        (kernel("A.data[0] = 1.0"), "TVM 0.8"),
        (kernel('with T.block([8], "b") as [i]:;    A[i] = 1.0'), "TVM 0.7"),
        (kernel("T.prefetch(A, [])"), "TE schedules"),
        (relax("y = R.match_shape(x, (2, 3));return y"), "2022"),
        ("import tvm\n@tvm.script.tir\ndef f(a: ty.handle) -> None:\n    pass\n", "TVM 0.7"),
        ("@tvm.script.tir\nclass M:\n    def f(a: ty.handle):\n        pass\n", "TVM 0.7"),
        ('@main = primfn(A_1: handle) -> ()\n  attr = {"a": True}\n  {\n  A[0] = 1f32\n}', "0.11"),
        ("// attr [B] storage_scope = 1\nproduce B {\n  B[0] = 1f\n}\n", "0.11"),
        ('#[version = "0.0.5"]\ndef @main(%x: Tensor[(1), float32]) {\n  exp(%x)\n}\n', "Relay"),
        ("fn (%x: Tensor[(1), float32]) {\n  %0 = exp(%x) /* ty=float32 */;\n  %0\n}", "Relay"),
    ],
)
def test_what_is_too_old_is_told_its_era(text, era):
    with pytest.raises(ScriptError, match=era):
        from_source(text)
    assert era in tools.check(tools.Document(text))[0].message


def test_relay_in_a_string_is_only_a_string():
    text = '@slow\ndef test():\n    return """\ndef @main(%x) {\n}\n"""\n'
    assert tools.check(tools.Document(text, "test_relay.py")) == []
