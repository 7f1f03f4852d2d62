"""Wrong programs and arguments end in the same exception on both targets, never in a crash."""

import ctypes
import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

import tvmscript
from tvmscript import relax
from tvmscript.runtime import ShapeTuple
from tvmscript.script import relax as R

each_target = pytest.mark.parametrize("target", TARGETS)
X = np.arange(6, dtype="float32").reshape(2, 3)
ROW, HUGE = X[1], 1 << 32
TEXT = """
@I.ir_module
class M:
    @R.function
    def add(x: R.Tensor(("n", 3), "float32"), y: R.Tensor(("n", 3), "float32")):
        return x + y
    @R.function
    def mixed(k: R.Prim("int8"), s: R.Shape(ndim=1), t: R.Tuple(R.Prim("float32"), R.Any)):
        return k, s, t
    @R.function
    def take(x: R.Tensor(("n",), "float32"), i: R.Tensor(("m",), "int64")):
        return R.take(x, i, axis=0)
    @R.function
    def divide(a: R.Tensor((1,), "int32"), b: R.Tensor((1,), "int32")):
        return R.floor_divide(a, b)
    @R.function
    def cast(x: R.Any):
        return R.match_cast(x, R.Tensor((3,), "float32"))
    @R.function
    def broadcast(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
        return x + y
    @R.function
    def reshape(x: R.Tensor(("k",), "float32"), s: R.Shape(["n", "m"])):
        n, m = T.int64(), T.int64()
        return R.strided_slice(R.reshape(x, (n, m)), [0, 1], [5, 0], [6, 1])
    @R.function
    def zeros(s: R.Shape(["n", "m"])):
        n, m = T.int64(), T.int64()
        return R.zeros((n * m - 2,), "float32")
    @R.function
    def fused_away(s: R.Shape(["n", "m"])):
        n, m = T.int64(), T.int64()
        return R.sum(R.ones((n // m - 2,), "float32"))
    @R.function
    def declared():
        return R.cumsum(R.ones((1 << 31, 1 << 31), "float32"), axis=0)
    @R.function
    def view(x: R.Tensor(("n",), "float32"), offset: R.Prim("int64")):
        return R.memory.view(x, shape=[2], relative_byte_offset=offset)
    @R.function(pure=False)
    def missing():
        return R.call_packed("tests.safely.missing", ty_args=R.Any)
    @R.function(pure=False)
    def call(f: R.Any):
        return R.invoke_closure(f, (), ty_args=R.Tensor((3,), "float32"))
    @R.function
    def weights():
        c = R.const([1.0, 2.0, 3.0])
        same = R.call_pure_packed("vm.builtin.copy", c, ty_args=R.Tensor((3,), "float32"))
        return c, same, M.cast(c), R.reshape(c, (3,)), R.memory.view(c)
    @T.prim_func
    def gather(A: T.Buffer((3,), "float32"), i: T.int32, B: T.Buffer((2,), "float32")):
        for j in T.parallel(2):
            B[j] = A[i + j]
    @T.prim_func
    def flat(n: T.int32, m: T.int32, A: T.Buffer((n * m,), "float32")):
        for i, j in T.grid(n, m):
            A[i * m + j] = T.float32(1)
    @T.prim_func
    def moved(A: T.Buffer((3,), "float32"), i: T.int32):
        B = T.decl_buffer((2,), "float32", data=T.address_of(A[i]))
        B[1] = T.float32(1)
    @T.prim_func
    def pointer(a: T.handle("float32")):
        A = T.decl_buffer((1 << 28,), "float32", data=a)
        A[(1 << 28) - 1] = T.float32(1)
    @T.prim_func
    def calls_python():
        for i in T.parallel(100):
            T.call_packed("tests.safely.invert", 99 - i)
    @T.prim_func
    def scratch(n: T.int64, A: T.Buffer((3,), "float32")):
        B = T.alloc_buffer((n, n), "float32")
        B[n - 1, n - 1] = A[0]
        A[1] = B[n - 1, n - 1]
"""
tvmscript.register_global_func("tests.safely.invert", lambda n: 1 // n, override=True)


@cache
def built(target):
    return tvmscript.compile(tvmscript.script.from_source(TEXT), target)


def ints(*values, dtype="int64"):
    return np.array(values, dtype)


def read_only(array):
    (frozen := array.copy()).flags.writeable = False
    return frozen


FAILURES = [
    ("add", [X], TypeError, r"takes 2 arguments \(x, y\)"),
    ("add", [X, X[:1]], ValueError, "dimension 0 of parameter y of add must be 2, not 1"),
    ("add", [X, ROW], ValueError, "parameter y of add must have 2 dimensions"),
    ("add", [X.astype("float64"), X], TypeError, "parameter x of add .* float32, not float64"),
    ("add", [X, X.astype("complex64")], TypeError, "parameter y"),
    ("add", [X, X.astype(object)], TypeError, "parameter y"),
    ("add", [X, X.astype(str)], TypeError, "parameter y"),
    *(("add", [X, odd], TypeError, "parameter y") for odd in (None, 1, "a", [[1.0]], {}, object())),
    ("mixed", [128, [1], (1, 1)], ValueError, "parameter k"),
    ("mixed", [1 << 70, [1], (1, 1)], ValueError, "parameter k"),
    ("mixed", [1.5, [1], (1, 1)], TypeError, "parameter k"),
    ("mixed", [1, [-1], (1, 1)], ValueError, "parameter s"),
    ("mixed", [1, [1, 1], (1, 1)], ValueError, "parameter s"),
    ("mixed", [1, [1.0], (1, 1)], TypeError, "parameter s"),
    ("mixed", [1, [1], (1,)], ValueError, "parameter t"),
    ("mixed", [1, [1], ("a", 1)], TypeError, "field 0 of parameter t"),
    ("take", [ROW, ints(3)], IndexError, "3"),
    ("take", [ROW, ints(-4)], IndexError, "out of range"),
    ("take", [ROW, ints(-(1 << 63))], IndexError, "out of range"),
    ("take", [ROW[:0], ints(0)], IndexError, "out of range"),
    ("divide", [ints(1, dtype="int32"), ints(0, dtype="int32")], ZeroDivisionError, "by zero"),
    ("cast", [ROW[:2]], ValueError, "must be 3, not 2"),
    ("cast", [(ROW,)], TypeError, "must be a tensor"),
    ("broadcast", [ROW, ROW[:2]], ValueError, "3.*2"),
    ("reshape", [ROW, [2, 2]], ValueError, "3"),
    ("reshape", [ROW[:0], [HUGE, HUGE]], ValueError, ""),
    ("zeros", [[1, 1]], ValueError, "dimension of -1"),
    ("zeros", [[HUGE + 1, HUGE]], ValueError, "does not fit in int64"),
    ("zeros", [[HUGE, 1 << 20]], MemoryError, ""),
    ("zeros", [[HUGE, 1 << 30]], MemoryError, ""),
    ("fused_away", [[1, 1]], ValueError, "dimension of -1"),
    ("fused_away", [[1, 0]], ZeroDivisionError, "by zero"),
    ("declared", [], MemoryError, ""),
    *(("view", [ROW, offset], ValueError, "") for offset in (5, -1, (1 << 63) - 1)),
    ("missing", [], ValueError, "tests.safely.missing"),
    ("call", [1], TypeError, "must be a function"),
    ("call", [lambda: X], ValueError, "dimensions"),
    ("call", [lambda: {}["key"]], KeyError, "key"),
    ("gather", [ROW, 2, ROW[:2].copy()], IndexError, "3"),
    ("gather", [ROW, (1 << 31) - 1, ROW[:2].copy()], IndexError, "out of range"),
    ("gather", [ROW, 0, read_only(ROW[:2])], ValueError, "parameter B .* read-only"),
    ("flat", [1 << 16, 1 << 16, ROW[:0]], ValueError, "does not fit in int32"),
    ("moved", [ROW.copy(), 2], IndexError, ""),
    ("pointer", [ROW.copy()], IndexError, ""),
    ("calls_python", [], ZeroDivisionError, ""),
    ("scratch", [1 << 25, ROW.copy()], MemoryError, ""),
]


@each_target
@pytest.mark.parametrize(("name", "args", "error", "message"), FAILURES)
def test_failures(name, args, error, message, target):
    with pytest.raises(error, match=message or None) as caught:
        built(target)[name](*args)
    assert not isinstance(caught.value, tvmscript.ir.IRError)


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@each_target
@pytest.mark.parametrize(
    "array",
    [
        X[::-1, ::-1],
        np.asfortranarray(X),
        np.broadcast_to(ROW, (2, 3)),
        misaligned(X),
        X.astype(">f4"),
        read_only(X),
        np.zeros((2, 3), [("a", "u1"), ("b", "f4")])["b"],
        X.T.copy().T[:0],
    ],
)
def test_any_layout_of_an_input(array, target):
    wanted = 2 * array.astype("float32")
    assert_same(built(target)["add"](array, tvmscript.runtime.from_dlpack(array)).numpy(), wanted)


@each_target
def test_a_strided_output(target):
    out = np.zeros(4, "float32")
    built(target)["gather"](ROW[::-1], 1, out[::-2])
    assert out.tolist() == [0, 3, 0, 4]


@each_target
def test_results_never_share_the_weights(target):
    for _ in range(2):
        for result in built(target)["weights"]():
            assert result.numpy().tolist() == [1, 2, 3]
            result.copyfrom(ROW)


def sum_of_copies(target, n):
    x = np.full((n, 3), n, "float32")
    return all((built(target)["add"](x, x).numpy() == 2 * n).all() for _ in range(20))


@each_target
def test_threads_at_once(target):
    built(target)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(sum_of_copies, [target] * 12, [0, 1, 50_000, 20_000] * 3))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_after_threads():
    tvmscript.runtime.set_num_threads(2)
    try:
        assert sum_of_copies("c", 100_000)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(sum_of_copies, ("c", 100_000)).get(30)
    finally:
        tvmscript.runtime.set_num_threads(0)


