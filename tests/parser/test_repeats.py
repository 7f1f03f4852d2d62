"""What a text repeats is worked out once, and only where it means the same."""

from unittest import mock

import pytest

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.ir import assert_structural_equal
from tvmscript.ir.errors import ScriptError
from tvmscript.ir.tir import IterVar
from tvmscript.ir.traversal import walk
from tvmscript.ops import inference
from tvmscript.parser.evaluator import Evaluator
from tvmscript.script import from_source


def script(*lines):
    """Only a call that follows an annotation is folded, so `?` stands for one that fits all."""
    body = "".join(f"    {line}\n" for line in lines).replace("?", ": R.Tensor()")
    return f"""
@R.function
def main(
    x: R.Tensor((2, 3), "float32"), other: R.Tensor((2, 3), "float32"), i: R.Tensor((4,), "int32")
):
{body}    return x
"""


def values(*lines):
    function = from_source(script(*lines))
    return [binding.value for binding in function.body.bindings()], function.params


def parsed_phrases(text):
    with mock.patch.object(Reader, "phrase", autospec=True, side_effect=Reader.phrase) as spy:
        from_source(text)
    return [call.args[1].text for call in spy.call_args_list]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("R.sum(x, axis=[-1])", "R.sum(i, axis=[-1])"),
        ("R.add(x, x)", "R.add(i, i)"),
        ("R.add(x, 1)", "R.add(i, 2)"),
        ("R.concat((x, x), axis=0)", "R.concat((other, x), axis=0)"),
        ("R.reshape(x, R.shape([3, 2]))", "R.reshape(other, R.shape([3, 2]))"),
        ('R.zeros([1, 2], "int8")', 'R.zeros([3, 4], "int8")'),
    ],
)
def test_a_call_with_a_precedent_is_not_parsed_and_means_the_same(first, second):
    text = script(f"a? = {first}", f"b? = {second}")
    parsed = parsed_phrases(text)
    assert first in parsed and second not in parsed
    assert_structural_equal(from_source(text), from_source(text.replace(" = R.", " =  R.")))


def test_an_annotation_with_other_dimensions_is_not_parsed():
    text = script('a: R.Tensor((3, 2), "float32") = R.permute_dims(x)')
    assert not any("(3, 2)" in phrase for phrase in parsed_phrases(text))


def test_a_repeated_call_shares_its_attributes_but_not_its_operands():
    (a, b), (x, _, i) = values("a? = R.sum(x, axis=[0])", "b? = R.sum(i, axis=[0])")
    assert a.attrs is b.attrs and a.args[0] is x and b.args[0] is i
    assert (a.ty.dims, b.ty.dims) == ((3,), ())


@pytest.mark.parametrize(
    "call",
    [
        "R.sum(x, axis=k)",
        "R.sum(x, axis=[-k])",
        'R.astype(x, f"int{8 << k}")',
        "R.broadcast_to(x, R.shape([k, 2, 3]))",
        'R.zeros((k, 2), "int8")',
    ],
)
def test_a_name_is_looked_up_each_time(call):
    (a, b), _ = values("for k in [0, 1]:", f"    y? = {call}")
    assert a.ty != b.ty


def test_a_nested_call_is_made_each_time():
    found, _ = values("a? = R.add(x, R.exp(x))", "b? = R.add(other, R.exp(x))")
    assert [call.op.name for call in found] == ["relax.exp", "relax.add"] * 2


def test_a_number_takes_the_dtype_of_each_operand():
    (a, b), _ = values("a? = R.add(x, x2=1)", "b? = R.add(i, x2=1)")
    assert (a.args[1].dtype, b.args[1].dtype) == ("float32", "int32")


@pytest.mark.parametrize(
    "second",
    ["R.sum(i, axis=[1])", "R.sum(no, axis=[1])", "R.sum(01, axis=[1])", "R.sum(x, axis 1)"],
)
def test_an_error_in_a_repeated_call_is_the_one_that_the_whole_tree_gives(second):
    text = script("a? = R.sum(x, axis=[1])", f"b? = {second}")
    reports = []
    for folds_calls in False, True:
        with pytest.raises(ScriptError) as caught:
            DumpFile.of(new_source(text), {}, folds_calls=folds_calls).read()
        reports.append(str(caught.value))
    assert reports[0] == reports[1]


def test_a_repeated_call_that_fails_is_made_once():
    text = script("a? = R.reshape(x, (3, 2))", "b? = R.reshape(7, (3, 2))")
    with (
        mock.patch.object(Evaluator, "call", autospec=True, side_effect=Evaluator.call) as spy,
        pytest.raises(ScriptError),
    ):
        DumpFile.of(new_source(text), {}, folds_calls=True).read()
    assert [call.args[2][:1] for call in spy.call_args_list].count([7]) == 1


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


def test_static_buffer_types_and_ranges_are_shared_between_texts():
    text = """
@T.prim_func
def main(A: T.Buffer((4,))):
    for i in range(4):
        with T.sblock("A"):
            v = T.axis.remap("S", [i])
            A[v] = 0
"""
    a, b = from_source(text), from_source(text)
    axes = [part for part in walk([a, b]) if type(part) is IterVar]
    assert a.params[0].ty is b.params[0].ty and axes[0].dom is axes[1].dom
