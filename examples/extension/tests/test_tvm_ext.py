"""Run these once the extension is installed."""

import numpy as np
import pytest

import tvmscript
from tvmscript import relax, runtime, te, tir

tvm_ext = pytest.importorskip("tvm_ext")
X = np.float32([1, 2, 3])
PROGRAM = """
@R.function
def main(x: R.Tensor(("n",), "float32")):
    y = R.ext.add_one(R.add(x, x), scale=2.0)
    return y
"""


def kernel(element, target):
    source = te.placeholder((3,), name="source")
    result = te.compute((3,), lambda i: element(source[i]), name="result")
    return tvmscript.compile(te.create_prim_func([source, result]), target)


def test_a_closure_made_in_cpp():
    assert tvm_ext.bind_add(lambda a, b: 10 * a + b, 4)(2) == 42


def test_ir_made_in_cpp():
    m, n = te.var("m"), te.var("n")
    total = tvm_ext.sym_add(m, n)
    assert isinstance(total, tir.Add) and total.a is m and total.b is n


def test_an_object_type():
    vec = tvm_ext.ivec_create(5, 6)
    assert list(vec) == [5, 6]
    assert runtime.convert(lambda arrived: type(arrived) is tvm_ext.IntVec and arrived == vec)(vec)


def test_functions_of_an_entry_point():
    functions = runtime.extract_ext_funcs(tvm_ext._LIB.TVMExtDeclare)
    assert list(functions) == ["mul"] and functions["mul"](6, 7) == 42
    assert runtime.get_global_func("mul", allow_missing=True) is None


def test_a_kernel_calls_the_extension():
    kernel(lambda x: tir.call_extern("float32", "TVMTestAddOne", x), "c")(X, out := X * 0)
    assert out.tolist() == [2, 3, 4]


def test_a_tensor_subclass():
    total = tvm_ext.NDSubClass.create(2) + tvm_ext.NDSubClass.create(9)
    assert total.additional_info == 11 and total.numpy() == 0
    same = runtime.convert(lambda tensor: tensor)
    assert same(total).additional_info == 11 and type(same(X)) is runtime.Tensor
    with pytest.raises(TypeError, match="not a plain tensor"):
        total + runtime.tensor(X)


def test_a_device_with_its_own_allocator():
    device, before = tvmscript.ext_dev(), tvm_ext.bytes_in_use()
    source, out = runtime.tensor(X, device), runtime.empty((3,), "float32", device)
    square = kernel(lambda x: x * x, "ext_dev")
    square(source, out)
    returned = tvmscript.compile(tvmscript.script.from_source(PROGRAM), "ext_dev")(source)
    assert out.numpy().tolist() == [1, 4, 9] and returned.numpy().tolist() == [6, 10, 14]
    assert returned.device == device and tvm_ext.bytes_in_use() == before + 3 * X.nbytes
    with pytest.raises(ValueError, match="must be on ext_dev"):
        square(X, X)
    with pytest.raises(ValueError, match="must be on the CPU"):
        kernel(lambda x: x * x, "c")(source, out)
    del source, out, returned
    assert tvm_ext.bytes_in_use() == before


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_an_operator(target):
    function = tvmscript.script.from_source(PROGRAM)
    assert "R.ext.add_one(" in function.script()
    tvmscript.ir.assert_structural_equal(tvmscript.script.from_source(function.script()), function)
    assert tvmscript.compile(function, target)(X).numpy().tolist() == [6, 10, 14]


def test_the_operator_in_python_and_its_errors():
    assert relax.op.ext.add_one(relax.Var("x")).op.name == "relax.ext.add_one"
    with pytest.raises(tvmscript.ScriptError, match="float32, not int8"):
        tvmscript.script.from_source(PROGRAM.replace("float32", "int8"))
