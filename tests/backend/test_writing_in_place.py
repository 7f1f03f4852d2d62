"""What a call writes reaches the caller's array, however that lies in memory, or is an error."""

from functools import cache

import numpy as np
import pytest
import tvm_ffi
from results import TARGETS
from tiers import entered, needs_emulator, on_gpu

import tvmscript
from tvmscript import runtime
from tvmscript.runtime import from_dlpack

VECTOR = 'R.Tensor((4,), "float32")'
TEXT = f"""
@I.ir_module
class M:
    @T.prim_func
    def bump(A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = A[i] + T.float32(1)
    @T.prim_func
    def through_a_view(A: T.Buffer((4,), "float32")):
        B = T.decl_buffer((2, 2), "float32", data=A.data)
        for i, j in T.grid(2, 2):
            B[i, j] = B[i, j] + T.float32(1)
    @T.prim_func
    def kernel_calls_python(A: T.Buffer((4,), "float32")):
        T.call_packed("tests.in_place.bump", A)
    @T.prim_func
    def bump_and_copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = A[i] + T.float32(1)
            B[i] = A[i]
    @T.prim_func
    def add_first(A: T.Buffer((4,), "float32"), B: T.Buffer((8,), "float32")):
        first: T.float32 = A[1]
        for i in range(8):
            B[i] = B[i] + first
    @R.function
    def in_place(x: {VECTOR}):
        return R.call_tir_inplace(M.bump, (x,), [0], {VECTOR})
    @R.function
    def result_unused(x: {VECTOR}):
        y = R.call_tir_inplace(M.bump, (x,), [0], {VECTOR})
        return R.tuple()
    @R.function
    def input_written(x: {VECTOR}):
        return R.call_tir(M.bump_and_copy, (x,), {VECTOR})
    @R.function(pure=False)
    def direct(x: {VECTOR}):
        M.bump(x)
        return R.tuple()
    @R.function(pure=False)
    def packed(x: {VECTOR}):
        _ = R.call_packed("tests.in_place.bump", x, ty_args=R.Any)
        return R.tuple()
    @R.function
    def packed_in_place(x: {VECTOR}):
        return R.call_inplace_packed(
            "tests.in_place.bump", x, inplace_indices=[0], ty_args={VECTOR}
        )
    @R.function
    def nested(x: {VECTOR}):
        y = M.in_place(x)
        return R.tuple()
    @R.function
    def cast(x: R.Any):
        y = R.match_cast(x, {VECTOR})
        return R.call_tir_inplace(M.bump, (y,), [0], {VECTOR})
    @R.function
    def view(x: R.Tensor(dtype="float32")):
        y = R.memory.view(x, shape=[4])
        return R.call_tir_inplace(M.bump, (y,), [0], {VECTOR})
    @R.function(pure=False)
    def closure(x: {VECTOR}):
        @R.function(pure=False)
        def inner():
            M.bump(x)
            return R.tuple()
        return inner()
    @R.function
    def field(t: R.Tuple({VECTOR})):
        x = t[0]
        return R.call_tir_inplace(M.bump, (x,), [0], {VECTOR})
    @R.function
    def loop(x: {VECTOR}, n: R.Tensor((), "int32")) -> {VECTOR}:
        if R.greater(n, R.const(0, "int32")):
            y = R.call_tir_inplace(M.bump, (x,), [0], {VECTOR})
            r = M.loop(y, n - R.const(1, "int32"))
        else:
            r = x
        return r
    @R.function(pure=False)
    def write_then_read(x: R.Tensor((8,), "float32"), y: {VECTOR}):
        _ = R.call_packed("tests.in_place.bump", x, ty_args=R.Any)
        return y + y
    @R.function(pure=False)
    def read_the_first(x: {VECTOR}, y: {VECTOR}):
        M.bump(y)
        return x + x
    @R.function(pure=False)
    def fill_constants():
        a, b, c = R.zeros((4,), "float32"), R.zeros((4,), "float32"), R.const([1.0, 1.0, 1.0, 1.0])
        both = (a, b)
        _ = R.call_packed("tests.in_place.bump", a, ty_args=R.Any)
        M.bump(c)
        return a, b, c + c, both[0]
    @R.function(pure=False)
    def fill_twins(x: {VECTOR}):
        a, b = x + x, x + x
        _ = R.call_packed("tests.in_place.bump", a, ty_args=R.Any)
        return a, b
    @R.function
    def total(x: {VECTOR}):
        return R.sum(x)
"""
BUMPING = """bump through_a_view kernel_calls_python in_place result_unused input_written direct
packed packed_in_place nested cast view closure""".split()  # noqa: SIM905
LAYOUTS = {
    "packed": lambda: np.zeros(4, "f4"),
    "strided": lambda: np.zeros(8, "f4")[::2],
    "reversed": lambda: np.zeros(4, "f4")[::-1],
    "misaligned": lambda: np.zeros(17, "u1")[1:].view("f4"),
    "swapped": lambda: np.zeros(4, ">f4"),
    "record": lambda: np.zeros(4, "i1,f4")["f1"],
}
each_target = pytest.mark.parametrize("target", TARGETS)
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
each_form = pytest.mark.parametrize("wrap", [np.asarray, from_dlpack])


