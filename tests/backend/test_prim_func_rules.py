"""What docs/language-tir.md promises of a running PrimFunc: on each target, by each way in."""

import textwrap
from contextlib import contextmanager

import numpy as np
import pytest
from results import TARGETS, assert_same
from tiers import entered, needs_emulator, on_gpu

import tvmscript
from tvmscript import te
from tvmscript.arith.requirements import collect_requirements
from tvmscript.ir import prim
from tvmscript.ir.traversal import substitute, walk
from tvmscript.te.raising import tensors_of
from tvmscript.te.tensor import ComputeOp, producers_first

EVERYWHERE = [*TARGETS, pytest.param("cuda", marks=needs_emulator)]
A = np.arange(16, dtype="int32").reshape(4, 4)
I8, I32, I64 = (np.arange(8, dtype=dtype) for dtype in ("int8", "int32", "int64"))
KERNEL = """
    @T.prim_func(s_tir=True)
    def {name}(A: T.Buffer((4, 4), "int32"), B: T.Buffer((8,), "int32")):
{body}

    @R.function
    def call_{name}(a: R.Tensor((4, 4), "int32")):
        return R.call_tir(Module.{name}, (a,), R.Tensor((8,), "int32"))
"""


@contextmanager
def running(target, bodies, more=""):
    """Gives a function that calls one of `bodies` directly, or else by `R.call_tir`."""
    kernels = (
        KERNEL.format(name=name, body=textwrap.indent(body, " " * 8))
        for name, body in bodies.items()
    )
    text = f"@I.ir_module\nclass Module:{more}{''.join(kernels)}"
    placed = on_gpu if target == "cuda" else np.asarray

    def run(name, is_direct=True):
        a, b = placed(A.copy()), placed(np.zeros(8, "int32"))
        if not is_direct:
            return built[f"call_{name}"](a).numpy()
        built[name](a, b)
        return np.asarray(a), np.asarray(b)

    with entered("emulated" if target == "cuda" else "native"):
        built = tvmscript.compile(tvmscript.script.from_source(text), target)
        yield run


def each(value):
    return f"for i in range(8):\n    B[i] = {value}"


