"""`te`: PrimFuncs from formulas, and their calls from Relax."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

import tvmscript
from tvmscript import relax, te, tir
from tvmscript.ir import IRError, assert_structural_equal
from tvmscript.script import from_source
from tvmscript.script import ir as I
from tvmscript.script import relax as R

X = np.arange(24, dtype="float32").reshape(3, 8)

ROW_SUMS = """
@T.prim_func(s_tir=True)
def main(a: T.handle, c: T.handle):
    T.func_attr({"tirx.noalias": True})
    n = T.int32()
    A = T.match_buffer(a, (n, 8))
    C = T.match_buffer(c, (n, 4))
    B = T.sblock_alloc_buffer((n,))
    for i, k in T.grid(n, 8):
        with T.sblock("B"):
            v_i, v_k = T.axis.remap("SR", [i, k])
            with T.init():
                B[v_i] = T.float32(0)
            B[v_i] = B[v_i] + A[v_i, v_k] * T.float32(2)
    for i, j in T.grid(n, 4):
        with T.sblock("C"):
            v_i, v_j = T.axis.remap("SS", [i, j])
            C[v_i, v_j] = T.if_then_else(v_j < 3, B[v_i], A[v_i, v_j * 2 + 1]) + v_j
"""


def row_sums():
    n, k = te.var("n"), te.reduce_axis((0, 8), "k")
    a = te.placeholder((n, 8), name="A")
    b = te.compute((n,), lambda i: te.sum(a[i][k] * 2, axis=k), name="B")
    c = te.compute((n, 4), lambda i, j: te.if_then_else(j < 3, b[i], a[i, j * 2 + 1]) + j, name="C")
    return a, c


def test_create_prim_func_writes_blocks_as_tvm_does():
    assert_structural_equal(te.create_prim_func(row_sums()), from_source(ROW_SUMS))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [None, "int64"])
def test_created_functions_round_trip_and_run(dtype, target):
    func = te.create_prim_func(row_sums(), dtype)
    assert_structural_equal(func, from_source(func.script()))
    found = np.zeros((3, 4), "float32")
    compiled(func, target)(X, found)
    wanted = np.where(np.arange(4) < 3, 2 * X.sum(1, keepdims=True), X[:, 7:]) + np.arange(4)
    assert_same(found, wanted.astype("float32"))


@pytest.mark.parametrize("target", TARGETS)
def test_scalars_conditions_and_external_stages(target):
    tvmscript.register_global_func(
        "tests.flip", lambda a, b: b.copyfrom(a.numpy()[::-1]) and None, True
    )
    a, scale, k = te.placeholder((3, 8)), te.var("scale", "float32"), te.reduce_axis((2, 6))
    b = te.compute((3,), lambda i: te.max(a[i, k] * scale, axis=k, where=k < i + 3))
    c = te.extern((3,), [b], lambda ins, outs: tir.call_packed("tests.flip", ins[0], outs[0]))
    total = te.compute((), lambda: c[0] - c[2])
    func = te.create_prim_func([a, scale, total])
    assert_structural_equal(func, from_source(func.script()))
    found = np.zeros((), "float32")
    compiled(func, target)(X, 0.5, found)
    assert found == (X[2, 4] - X[0, 2]) / 2


def test_the_greatest_of_infinities_is_one_and_indices_are_int64():
    a, k = te.placeholder((2,)), te.reduce_axis((0, 2))
    func, found = (
        te.create_prim_func([a, te.compute((), lambda: te.max(a[k], k))]),
        np.zeros((), "f"),
    )
    compiled(func, "numpy")(np.full(2, -np.inf, "f"), found)
    assert found == -np.inf
    assert te.compute((2,), lambda i: i).dtype == "int64"


def test_a_placeholder_that_is_read_must_be_a_parameter():
    with pytest.raises(IRError, match="placeholder A"):
        te.create_prim_func([row_sums()[1]])


def halves(x, offset, *, extra):
    half = (x.shape[0] // 2, 8)
    return [
        te.compute(half, lambda i, j, at=at: x[i * 2 + at, j] + offset + extra[0][j])
        for at in (0, 1)
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_emit_te_passes_the_sizes_that_no_shape_gives(target):
    m = tir.Var("m", "int64")
    x, y = (
        relax.Var("x", R.Tensor((m * 2, 8), "float32")),
        relax.Var("y", R.Tensor((8,), "float32")),
    )
    size = relax.Var("size", R.Shape((m,)))
    bb = relax.BlockBuilder()
    with bb.function("main", [size, x, y]):
        doubled = bb.emit_te(lambda a: a + a, x)
        bb.emit_func_output(bb.emit_te(halves, doubled, 2.0, extra=[y], primfunc_name_hint="cut"))
    module = bb.get()
    assert sorted(module.definitions) == ["compute", "cut", "main"]
    assert_structural_equal(module, from_source(module.script()))
    found = compiled(module, target)(tvmscript.runtime.ShapeTuple([1]), X[:2], X[2])
    assert_same(found, (X[:1] * 2 + 2 + X[2], X[1:2] * 2 + 2 + X[2]))


def add_one(x):
    return te.compute(x.shape, lambda *i: x(*i) + 1)


@pytest.mark.parametrize("target", TARGETS)
def test_emit_te_in_a_script_adds_each_function_once(target):
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", 8), "float32")):
            y = R.emit_te(add_one, x)
            z = R.emit_te(add_one, y)
            return z

    assert sorted(Module.definitions) == ["add_one", "main"]
    assert_same(compiled(Module, target)(X), X + 2)
