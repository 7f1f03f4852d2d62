"""Control flow, calls and explicit memory give the same values on both targets."""

# ruff: noqa: E501

import tracemalloc

import numpy as np
import pytest
import tvm_ffi
from results import TARGETS, assert_same, assert_targets_agree, compiled

import tvmscript
from tvmscript.runtime import ShapeTuple

each_target = pytest.mark.parametrize("target", TARGETS)
X = np.arange(6, dtype="float32").reshape(2, 3)
ROW = X[1]


def module(*functions):
    return "@I.ir_module\nclass M:" + "".join(functions)


DOUBLE = """
    @T.prim_func(private=True)
    def double(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in range(n):
            B[i] = A[i] * T.float32(2)
"""
INCREMENT = """
    @T.prim_func(private=True)
    def increment(A: T.Buffer((3,), "float32")):
        for i in range(3):
            A[i] = A[i] + T.float32(1)
"""


@tvmscript.register_global_func("tests.running.same", override=True)
def same(value):
    return value


@tvmscript.register_global_func("tests.running.negate_into", override=True)
def negate_into(source, out):
    out.copyfrom(-source.numpy())


@tvmscript.register_global_func("tests.running.apply", override=True)
def apply(function, value):
    return function(value)


# The text, the arguments and the result.
PROGRAMS = {
    "match_cast gives sizes": ("""
    @R.function
    def main(x: R.Tensor(dtype="float32", ndim=2)):
        n, m = T.int64(), T.int64()
        y = R.match_cast(x, R.Tensor((n, m), "float32"))
        return R.reshape(y, (m * n,)), R.shape([m, n + 1]), R.prim_value(n - m)
    """, [X], (X.ravel(), ShapeTuple((3, 3)), -1)),
    "branches of different shapes": ("""
    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), flag: R.Prim("bool")):
        if flag:
            y = R.concat((x, x))
        else:
            y = R.negative(x)
        return R.sum(y, axis=[0])
    """, [X, True], 2 * X.sum(0)),
    "a condition that is an integer": ("""
    @R.function
    def main(x: R.Tensor((3,), "float32"), flag: R.Tensor(dtype="int32")):
        if flag:
            y = x
        else:
            y = R.negative(x)
        return y
    """, [ROW, np.array([256], "int32")], ROW),
    "nested tuples": ("""
    @R.function
    def main(t: R.Tuple(R.Tensor((3,), "float32"), R.Tuple(R.Shape(["n"]), R.Prim("float32")))):
        n = T.int64()
        return (t[1][1], (R.full((n,), R.const(2.0)), t[0] + t[0]), ())
    """, [(ROW, ((2,), 0.5))], (0.5, (np.full(2, 2, "float32"), 2 * ROW), ())),
    "scalars": ("""
    @R.function
    def main(a: R.Prim("uint64"), b: R.Prim("int8"), c: R.Prim("float16")):
        return R.prim_value(a + a), a, R.prim_value(b * b), c
    """, [(1 << 63) + 1, 100, 0.1], (2, (1 << 63) + 1, 16, float(np.float16(0.1)))),
    "vectors, strides and pointers": ("""
    @T.prim_func
    def main(A: T.Buffer((2,), "float32x4"), b: T.handle) -> T.float32:
        step = T.int64()
        B = T.match_buffer(b, (3,), "float32", strides=(step,))
        C = T.decl_buffer((8,), "float32", data=A.data)
        return M.second(T.address_of(C[5])) + B[0]
    @T.prim_func(private=True)
    def second(p: T.handle("float32")) -> T.float32:
        P = T.decl_buffer((2,), "float32", data=p)
        return P[1]
    """, [np.arange(8, dtype="float32").reshape(2, 4), ROW[::-1]], 11.0),
    "a closure over a tensor and a size": ("""
    @R.function
    def main(x: R.Tensor(("n", 3), "float32")):
        n = T.int64()
        y = R.negative(x)
        @R.function
        def inner(z: R.Tensor((3,), "float32")) -> R.Tensor((n * 3,), "float32"):
            return R.reshape(y + z, (n * 3,))
        return inner(R.sum(x, axis=[0]))
    """, [X], (X.sum(0) - X).ravel()),
    "a closure that Python calls": ("""
    @R.function
    def main(x: R.Tensor((3,), "float32")):
        @R.function
        def inner(z: R.Tensor((3,), "float32")) -> R.Tensor((3,), "float32"):
            return x * z
        return R.call_pure_packed("tests.running.apply", inner, x, ty_args=R.Tensor((3,), "float32"))
    """, [ROW], ROW * ROW),
    "a Python function as an argument": ("""
    @R.function
    def main(f: R.Callable((R.Tensor((3,), "float32"),), R.Tensor((3,), "float32")), x: R.Tensor((3,), "float32")):
        return f(f(x))
    """, [lambda x: x.numpy() + 1, ROW], ROW + 2),
    "a kernel and a destination": (DOUBLE + """
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        y = R.call_tir(M.double, (x,), out_ty=R.Tensor((n,), "float32"))
        return R.call_dps_packed("tests.running.negate_into", (y,), out_ty=R.Tensor((n,), "float32"))
    """, [ROW[::-1]], -2 * ROW[::-1]),
    "in place on what an operator left as it was": (INCREMENT + """
    @R.function
    def main(x: R.Tensor((3,), "float32")):
        y = R.astype(x, "float32")
        z = R.call_tir_inplace(M.increment, (y,), inplace_indices=0, out_ty=R.Tensor((3,), "float32"))
        return z - x
    """, [ROW], np.ones(3, "float32")),
    "in place on a constant": (INCREMENT + """
    @R.function
    def main():
        c = R.const([3.0, 4.0, 5.0])
        return R.call_tir_inplace(M.increment, (c,), inplace_indices=0, out_ty=R.Tensor((3,), "float32"))
    """, [], ROW + 1),
    "explicit memory": (DOUBLE + """
    @R.function(pure=False)
    def main(x: R.Tensor((3,), "float32")):
        storage = R.memory.alloc_storage(R.shape([32]), 0, "global", "float32")
        a = R.memory.alloc_tensor(storage, 4, R.shape([3]), "float32")
        M.double(x, a)
        R.memory.kill_tensor(a)
        b = R.builtin.alloc_tensor(R.shape([3]), "float32", 0)
        M.double(x, b)
        return R.vm.alloc_tensor(storage, 0, R.shape([5]), "float32"), b
    """, [ROW], (np.array([0, 6, 8, 10, 0], "float32"), 2 * ROW)),
    "views": ("""
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        odd = R.memory.view(x, shape=[2], dtype="int16", relative_byte_offset=5)
        return R.memory.view(x, shape=[3], relative_byte_offset=12), odd + odd
    """, [X], (ROW, 2 * X.ravel().view("uint8")[5:9].view("int16"))),
    "a tensor's description": ("""
    @R.function
    def main(x: R.Tensor, axis: R.Prim("int64")):
        sizes = R.inspect.tensor_shape_i(x, axis), R.inspect.tensor_stride_i(x, 0)
        return R.inspect.tensor_ndim(x), R.inspect.tensor_dtype_bits(x), sizes
    """, [X, -1], (2, 32, (3, 3))),
    "builtins by name": ("""
    @R.function(pure=False)
    def main(x: R.Tensor((2, 3), "float32")):
        flat = R.call_packed("vm.builtin.reshape", x, R.shape([6]), ty_args=R.Tensor((6,), "float32"))
        f = R.make_closure(M.add, (flat,))
        return R.call_builtin_with_ctx("vm.builtin.invoke_closure", (f, flat), ty_args=R.Tensor((6,), "float32"))
    @R.function(private=True)
    def add(a: R.Tensor((6,), "float32"), b: R.Tensor((6,), "float32")):
        return a + b
    """, [X], 2 * X.ravel()),
}  # fmt: skip