LCG = 6364136223846793005
MASK = "T.Ramp(i * 2, 1, 4) < T.Broadcast(4, 4), A[1, T.Ramp(i * 2, 1, 4)], T.Broadcast(-1, 4)"
VALUES = {
    "int32_index": (each("A[0, (i * 1103515245 + 12345) % 3]"), (I32 * 1103515245 + 12345) % 3),
    "int64_index": (each(f"A[0, (T.int64(i) * {LCG} + 5) % 3]"), (I64 * LCG + 5) % 3),
    "int8_index": (each("A[0, T.int8(i) * T.int8(50) // T.int8(64) + 2]"), I8 * 50 // 64 + 2),
    "cancelling": (each("i * 1073741824 // 1073741824"), I32 * 2**30 // 2**30),
    "int64_value": (each(f"T.int64(i) * {2**62} // {2**62}"), I64 * 2**62 // 2**62),
    "rounded_down": (each("(i % 5) * 1000000000 // 7"), I32 % 5 * 10**9 // 7),
    "compared": (each("T.Select(i * 1073741824 >= 0, 1, 0)"), I32 * 2**30 >= 0),
    "widened": (each("T.int64(i * 1073741824) >> 31"), I32 * 2**30 >> 31),
    "guarded_load": (each("T.Select(i < 4, A[1, i], A[2, i - 4])"), I32 + 4),
    "far_away": (each("T.Select(i == 0, A[1, i * 100000000], 7)"), [4] + [7] * 7),
    "by_loads": (each("T.Select(A[i % 4, 1] < 4, A[A[i % 4, 1], 0], -1)"), [4, -1, -1, -1] * 2),
    "guarded_division": (each("T.Select(i != 0, 12 // i, -1)"), [-1, 12, 6, 4, 3, 2, 2, 1]),
    "guarded_by_and": (each("T.int32(i < 4 and A[0, i] > 1)"), [0, 0, 1, 1, 0, 0, 0, 0]),
    "guarded_lanes": (
        f"for i in range(2):\n    B[i * 4 : i * 4 + 4] = T.Select({MASK})",
        [4, 5, 6, 7, 6, 7, -1, -1],
    ),
    "exp": (each("T.exp(i * 4)"), np.minimum(np.exp(I64 * 4), 2**31 - 1)),
    "narrow_exp": (each("T.exp(T.int8(i))"), [1, 2, 7, 20, 54, 127, 127, 127]),
    "sqrt": (each("T.sqrt(i * 7)"), np.sqrt(I32 * 7)),
}  # fmt: skip


@pytest.mark.parametrize("target", EVERYWHERE)
def test_arithmetic_wraps_and_only_what_is_chosen_fails(target):
    with running(target, {name: body for name, (body, _) in VALUES.items()}) as run:
        wanted = {name: np.int32(values).tolist() for name, (_, values) in VALUES.items()}
        assert {name: run(name)[1].tolist() for name in VALUES} == wanted
        assert {name: run(name, is_direct=False).tolist() for name in VALUES} == wanted


OUTSIDE = {
    "plain": (each("A[0, i]"), "axis 1 of A"),
    "by_data": (each("A[A[i % 4, 0], 0]"), "axis 0 of A"),
    "chosen": (each("T.Select(i < 5, A[i, 0], 0)"), "axis 0 of A"),
    "wrapped": (each("A[0, T.min(i * 1073741824, 3)]"), "axis 1 of A"),
    "stored": ("for i in range(9):\n    B[i] = 1", "axis 0 of B"),
}


@pytest.mark.parametrize("target", EVERYWHERE)
@pytest.mark.parametrize("is_direct", [True, False])
def test_an_index_error_names_the_buffer_and_the_function(target, is_direct):
    with running(target, {name: body for name, (body, _) in OUTSIDE.items()}) as run:
        for name, (_, place) in OUTSIDE.items():
            with pytest.raises(IndexError, match=f" in {place}, in {name}$"):
                run(name, is_direct)


CALLEES = """
    @T.prim_func
    def take(X: T.Buffer((2, 2), "int32"), Y: T.Buffer((8,), "int32")):
        for i, j in T.grid(2, 2):
            Y[i * 2 + j] = X[i, j]
            X[i, j] = -1

    @T.prim_func
    def take_any(X: T.Buffer(("n", "m"), "int32", strides=("s", "t")), Y: T.Buffer((8,), "int32")):
        n, m = T.int32(), T.int32()
        for i, j in T.grid(n, m):
            Y[i * m + j] = X[i, j]
            X[i, j] = -1
"""
DECLARED = 'V = T.decl_buffer((2, 2), "int32", data=A.data, {})\n'
MATCHED = 'with T.sblock("b"):\n    V = T.match_buffer(A[1:3, 1:3], (2, 2), "int32"{})\n    '
SHAPES = "T.tvm_stack_make_shape(2, 2), T.tvm_stack_make_shape(8, 2)"
VIEWS = [
    (DECLARED.format("strides=(4, 1), elem_offset=1"), [1, 2, 5, 6]),
    (DECLARED.format("elem_offset=3"), [3, 4, 5, 6]),
    (DECLARED.format("strides=(1, 4)"), [0, 4, 1, 5]),
    (MATCHED.format(""), [5, 6, 9, 10]),
    (MATCHED.format(", offset_factor=1"), [5, 6, 9, 10]),
    (f"V: T.let = T.tvm_stack_make_array(A.data, {SHAPES}, 2, T.int32(0), 1)\n", [1, 3, 9, 11]),
    (DECLARED.format("strides=(-4, 1), elem_offset=5"), [5, 6, 1, 2]),
]


def take(view, found):
    found.copyfrom(np.pad(view.numpy().ravel(), (0, 4)))
    view.copyfrom(np.full((2, 2), -1))


@pytest.mark.parametrize("target", EVERYWHERE)
@pytest.mark.parametrize(
    "call",
    ['T.call_packed("tests.take", ', 'T.call_packed("take", ', "Module.take(", "Module.take_any("],
)
def test_a_callee_reads_and_writes_the_elements_that_a_view_names(call, target):
    tvmscript.register_global_func("tests.take", take, True)
    bodies = {f"view{at}": f"{view}{call}V, B)" for at, (view, _) in enumerate(VIEWS)}
    with running(target, bodies, CALLEES) as run:
        for name, (_, elements) in zip(bodies, VIEWS):
            wanted = np.where(np.isin(A, elements), -1, A), np.int32([*elements, 0, 0, 0, 0])
            assert_same(run(name), wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_a_tensor_that_does_not_fit_is_not_passed(target):
    tvmscript.register_global_func("tests.take", take, True)
    beyond = f"T.tvm_stack_make_array(A.data, {SHAPES}, 2, T.int32(0), 6)"
    bodies = {"beyond": f'T.call_packed("tests.take", {beyond}, B)', "large": "Module.take(A, B)"}
    with running(target, bodies, CALLEES) as run:
        with pytest.raises(IndexError):
            run("beyond")
        with pytest.raises(ValueError, match="dimension 0 of parameter X of take must be 2, not 4"):
            run("large")


SYMBOLIC = """
@I.ir_module
class Module:
    @T.prim_func
    def kernel(a: T.handle, key: T.{dtype}, b: T.handle):
        n = T.{dtype}()
        A, B = T.match_buffer(a, (n,), "int32"), T.match_buffer(b, (n,), "int32")
        for i in range(n):
            B[i] = A[(key * 31 + i * 100000 + 12345) % 251]

    @R.function
    def main(a: R.Tensor(("n",), "int32"), key: R.Prim("{dtype}")):
        n = T.int64()
        return R.call_tir(Module.kernel, (a, key), R.Tensor((n,), "int32"))
"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sizes_and_scalars_wrap_too(dtype, target):
    built = tvmscript.compile(tvmscript.script.from_source(SYMBOLIC.format(dtype=dtype)), target)
    table, key = np.arange(50000, dtype="int32"), np.iinfo(dtype).max // 3
    wanted = np.int32((np.array([key], dtype) * 31 + table.astype(dtype) * 100000 + 12345) % 251)
    built["kernel"](table, key, found := np.zeros_like(table))
    assert_same((found, built["main"](table, key).numpy()), (wanted, wanted))


FITTING = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    {size}
    A, B = T.match_buffer(a, (n * 4,)), T.match_buffer(b, (n, 4))
    padded = T.alloc_buffer((n * 4 + 2,))
    for i in range(n * 4 + 2):
        padded[i] = T.Select(1 <= i and i < n * 4 + 1, A[i - 1], 0.0)
    for i, j in T.grid(n, 4):
        B[i, j] = padded[i * 4 + j + 2] + A[(i * 4 + j) // 2]
"""


@pytest.mark.parametrize("size", ["n = T.int32()", "n = T.meta_var(1000)"])
def test_int32_indices_that_fit_cost_no_check_and_no_cast(size):
    func = tvmscript.script.from_source(FITTING.format(size=size))
    n = 1000 if "1000" in size else tvmscript.tir.Var("n", "int64")
    (result,) = tensors_of(func, [te.placeholder((n * 4,)), ((n, 4), "float32")])
    border, last = (op for op in producers_first([result]) if isinstance(op, ComputeOp))
    assert "border" in border.attrs
    assert not any(isinstance(part, prim.Cast | prim.PrimCall) for part in walk(last.body))
    checks = tvmscript.compile(func, "c").inspect_source().count("is out of range for a size")
    assert checks <= 1  # Of the guarded load.


ROUNDED = """
@T.prim_func
def main(a: T.handle, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
    padded = T.alloc_buffer(((n + 31) // 32 * 32,))
    for i in range((n + 31) // 32 * 32):
        padded[i] = T.if_then_else(i < n, A[i] * 2.0, 0.0)
    for i in range(n):
        B[i] = padded[i]
"""


def test_no_step_of_a_dimension_wraps():
    func, n = tvmscript.script.from_source(ROUNDED), tvmscript.tir.Var("n", "int64")
    with collect_requirements() as requirements:
        (result,) = tensors_of(func, [te.placeholder((n,)), ((n,), "float32")])
    assert not any(isinstance(part, prim.Cast | prim.PrimCall) for part in walk(result.op.body))
    conditions = [
        substitute(each.condition, {n: 2**31 - 1}, fold_constants=True)
        for each in requirements
        if "must fit in" in each.message and "padded" in each.values
    ]
    assert conditions and not all(condition.value for condition in conditions)


@pytest.mark.parametrize("target", EVERYWHERE)
def test_iterations_that_meet_by_wrapping_keep_their_order(target):
    body = "for i in range(8):\n    B[i * 1073741824 // 1073741824 + 2] += 1"
    with running(target, {"count": body}) as run:
        assert run("count")[1].tolist() == [2, 2, 2, 2, 0, 0, 0, 0]
