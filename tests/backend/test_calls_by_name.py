"""A name is first that of the module's own PrimFunc, and then that of a registered function."""

import numpy as np
import pytest
from results import TARGETS
from tiers import entered, needs_emulator, on_gpu

import tvmscript
from tvmscript import relax

VECTOR = 'R.Tensor((3,), "float32")'
BUFFERS = 'A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")'
TEXT = f"""
@I.ir_module
class M:
    declared = R.ExternFunc("triple")
    @T.prim_func
    def triple({BUFFERS}):
        for i in range(3):
            B[i] = A[i] * T.float32(3)
    @T.prim_func
    def renamed({BUFFERS}):
        T.func_attr({{"global_symbol": "symbol"}})
        for i in range(3):
            B[i] = A[i] * T.float32(3)
    @T.prim_func(private=True)
    def hidden(a: T.handle, b: T.handle):
        n = T.int64()
        A, B = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
        for i in range(n):
            B[i] = A[i] * T.float32(3)
    @T.prim_func(private=True)
    def thrice(x: T.float32) -> T.float32:
        return x * T.float32(3)
    @T.prim_func
    def tir_packed({BUFFERS}):
        T.call_packed("hidden", A, B)
    @T.prim_func
    def tir_extern({BUFFERS}):
        for i in range(3):
            B[i] = T.call_extern("float32", "thrice", A[i])
    @R.function
    def public(x: {VECTOR}):
        return R.call_dps_packed("triple", (x,), {VECTOR})
    @R.function
    def by_symbol(x: {VECTOR}):
        return R.call_dps_packed("symbol", (x,), {VECTOR})
    @R.function
    def private(x: {VECTOR}):
        return R.call_dps_packed("hidden", (x,), {VECTOR})
    @R.function
    def by_declaration(x: {VECTOR}):
        return R.call_dps_packed(M.declared, (x,), {VECTOR})
    @R.function(pure=False)
    def packed(x: {VECTOR}):
        y = R.zeros((3,), "float32")
        _ = R.call_packed("triple", x, y, ty_args=R.Any)
        return y
    @R.function(pure=False)
    def as_value(x: {VECTOR}):
        f, y = R.ExternFunc("triple"), R.zeros((3,), "float32")
        _ = R.invoke_closure(f, (x, y), ty_args=R.Any)
        return y
    @R.function
    def from_tir(x: {VECTOR}):
        return R.call_tir(M.tir_packed, (x,), {VECTOR})
    @R.function
    def from_c(x: {VECTOR}):
        return R.call_dps_packed("tir_extern", (x,), {VECTOR})
"""
CALLERS = ["public", "by_symbol", "private", "by_declaration", "packed", "as_value"]
FROM_TIR = ["from_tir", "from_c"]
X = np.float32([1, 2, 3])


def check(built, names, x=X):
    assert {name: built[name](x).numpy().tolist() for name in names} == {
        name: [3, 6, 9] for name in names
    }


@pytest.fixture
def module():
    tvmscript.register_global_func("triple", lambda *_: 1 / 0)
    yield tvmscript.script.from_source(TEXT)
    tvmscript.runtime.remove_global_func("triple")


@pytest.mark.parametrize("target", TARGETS)
def test_each_way_to_call(module, target):
    check(tvmscript.compile(module, target), CALLERS + FROM_TIR)


def test_in_an_exported_library(module, tmp_path):
    tvmscript.compile(module, "c").export_library(tmp_path / "own.so")
    check(tvmscript.runtime.load_module(tmp_path / "own.so"), CALLERS + FROM_TIR)


@needs_emulator
def test_on_a_gpu(module):
    with entered("emulated"):
        check(tvmscript.compile(module, "cuda"), CALLERS + FROM_TIR, on_gpu(X))


def test_what_is_called_by_name_is_not_dead(module):
    assert {"hidden", "thrice"} <= relax.transform.DeadCodeElimination()(module).definitions.keys()


@pytest.mark.parametrize("target", TARGETS)
def test_a_string_may_be_bound_as_a_handle(target):
    received = []
    tvmscript.register_global_func("test.receive", received.append, override=True)
    text = '@T.prim_func\ndef f():\n    s: T.handle = "text"\n    T.call_packed("test.receive", s)'
    tvmscript.compile(tvmscript.script.from_source(text), target)()
    assert len(received) == 1
