"""TVM's options of `script`, and the text of nodes that stand alone."""

import re

import pytest
from tvm_ffi.access_path import AccessPath

from tvmscript import IRModule, ScriptError, ir, tirx
from tvmscript.script import from_source

TEXT = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((8, 8), "float32"), n: T.int32):
        for i, j in T.grid(8, 8):
            with T.sblock("T.b"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = A[vi, vj] + T.float32(1.0)
        T.evaluate(n + n)

    @R.function
    def main():
        return Module.f
"""
MODULE = from_source(TEXT)
F = MODULE["f"]
LOOP, LAST = F.body.block.body.seq
n, A = tirx.Var("n", "int32"), tirx.decl_buffer(4, name="A")


def underlined(text):
    pairs = re.findall(r"(.*)\n( *\^[ ^]*)", text)
    return [
        line[m.start() : m.end()] for line, carets in pairs for m in re.finditer(r"\^+", carets)
    ]


@pytest.mark.parametrize(
    "node, text",
    [
        (A[n], "A = T.Buffer((4,))\nn = T.int32()\nA[n]"),
        (tirx.Var("p", ir.PointerType(ir.PrimType("int8"))), 'p = T.handle("int8", "global")\np'),
        (tirx.AttrStmt(0, "k", 1, tirx.Evaluate(0)), 'with T.attr({"k": 1}):\n    T.evaluate(0)'),
        (ir.TupleType([ir.PrimType("int8")] * 2), "T.Tuple(T.int8, T.int8)"),
        (ir.GlobalVar("f"), 'I.GlobalVar("f")'),
        (ir.StringImm("s"), '"s"'),
    ],
)
def test_alone(node, text):
    assert node.script(verbose_expr=True) == text


def test_without_sugar():
    text = MODULE.script(syntax_sugar=False)
    assert not re.search(r"grid|remap|# with", text)
    ir.assert_structural_equal(from_source(text), MODULE)


def test_other_names():
    text = MODULE.script(ir_prefix="i", module_alias="m", extra_config={"tirx.prefix": "A"})
    assert "@i.ir_module" in text and "return m.f" in text and "import tirx as A" in text
    assert 'with A.sblock("T.b")' in text and "A_1[vi, vj] = " in text
    assert "cls" not in MODULE.script(module_alias="")
    assert re.search(r"A_0x\w+\[vi_0x\w+, ", F.script(show_object_address=True))


def test_a_path_tells_equal_parts_apart():
    shape = AccessPath.root().attr("params").array_item(0).attr("ty").attr("shape")
    lines = F.script(path_to_underline=[shape.array_item(1)], num_context_lines=0).split("\n")
    assert lines[:3] == [
        "Access path: <root>.params[0].ty.shape[1]",
        "",
        "(... 4 lines skipped ...)",
    ]
    assert lines[4] == " " * lines[3].index("8)") + "^"


def test_objects():
    assert underlined(F.script(obj_to_underline=[F.params[1]])) == ["n", "n"]
    assert underlined(F.script(obj_to_underline=[LAST])) == ["T.evaluate(n + n)"]
    text = F.script(obj_to_annotate={LOOP: "loop", LAST: "last"}, print_line_numbers=True)
    assert " 7     # loop\n 8     for i, j" in text and text.endswith("(n + n)  # last")


def test_a_difference_reads_as_in_tvm():
    other = from_source(TEXT.replace("+ T.float32(1.0)", "+ T.float32(2.0)"))
    path = AccessPath.root().attr("functions").map_item(MODULE.get_global_var("f"))
    path = path.attr("body").attr("block").attr("body").attr("seq").array_item(0)
    for field in ["body", "body", "block", "body", "value", "b", "value"]:
        path = path.attr(field)
    left, right = (m.script(path_to_underline=[path], syntax_sugar=False) for m in (MODULE, other))
    with pytest.raises(ValueError) as caught:
        ir.assert_structural_equal(MODULE, other)
    heading = f"StructuralEqual check failed, caused by lhs at {path}"
    assert str(caught.value) == f"{heading}:\n{left}\nand rhs at {path}:\n{right}"
    assert underlined(right) == ["T.float32(2.0)"]


def test_a_difference_in_a_long_text_is_short():
    lengths = (500, 501)
    bodies = (tirx.SeqStmt([tirx.Evaluate(k + 1) for k in range(count)]) for count in lengths)
    with pytest.raises(ValueError, match=r"seq\[<missing:500>\]") as caught:
        ir.assert_structural_equal(*(IRModule({"f": tirx.PrimFunc([], body)}) for body in bodies))
    assert str(caught.value).count("\n") < 30 and "T.evaluate(501)" in underlined(str(caught.value))


@pytest.mark.parametrize(
    "body, code",
    [
        ("with T.evaluate(0): pass", "unsupported"),
        ("with T.sblock() as b: pass", "bad-target"),
        ("T.evaluate(A)", "not-an-expression"),
    ],
)
def test_an_error_ends_with_its_place(body, code):
    with pytest.raises(ScriptError, match=rf"(?s)error\[{code}\].* --> <string>:3:\d+$"):
        from_source(f"@T.prim_func\ndef f(A: T.Buffer(4)):\n    {body}")