@tvmscript.register_global_func("tests.in_place.bump", override=True)
def bump(tensor):
    return tensor.copyfrom(tensor.numpy() + 1)


@cache
def built(target):
    return tvmscript.compile(tvmscript.script.from_source(TEXT), target)


def read_only(array):
    (frozen := array.view()).flags.writeable = False
    return frozen


@each_target
@each_layout
@each_form
def test_a_write_reaches_the_array(target, layout, wrap):
    array, module = LAYOUTS[layout](), built(target)
    given = wrap(array)
    for count, name in enumerate(BUMPING, 1):
        module[name](given)
        assert array.tolist() == [count] * 4, name
    module["field"]((given,))
    module["loop"](given, np.int32([3]).reshape(()))
    runtime.get_global_func("tests.in_place.bump")(given)
    assert array.tolist() == [len(BUMPING) + 5] * 4


@each_target
@each_form
@pytest.mark.parametrize("name", BUMPING)
def test_a_write_to_what_cannot_take_it(target, wrap, name):
    base = np.zeros(4, "f4")
    with pytest.raises(ValueError, match="read-only"):
        built(target)[name](wrap(read_only(base)))
    with pytest.raises(ValueError, match="share their memory"):
        built(target)[name](wrap(np.lib.stride_tricks.as_strided(base, (4,), (0,))))
    assert not base.any()


@each_form
def test_a_packed_function_and_a_read_only_array(wrap):
    given = wrap(read_only(np.ones(4, "f4")))
    assert runtime.convert(lambda both: float(both[0].numpy().sum()))([given, 1]) == 4
    with pytest.raises(ValueError, match="read-only"):
        runtime.convert(lambda named: bump(named["x"]))({"x": given})


@each_target
@each_layout
@pytest.mark.parametrize("protect", [np.asarray, read_only])
def test_a_tensor_shows_its_array_as_it_is_now(target, layout, protect):
    array = LAYOUTS[layout]()
    tensor = from_dlpack(protect(array))
    for value in (1, 5):
        array[:] = value
        assert built(target)["total"](tensor).numpy() == tensor.numpy().sum() == 4 * value


def test_other_libraries_never_get_a_copy_unasked():
    for array in (read_only(np.ones(4, "f4")), np.ones(4, ">f4")):
        with pytest.raises(BufferError):
            tvm_ffi.from_dlpack(from_dlpack(array))
        assert tvm_ffi.from_dlpack(from_dlpack(array).__dlpack__(copy=True)).shape == (4,)


@each_target
def test_arguments_that_share_memory(target):
    module, array = built(target), np.arange(8, dtype="f4")
    module["add_first"](array[::2], array)
    assert array.tolist() == list(range(2, 10))
    assert module["write_then_read"](array, array[::2]).numpy().tolist() == [6, 10, 14, 18]
    assert array.tolist() == list(range(3, 11))
    assert module["read_the_first"](array[::2], array[::2]).numpy().tolist() == [8, 12, 16, 20]
    assert module["read_the_first"](array[:4], array[::2]).numpy().tolist() == [10, 8, 14, 12]
    assert module["read_the_first"](array[::2], array[:4]).numpy().tolist() == [12, 16, 18, 22]


@each_target
def test_a_write_to_the_programs_own_tensor(target):
    for _ in range(2):
        found = built(target)["fill_constants"]()
        assert [each.numpy()[0] for each in found] == [1, 0, 4, 1]
    found = built(target)["fill_twins"](np.ones(4, "f4"))
    assert [each.numpy()[0] for each in found] == [3, 2]


def test_an_exported_library_writes_back(tmp_path):
    built("c").export_library(tmp_path / "bump.so")
    library, array = runtime.load_module(tmp_path / "bump.so"), LAYOUTS["swapped"]()
    library.in_place(array)
    assert array.tolist() == [1] * 4
    plain, array = tvm_ffi.load_module(str(tmp_path / "bump.so")), LAYOUTS["strided"]()
    plain.in_place(array)
    assert array.tolist() == [1] * 4


@needs_emulator
def test_a_strided_tensor_on_a_gpu():
    from tvmscript.runtime.tensors import Tensor, described_as_on

    class Memory:
        def __init__(self, tensor):
            data = tensor.handle().data_ptr(), False
            self.__array_interface__ = {"data": data, "shape": (8,), "typestr": "<f4", "version": 3}

    with entered("emulated"):
        module = tvmscript.compile(tvmscript.script.from_source(TEXT), "cuda")
        whole = on_gpu(np.zeros(8, "f4"))
        part = Tensor(None, described_as_on(np.asarray(Memory(whole))[::2], tvmscript.cuda()))
        for count, name in enumerate(BUMPING, 1):
            module[name](part)
            assert whole.numpy().tolist() == [count, 0] * 4, name
