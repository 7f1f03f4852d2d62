"""Dumps that were printed without their constants."""

import pickle

import pytest
from commands import command, function, saved

import tvmscript
from tvmscript import tools, transform
from tvmscript.ir import ScriptError, structural_equal
from tvmscript.script import from_source

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
C0, C1 = (f'metadata["relax.expr.Constant"][{at}]' for at in range(2))
ADDS = function(f'y: R.Tensor((2, 3), "float32") = R.add(x, {C0})', "return y")
IMAGE = 'x: R.Tensor((1, 3, 8, 8), "float32")'
KERNEL = f"""
@I.ir_module
class M:
    @T.prim_func
    def k(A: T.Buffer((5, 7), "int8"), B: T.Buffer((1,), "int8")):
        B[0] = A[0, 0]

    @R.function
    def main():
        return R.call_tir(M.k, ({C0},), R.Tensor((1,), "int8"))
"""


def read(text):
    return tools.Document(text).definition()


def errors(text):
    return [each.code for each in tools.check(tools.Document(text)) if each.severity == "error"]


@pytest.mark.parametrize("key", ["relax.expr.Constant", "ir.GenericConst"])
def test_the_commands_that_need_no_values_work(key):
    name = saved("a.py", ADDS.replace("relax.expr.Constant", key))
    for args in (["check"], ["info"], ["graph"], ["roundtrip", "--show"], ["diff", name]):
        assert "warning[missing-metadata]" in command(*args, name)


@pytest.mark.parametrize(
    "args",
    [["run", "--random-inputs"], ["compile", "-o", "a.so"], ["lower"], ["convert", "--to", "0.26"]],
)
def test_the_commands_that_need_values_point_at_the_constant(args):
    output = command(*args, saved("a.py", ADDS), status=2)
    assert "a.py:3:47: error[missing-metadata]" in output


@pytest.mark.parametrize(
    "use",
    [
        lambda f: tvmscript.compile(f, "numpy"),
        lambda f: tvmscript.compile(f, "c"),
        lambda f: transform.FoldConstant()(tvmscript.IRModule({"main": f})),
        lambda f: f.script(show_meta=True),
        lambda f: tvmscript.save(f, "saved.py"),
        lambda f: from_source(f.script()),
    ],
)
def test_no_value_is_made_up(use):
    with pytest.raises(ScriptError, match="missing-metadata"):
        use(read(function(f"w = R.exp({C0})", "return R.add(x, w)")))


def test_an_entry_equals_only_itself():
    document = tools.Document(ADDS)
    original = document.definition()
    assert structural_equal(original, document.with_text(f"# note\n{ADDS}").definition())
    assert structural_equal(original, pickle.loads(pickle.dumps(original)))
    assert not structural_equal(original, document.with_text(ADDS.replace(C0, C1)).definition())
    assert not structural_equal(original, read(ADDS))


def test_a_diff_is_not_misled_by_the_numbering():
    old = function(f"y = R.add(x, {C0})", "return y")
    new = function(f"x = R.divide(x, {C0})", f"y = R.add(x, {C1})", "return y")
    (change,) = tools.diff(read(old), read(new))
    assert not change.old and len(change.new) == 1


@pytest.mark.parametrize(
    "call",
    [
        f"R.nn.batch_norm(x, {C0}, {C1}, {C0}, {C1}, axis=1)[0]",
        f"R.permute_dims({C0}, axes=[1, 0])",
        f"R.permute_dims(R.exp({C0}), axes=[1, 0])",
        f"R.nn.attention(x, {C0}, {C1})",
        f"R.dynamic_strided_slice(x, {C0}, {C1}, {C1})",
        f"R.einsum((x, {C0}), 'abcd,d->abc')",
        f"R.add(x, R.const([1.0] * 8)) + {C0}",
    ],
)
def test_a_rule_that_needs_a_type_is_given_every_chance(call):
    text = function(f"y = {call}", "return y", params=IMAGE)
    assert errors(text) == []
    tools.roundtrip(read(text))


def test_what_is_wrong_whatever_the_constant_is_still_reported():
    assert errors(function(f"return R.nn.attention(x, {C0}, {C1})")) != []
    assert errors(KERNEL.replace('R.Tensor((1,), "int8")', 'R.Tensor((2,), "int8")')) != []
    assert errors(KERNEL) == []


@pytest.mark.parametrize(
    ("binding", "shown"),
    [
        (f'y: R.Tensor((9,), "int32") = {C0}', "int32[9]"),
        (f'y: R.Tensor((1, 16, 6, 6), "float32") = R.nn.conv2d(x, {C0})', "float32[16, 3, 3, 3]"),
        (f'y: R.Tensor((1, 3, 8, 8), "float32") = R.add(x, {C0})', "float32[...]"),
        (f"y = R.nn.conv2d(x, {C0})", "float32[?, ?, ?, ?]"),
    ],
)
def test_a_type_is_shown_as_far_as_it_is_certain(binding, shown):
    _, box, _ = tools.graph(read(function(binding, "return y", params=IMAGE)))
    assert box.details == [f"omitted constant: {shown}"]


def test_info_counts_what_it_can():
    main = tools.info(read(KERNEL))[1]
    assert (main.constants.bytes, main.omitted) == (35, 0)
    product = function(f'y: R.Tensor((2, 5), "float32") = R.matmul(x, {C0})', "return y")
    assert tools.info(read(product))[0].flops == 2 * 3 * 5 * 2
    assert tools.info(read(ADDS))[0].omitted == 1
    norm = function(f"return R.nn.batch_norm(x, {C0}, {C1}, {C0}, {C1}, axis=1)", params=IMAGE)
    assert tools.info(read(norm))[0].constants.bytes == 2 * 3 * 4


@pytest.mark.parametrize(
    "text",
    [
        function('R.func_attr({"params": [metadata["runtime.NDArray"][0]]})', "return x"),
        function('R.func_attr({"mods": [metadata["ffi.Module"][0]]})', "return x"),
        function(
            'R.print(x, format=metadata["ffi.String"][0])',
            "return x",
            decorator="@R.function(pure=False)",
        ),
        function(
            'T.attr(0, "pragma_import_c", metadata["tir.StringImm"][0])',
            'T.call_extern("int32", "f", metadata["tir.StringImm"][1])',
            params="",
            decorator="@T.prim_func",
        ),
    ],
)
def test_other_kinds_of_entry(text):
    assert errors(text) == []
    assert "metadata[" in tools.roundtrip(read(text))
    with pytest.raises(ScriptError, match="missing-metadata"):
        tvmscript.compile(read(text), "numpy")


def test_a_damaged_block_is_not_taken_for_an_omitted_one():
    assert errors(f'metadata = tvm.ir.load_json("{{")\n{ADDS}') == ["bad-metadata"]
