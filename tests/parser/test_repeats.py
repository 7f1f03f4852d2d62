"""What a text repeats is worked out once, and only where it means the same."""

from unittest import mock

import pytest

from tvmscript.ops import inference
from tvmscript.script import from_source


def values(*lines, x="(2, 3)"):
    body = "".join(f"    {line}\n" for line in lines)
    function = from_source(f"""
@R.function
def main(x: R.Tensor({x}, "float32"), other: R.Tensor({x}, "float32"), i: R.Tensor((4,), "int32")):
{body}    return x
""")
    return [binding.value for binding in function.body.bindings()], function.params


def test_attributes_are_shared_between_operands_of_other_types():
    (a, b), _ = values("a = R.sum(x, axis=[0])", "b = R.sum(i, axis=[0])")
    assert a.attrs is b.attrs and (a.ty.dims, b.ty.dims) == ((3,), ())


def test_a_repeated_call_shares_its_attributes_but_not_its_operands():
    (a, b), (x, other, _) = values("a = R.sum(x, axis=[1])", "b = R.sum(other, axis=[1])")
    assert a.attrs is b.attrs and a.args[0] is x and b.args[0] is other


@pytest.mark.parametrize(
    "call", ["R.sum(x, axis=k[0])", "R.sum(x, axis=[-k[0]])", 'R.astype(x, f"int{8 << k[0]}")']
)
def test_a_name_is_looked_up_each_time(call):
    (a, b), _ = values("for k in [[0], [1]]:", f"    y = {call}")
    assert a.ty != b.ty


def test_a_number_takes_the_dtype_of_each_operand():
    (a, b), _ = values("a = R.add(x, 1)", "b = R.add(i, 1)")
    assert (a.args[1].dtype, b.args[1].dtype) == ("float32", "int32")


def test_a_repeated_call_of_a_kernel_is_checked_once():
    call = '        x = R.call_tir(Module.kernel, (x,), R.Tensor((2,), "float32"))\n'
    text = f"""
@I.ir_module
class Module:
    @T.prim_func
    def kernel(A: T.Buffer((2,)), B: T.Buffer((2,))):
        B[0] = A[0]

    @R.function
    def main(x: R.Tensor((2,), "float32")):
{call * 5}        return x
"""
    with mock.patch.object(inference, "call_type", wraps=inference.call_type) as spy:
        from_source(text)
    assert spy.call_count == 1