class MemoryUse(ctypes.Structure):
    _fields_ = [("before", ctypes.c_size_t * 7), ("in_use", ctypes.c_size_t * 3)]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs the GNU C library")
def test_calls_leak_nothing():
    ask = ctypes.CFUNCTYPE(MemoryUse)(("mallinfo2", ctypes.CDLL(None)))
    calls = [("weights", []), ("mixed", [1, ShapeTuple([1]), (1, X)]), ("add", [X[::-1], X])]
    calls += [(name, args) for name, args, _, _ in FAILURES]

    def used_after(rounds):
        for name, args in calls * rounds:
            with suppress(Exception):
                built("c")[name](*args)
        gc.collect()
        return ask().in_use[0]

    before = used_after(20)
    assert used_after(200) - before < 200 * 32


@each_target
@pytest.mark.parametrize(
    "name",
    ['"); abort(); //', "*/ #include <x> \\", "%s%n{}{", "??/\n\0", "é" * 600, "int", "held"],
)
def test_names_stay_text(name, target):
    n = tvmscript.tir.Var(name, "int64")
    x, bb = relax.Var(name, R.Tensor((n, 3), "float32")), relax.BlockBuilder()
    with bb.function(name, [x], pure=False):
        y = bb.emit(relax.op.negative(x), name)
        bb.emit(relax.op.assert_op(n > 0, format=name))
        bb.emit_func_output(y)
    function = compiled(bb.get(), target, name)
    assert_same(function(X), -X)
    with pytest.raises(ValueError):
        function(X.T)
    with pytest.raises(AssertionError):
        function(X[:0])