@each_target
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name, target):
    text, args, wanted = PROGRAMS[name]
    function = compiled(module(text), target)
    for _ in range(2):
        assert_same(function(*args), wanted)


LOOP = """
    @R.function
    def main(i: R.Tensor((), "int32"), x: R.Tensor(("n",), "float32")) -> R.Tensor(("n",), "float32"):
        if R.equal(i, R.const(0)):
            result = x
        else:
            result = {}
        return result
"""
LAST_CALL = module(LOOP.format("M.main(i - R.const(1), x + R.const(1.0))"))
EARLIER_CALL = module(LOOP.format("M.main(i - R.const(1), x) + R.const(1.0)"))


@each_target
@pytest.mark.parametrize("text", [LAST_CALL, EARLIER_CALL], ids=["last", "earlier"])
def test_a_long_loop_by_recursion(text, target):
    assert_same(compiled(text, target)(np.array(10_000, "int32"), ROW), ROW + 10_000)


def test_recursion_outgrows_the_stack():
    assert_same(compiled(EARLIER_CALL, "c")(np.array(99_000, "int32"), ROW), ROW + 99_000)


def test_a_loop_keeps_only_its_last_round():
    function, x = compiled(LAST_CALL, "numpy"), np.zeros(1 << 16, "float32")
    tracemalloc.start()
    function(np.array(100, "int32"), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * x.nbytes


@each_target
@pytest.mark.parametrize("text", [LAST_CALL, EARLIER_CALL], ids=["last", "earlier"])
def test_endless_recursion(text, target, monkeypatch):
    monkeypatch.setattr("tvmscript.interpreter.stack.MOST_NESTED_CALLS", 2000)
    function = compiled(text, target)
    with pytest.raises(RecursionError):
        function(np.array(-1, "int32"), ROW)
    assert_same(function(np.array(2, "int32"), ROW), ROW + 2)


@each_target
def test_print_and_assert(target, capsys):
    function = compiled(module("""
    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "int32")):
        n = T.int64()
        R.print(x, R.shape([n]), format="{} of {} %s {0.shape}")
        R.assert_op(R.min(x) > R.const(0), x, format="not positive: {}")
        return x
    """), target)  # fmt: skip
    function(np.array([1, 2], "int32"))
    assert capsys.readouterr().out == "[1 2] of [2] %s {0.shape}\n"
    with pytest.raises(AssertionError, match=r"not positive: \[0\]"):
        function(np.array([0], "int32"))


def test_attention_over_a_past_of_any_length():
    text = module("""
    @R.function
    def main(past: R.Tensor((1, "p", 2, 16), "float32"), x: R.Tensor((1, "n", 2, 16), "float32")):
        keys = R.concat((past, x), axis=1)
        return R.nn.attention(x, keys, keys, causal_mask="BottomRight")
    """)
    random = np.random.default_rng(0)
    for lengths in [(0, 1), (0, 0), (0, 19), (5, 0), (1, 1), (37, 3)]:
        assert_targets_agree(text, *(random.random((1, n, 2, 16), "float32") for n in lengths))


CACHE = module("""
    @R.function(pure=False)
    def create(rows: R.Tensor(("n", 3), "float32"), count: R.Prim("int64")):
        return R.call_packed("vm.builtin.attention_kv_cache_create", rows, R.shape([2, 3]), count, ty_args=R.Any)
    @R.function(pure=False)
    def step(cache: R.Any, rows: R.Tensor, shape: R.Shape(["total"])):
        total = T.int64()
        same = R.call_packed("vm.builtin.attention_kv_cache_append", cache, rows, ty_args=R.Any)
        return R.call_packed("vm.builtin.attention_kv_cache_view", same, R.shape([total, 3]), ty_args=R.Tensor((total, 3), "float32"))
""")  # fmt: skip


def cache_function(name):
    return tvmscript.get_global_func(f"vm.builtin.attention_kv_cache_{name}")


@each_target
def test_a_cache_grows_and_seldom_moves(target):
    built = tvmscript.compile(tvmscript.script.from_source(CACHE), target)
    cache, wanted, views = built["create"](X, 1), X[:1], []
    for number in range(60):
        rows = np.asfortranarray(X[: number % 3] + number)
        wanted = np.concatenate([wanted, rows])
        views.append((built["step"](cache, rows, [len(wanted)]), wanted))
    for view, wanted in views:
        assert_same(view.numpy(), wanted)
    assert len({view.view().ctypes.data for view, _ in views}) <= 6
    cache_function("array_popn")([cache], len(wanted) - 2)
    cache_function("update")(cache, X)
    assert_same(built["step"](cache, X, [4]).numpy(), np.concatenate([X, X]))
    cache_function("array_clear")([cache])
    assert cache_function("view")(cache).shape == (0, 3)


@each_target
def test_a_cache_refuses_what_does_not_fit(target):
    built = tvmscript.compile(tvmscript.script.from_source(CACHE), target)
    cache = cache_function("create")(X, (2, 3), -1)
    for error, args in [
        (TypeError, (X, X, [4])),
        (TypeError, (cache, X.astype("int32"), [4])),
        (ValueError, (cache, X.T, [5])),
        (ValueError, (cache, ROW, [3])),
        (ValueError, (cache, X[:0], [3])),
    ]:
        with pytest.raises(error):
            built["step"](*args)
    with pytest.raises(ValueError, match="count"):
        built["create"](X, 3)


def test_an_exported_cache_needs_no_python(tmp_path):
    built = tvmscript.compile(tvmscript.script.from_source(CACHE), "c")
    assert '"tvmscript.vm.builtin' not in built.inspect_source()
    built.export_library(tmp_path / "cache.so")
    library = tvm_ffi.load_module(str(tmp_path / "cache.so"))
    found = library["step"](library["create"](X, -1), X, [4])
    assert_same(np.from_dlpack(found), np.concatenate([X, X]))
