"""Calls of kernels and packed functions, effects and explicit memory: types and spellings."""

import numpy as np
import pytest
from results import compiled

from tvmscript import ScriptError, relax
from tvmscript.ir import FuncType, GlobalVar, IRError, TensorType, Var, structural_equal
from tvmscript.runtime.registry import register_global_func
from tvmscript.script import from_source
from tvmscript.script import relax as R

FOUR = 'R.Tensor((4,), dtype="float32")'
n, m = Var("n", "int64"), Var("m", "int64")
double = GlobalVar("double", FuncType([TensorType((n,)), TensorType((n * 2,))], purity=False))


def parse(call):
    signature = f'x: {FOUR}, c: R.Tensor((), "bool"), o: R.Any'
    return from_source(f"@R.function(pure=False)\ndef f({signature}):\n  y = {call}\n  return y")


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        (f'R.call_dps_packed("f", x, [{FOUR}])', f'("f", (x,), out_ty={FOUR})'),
        ('R.call_packed("f", x, 1, a=2)', '("f", x, 1, attrs_type_key="ir.DictAttrs", a=2)'),
        ('R.call_pure_packed("f", "s", ty_args=R.Any)', '("f", R.str("s"), ty_args=(R.Any,))'),
        ('R.call_builtin_with_ctx("f", x)', '("f", (x,))'),
        (f'R.call_py_func(R.str("f"), (x, x), ty_args=({FOUR},))', f"x, x, out_ty={FOUR})"),
        ("R.invoke_closure(o, x, R.Any)", "(o, (x,), ty_args=(R.Any,))"),
        ('R.print(x, 1, format="{} {}")', '(x, 1, format=R.str("{} {}"))'),
        ('R.assert_op(c, x, "{}")', '(c, x, format=R.str("{}"))'),
        ('R.assert_op(c, x, o, format="{} {}")', '(c, [x, o], format=R.str("{} {}"))'),
        ("R.assert_op(c, [(x, o)])", '(c, [(x, o)], format=R.str(""))'),
        ('R.vm.alloc_tensor(o, 0, R.shape([2]), "int8")', 'R.dtype("int8"), 0)'),
        ("R.memory.view(x, [2], None, 8)", 'R.Tensor((2,), dtype="float32") = R.memory.view'),
        ("R.memory.view(x, dtype=o)", "y: R.Tensor((4,)) = "),
        ("R.inspect.tensor_ndim(x)", "y: T.int32 = "),
    ],
)
def test_spellings(written, printed):
    function = parse(written)
    assert printed in function.script()
    assert structural_equal(from_source(function.script()), function)


@pytest.mark.parametrize(
    ("written", "code"),
    [
        (f'R.call_tir("f", x, {FOUR})', "argument-type"),
        ('R.call_dps_packed("f", x, R.Tensor(ndim=1))', "unknown-shape"),
        ('R.call_pure_packed("f", x, ty_args=3)', "not-a-type"),
        *(
            (
                f'R.call_inplace_packed("f", x, c, inplace_indices={at}, ty_args={FOUR})',
                "bad-inplace-indices",
            )
            for at in (-1, 1, 2, [0, 0])
        ),
        ("R.assert_op(x)", "argument-type"),
        ("R.print(x, format=x)", "argument-type"),
        ("R.memory.view(x, [2], None, 9)", "shape-mismatch"),
        ('R.memory.view(x, dtype="int64")', "shape-mismatch"),
    ],
)
def test_refusals(written, code):
    with pytest.raises(ScriptError) as raised:
        parse(written)
    assert raised.value.diagnostics[0].code == code


@pytest.mark.parametrize(
    ("inputs", "output", "code"),
    [
        ([TensorType((4,))], TensorType((8,)), None),
        ([TensorType((m,))], TensorType((8,)), None),
        ([TensorType((4,))], TensorType((9,)), "argument-type"),
        ([TensorType((m,))], TensorType((m * 2 + 1,)), "argument-type"),
        ([TensorType((4,), "int32")], TensorType((8,)), "argument-type"),
        ([TensorType()], TensorType((8,)), "argument-type"),
        ([], TensorType((8,)), "argument-count"),
    ],
)
def test_call_tir_is_checked_against_the_kernel(inputs, output, code):
    call = R.call_tir(double, [Var("x", ty) for ty in inputs], output)
    try:
        assert relax.BlockBuilder().normalize(call).ty == output
    except IRError as error:
        assert error.code == code
    else:
        assert code is None


def test_tensors_in_one_storage_share_its_bytes():
    function = compiled(
        """
@R.function(pure=False)
def main(offset: T.int64):
    storage = R.memory.alloc_storage(R.shape([8]), 0, "global", "uint8")
    whole = R.memory.alloc_tensor(storage, 0, R.shape([4]), "float16")
    part = R.memory.alloc_tensor(storage, offset, R.shape([2]), "float16")
    R.call_packed("test_calls.fill", part, ty_args=R.Tuple)
    return R.memory.view(whole, [3], "uint16", 2), R.inspect.tensor_dtype_bits(whole)
""",
        "numpy",
    )
    register_global_func(
        "test_calls.fill", lambda x: x.copyfrom(np.ones(2, "float16")) and None, True
    )
    bits, width = function(4)
    assert (bits.tolist(), width) == ([0, 0x3C00, 0x3C00], 16)
    with pytest.raises(ValueError, match="bytes 6 to 10"):
        function(6)
