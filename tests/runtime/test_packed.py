"""Values, functions and exceptions between Python and real C++."""

import ctypes
import gc
import re
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from native import PACKED_CASES, compiled, needs_cxx

import tvmscript
from tvmscript import relax, runtime, te
from tvmscript.ir.errors import IRError
from tvmscript.runtime.devices import EXT_DEV_ALLOCATOR

pytestmark = needs_cxx
DOUBLE = """
@R.function
def main(x: R.Tensor((2,), "float32")):
    return R.add(x, x)
"""


@pytest.fixture(scope="module")
def library():
    runtime.register_global_func("test.python_identity", lambda value: value, override=True)
    return runtime.cpp.load("packed_cases", sources=PACKED_CASES, extra_cflags=["-O0"])


@pytest.fixture
def cpp(library):
    return lambda name: runtime.get_global_func(f"test.{name}")


@pytest.fixture(params=["C++", "C++ and Python"])
def echo(request, cpp):
    if request.param == "C++":
        return cpp("identity")()
    return lambda value: cpp("caller")()(lambda arrived: arrived, value)


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+)\)", PACKED_CASES.read_text(), re.M))
def test_from_cpp(library, name):
    library[name]()


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, -(2**63), 2.5, "", "é", "a longer text with a \0 in it", b"\0\xff" * 9),
        *map(tvmscript.DataType, ("float32", "int8x4", "bool", "bfloat16")),
        *(tvmscript.cpu(), tvmscript.cuda(1), tvmscript.ext_dev(2)),
        *(runtime.ShapeTuple((2, 0)), (), (1, ("two", None)), {"key": (tvmscript.cpu(),)}),
    ],
    ids=repr,
)
def test_a_value_comes_back_equal(echo, value):
    back = echo(value)
    assert back == value and type(back) is type(value)


def test_a_handle_keeps_its_address(echo):
    assert echo(ctypes.c_void_p(0x1234)).value == 0x1234


@pytest.mark.parametrize("dtype", ["float32", "bool", ml_dtypes.bfloat16])
def test_a_tensor_shares_its_memory(echo, dtype):
    array = np.ones((3, 4), dtype)[:, ::2]
    back = echo(array)
    assert isinstance(back, runtime.Tensor) and np.shares_memory(back.view(), array)
    assert echo(back).same_as(back)


def test_a_read_only_array_is_passed_once(cpp):
    calls = []
    cpp("caller")()(lambda x: calls.append(x.numpy()), np.broadcast_to(np.float32(3), (2,)))
    assert np.array_equal(calls, [[3, 3]])


def test_a_tensor_is_counted(cpp):
    tensor = runtime.tensor([1.0])
    assert cpp("use_count")(tensor) == 1
    again = cpp("identity")()(tensor)
    assert cpp("use_count")(tensor) == 2
    del again
    assert cpp("use_count")(tensor) == 1


def test_nodes_keep_their_identity_and_counts(echo, cpp):
    n, module = te.var("n"), tvmscript.script.from_source(DOUBLE)
    for node in (n, n + 1, relax.const([1, 2]), relax.TensorType((n,), "int8"), module):
        gc.collect()
        before = sys.getrefcount(node)
        assert echo(node) is node and echo([node])[0] is node
        assert cpp("same_node")(node, node)
        assert sys.getrefcount(node) == before
    assert not cpp("same_node")(n, te.var("n"))
    assert cpp("plus_one")(n).a is n and cpp("plus_one")(2).value == 3


def test_a_function_lives_as_long_as_it_is_held(echo):
    def negate(x):
        return -x

    alive, packed = weakref.ref(negate), echo(negate)
    del negate
    assert packed(2) == -2 and echo(packed).same_as(packed)
    del packed
    gc.collect()
    assert alive() is None


def test_modules_cross(echo, cpp, library):
    assert echo(library).same_as(library) and not echo(library).same_as(cpp("text_module")())
    assert cpp("text_module")().same(5) == 5
    doubled = cpp("call_in")(compiled(DOUBLE), "main", np.float32([1, 2]))
    assert doubled.numpy().tolist() == [2, 4]


class Refusal(Exception):
    def __init__(self, who, why):
        super().__init__(f"{who}: {why}")


@pytest.mark.parametrize(
    "error",
    [KeyError("k"), BufferError("b"), Refusal("a", "b"), IRError("c", "m"), KeyboardInterrupt()],
    ids=repr,
)
def test_an_exception_of_python_crosses_whole(cpp, error):
    calls, caller = [], cpp("caller")()

    def fail():
        calls.append(1)
        raise error

    assert cpp("failure_of")(fail) == f"{type(error).__name__}: {error}"
    for call in (lambda: caller(fail), lambda: caller(lambda: caller(fail))):
        with pytest.raises(type(error)) as caught:
            call()
        assert caught.value is error
    assert len(calls) == 3


@pytest.mark.parametrize("kind", [ValueError, OverflowError, NotImplementedError, OSError])
def test_an_error_of_cpp_has_its_type_and_message(cpp, kind):
    cpp("failure_of")(lambda: 1 / 0)  # An exception that C++ swallowed must not come back.
    with pytest.raises(kind, match=r"^not é$") as caught:
        cpp("throw")(kind.__name__, "not é")
    assert type(caught.value) is kind


def test_wrong_arguments_are_named(cpp):
    with pytest.raises(TypeError, match=r"argument #0.*test.plus_one.*Expected `Expr`"):
        cpp("plus_one")("text")
    with pytest.raises(TypeError, match="Expected 1 but got 2"):
        cpp("plus_one")(1, 2)


def test_the_registry():
    runtime.register_global_func("test.triple", lambda x: 3 * x)
    with pytest.raises(RuntimeError, match="already registered"):
        runtime.register_global_func("test.triple", abs)
    with pytest.raises(ValueError, match=r"'test.tripel'.*test.triple"):
        runtime.get_global_func("test.tripel")
    assert runtime.get_global_func("test.triple")(2) == 6
    runtime.remove_global_func("test.triple")
    assert runtime.get_global_func("test.triple", allow_missing=True) is None


def test_an_allocator_in_python_makes_the_tensors_of_ext_dev():
    class Full(Exception):
        pass

    def allocate(shape, dtype, device):
        assert (dtype, device) == ("int8", tvmscript.ext_dev())
        if shape != (2, 3):
            raise Full
        return np.zeros(shape, "int8")

    before = runtime.get_global_func(EXT_DEV_ALLOCATOR, allow_missing=True)
    runtime.register_global_func(EXT_DEV_ALLOCATOR, allocate, override=True)
    try:
        assert runtime.empty((2, 3), "int8", tvmscript.ext_dev()).shape == (2, 3)
        with pytest.raises(Full):
            runtime.empty((9,), "int8", tvmscript.ext_dev())
    finally:
        runtime.remove_global_func(EXT_DEV_ALLOCATOR)
        if before:
            runtime.register_global_func(EXT_DEV_ALLOCATOR, before)
