"""The language server, through a client."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import function
from lsp_client import Editor
from lsprotocol import types
from pygls.uris import to_fs_path

import tvmscript
from tvmscript.script import from_source

MODULE = """\
from tvmscript.script import ir as I, relax as R, tir as T

WIDTH = 4

@I.ir_module
class Module:
    @T.prim_func
    def double(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(WIDTH):
            with T.sblock("B"):
                v = T.axis.spatial(4, i)
                half = A[v]
                B[v] = half * 2.0

    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), w: R.Tensor((3, WIDTH), "float32")):
        cls = Module
        with R.dataflow():
            y = R.matmul(x, w)
            y = R.sum(y, axis=0)
            z = R.call_tir(cls.double, y, out_ty=R.Tensor((4,), "float32"))
            R.output(z)
        return z
"""
# Each is typed as a new line of `main`, or of `double` if it has a T.
MISTAKES = [
    "q = R.rellu(x)", "q = R.add(x, ", "q = R.add(x, [1, (2", "q = R.", "q = = 3", ")", 'q = "a',
    "if x:", "for a in ", "with R.", "    q = x", "else:", "def f(", "@R.", "T.evaluate(",
    "for j in T.grid(4):", "for j in T.:\n    T.evaluate(j)", "with T.sblock(:\n    T.evaluate(0)",
]  # fmt: skip


@pytest.fixture(scope="module")
def editor():
    started = Editor()
    yield started
    started.close()


def with_line(line, text=MODULE):
    before = "        for i in range" if "T." in line else "        with R.dataflow"
    return text.replace(before, "".join(f"        {n}\n" for n in line.split("\n")) + before)


def test_diagnostics_follow_the_edits(editor):
    buffer = editor.open(MODULE)
    assert buffer.errors() == []
    (found,) = buffer.replace("R.sum", "R.summ")
    assert buffer.errors() == [("unknown-name", "R.summ")] and "R.sum?" in found.message
    assert buffer.replace("R.summ", "R.sum") == []
    buffer.replace("(3, WIDTH)", "(2, WIDTH)")
    assert buffer.errors() == [("shape-mismatch", "R.matmul(x, w)")]
    buffer.client.text_document_did_close(types.DidCloseTextDocumentParams(buffer.id))
    assert buffer.receive() == []


def test_other_python_is_left_alone(editor):
    buffer = editor.open("import numpy as R\n\ndef f(x:\n    y = R.\n    return y\n")
    assert buffer.errors() == [] and buffer.completion("R.|") == {}
    assert buffer.hover("return |y") is None and buffer.definition("return |y") is None


def test_hover(editor):
    buffer = editor.open(MODULE)
    assert 'y: R.Tensor((n, 4), dtype="float32")' in buffer.hover("R.sum(|y")
    assert 'y: R.Tensor((4,), dtype="float32")' in buffer.hover("|y = R.sum")
    assert "A: T.Buffer((4,)" in buffer.hover("= A|[v]") and "T.int32" in buffer.hover("A[|v]")
    assert "T.int32" in buffer.hover("for |i") and "n: T.int64" in buffer.hover('"|n"')
    assert "WIDTH = 4" in buffer.hover("range(WI|DTH")
    assert "R.sum(x, axis=None, keepdims=False)" in buffer.hover("R.s|um")
    assert "def double(A: T.Buffer" in buffer.hover("cls.dou|ble")
    assert buffer.hover("a|xis=0") is None and buffer.hover('sblock("|B') is None


def test_a_name_has_the_type_that_its_branches_agree_on(editor):
    branches = ["if c:", "    y = R.exp(x)", "else:", "    y = R.permute_dims(x)", "return y"]
    params = 'x: R.Tensor((2, 3), "float32"), c: R.Tensor((), "bool")'
    buffer = editor.open(function(*branches, params=params))
    assert "(3, 2)" in buffer.hover("|y = R.perm") and "ndim=2" in buffer.hover("return |y")


def test_inlay_hints(editor):
    shown = editor.open(MODULE).with_hints()
    wanted = (
        MODULE.replace("y = R.matmul", "y: float32[n, 4] = R.matmul")
        .replace("y = R.sum", "y: float32[4] = R.sum")
        .replace("z =", "z: float32[4] =")
        .replace("half =", "half: float32 =")
        .replace('WIDTH), "float32")):', 'WIDTH), "float32")) -> float32[4]:')
    )
    assert shown == wanted


def test_made_up_values_are_never_shown(editor):
    kernel = function("y = R.exp(x)", "return y", params='x: R.Tensor((size, 3), "float32")')
    buffer = editor.open("def make(size):\n" + "".join(f"    {n}\n" for n in kernel.splitlines()))
    assert [each.severity for each in buffer.diagnostics] == [types.DiagnosticSeverity.Information]
    assert buffer.with_hints() == buffer.text
    assert buffer.definition("(si|ze, 3").range.start == buffer.at("make(|size")


def test_completion(editor):
    buffer = editor.open(MODULE)
    assert {"nn", "matmul", "Tensor"} <= buffer.completion("R.|sum").keys()
    assert {"spatial", "remap"} <= buffer.completion("T.axis.|").keys()
    assert buffer.completion("cls.|").keys() == {"double", "main"}
    names = buffer.completion("R.sum(y, |axis")
    assert {"x", "y", "WIDTH", "R", "keepdims="} <= names.keys()
    assert not {"z", "A", "half", "x="} & names.keys() and names["y"].detail == "float32[n, 4]"
    assert "float16" in buffer.completion('(4,), "|float32') and not buffer.completion('("|B")')
    buffer.replace("R.sum(y, axis=0)", "R.nn.")
    assert "sum to one" in buffer.completion("R.nn.|")["softmax"].documentation.value
    buffer.replace("R.nn.", "y.")
    assert {"shape", "astype"} <= buffer.completion("= y.|").keys()


def test_signatures(editor):
    buffer = editor.open(
        MODULE.replace("R.sum(y, axis=0)", "R.sum(\n                R.exp(y), [0, 1], ")
    )
    label = "R.sum(x, axis=None, keepdims=False)"
    assert buffer.signature("R.sum(|") == (label, "x")
    assert buffer.signature("R.exp(|y") == ("R.exp(x)", "x")
    assert buffer.signature("[0, |1") == (label, "axis=None")
    assert buffer.signature("1], |") == (label, "keepdims=False")
    assert buffer.signature("out_ty=|")[1].startswith("out_ty")
    assert buffer.signature("return |z") is None


@pytest.mark.parametrize(
    ("use", "binding"),
    [
        ("R.sum(|y", "|y = R.matmul"),
        ("double, |y", "|y = R.sum"),
        ("(x, |w)", "|w: R"),
        ("cls.|double", "def |double"),
        ("cls = |Module", "class |Module"),
        ("range(|WIDTH", "|WIDTH = 4"),
        ("(4, |i)", "for |i"),
        ("return |z", "|z = R"),
        ("(n|, k)", '"|n"'),
        ("(n, k|)", "for |k"),
    ],
)
def test_definitions(editor, use, binding):
    buffer = editor.open(with_line("shapes = [(n, k) for k in (1, 2)]"))
    assert buffer.definition(use).range.start == buffer.at(binding)


def test_an_operator_leads_to_its_declaration(editor):
    found = editor.open(MODULE).definition("R.mat|mul")
    lines = Path(to_fs_path(found.uri)).read_text("utf-8").splitlines()
    assert '"matmul"' in "".join(lines[found.range.start.line :][:2])


@pytest.mark.parametrize("line", MISTAKES)
def test_everything_goes_on_working_around_a_mistake(editor, line):
    text = with_line(line)
    buffer = editor.open(text + "\n" + function("return R.rellu(x)").replace("main", "other"))
    *own, last = (each.range.start.line for each in buffer.diagnostics)
    row = text[: text.index(f"        {line.splitlines()[0]}\n")].count("\n")
    assert own and set(own) <= {row, row + 1} and last == buffer.at("return R.rellu|").line
    assert "(4,)" in buffer.hover("return |z") and "T.int32" in buffer.hover("A[|v]")
    assert "double" in buffer.completion("cls.|double")
    assert buffer.definition("R.sum(|y").range.start == buffer.at("|y = R.matmul")


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("R.sum", "R.summ"),
        ("axis=0", "axsi=0"),
        ("T.axis.spatial", "T.axis.spacial"),
        ("cls.double", "cls.doubel"),
        ("= half *", "= hlaf *"),
        ('3), "float32"', '3), "flaot32"'),
        ('3), "float32"', "3), float32"),
        ('("n", 3)', "(n, 3)"),
        ("R.dataflow()", "R.dataflow"),
        ("R.sum(y, axis=0)", "y.sum(axis=0)"),
        ("R.nn.relu(w)", "R.relu(w)"),
        ("R.permute_dims(x)", "x.T"),
        ("        cls = Module\n", ""),
        ("def main(", "def main(self, "),
        ("            R.output(z)\n", ""),
        ("R.output(z)", "R.output()"),
        ("_ = R.nn.relu", "R.nn.relu"),
        ("@R.function(pure=False)", "@R.function"),
        ("@R.function(pure=False)", "@R.function(pure=True)"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_quick_fix_restores_the_text(editor, right, wrong, line_end):
    lines = "_ = R.nn.relu(w)\nt = R.permute_dims(x)\nR.print(x)"
    text = with_line(lines).replace("@R.function", "@R.function(pure=False)")
    assert right in text
    buffer = editor.open(text.replace(right, wrong).replace("\n", line_end))
    (fix,) = buffer.fixes()
    assert buffer.apply(fix) == [] and buffer.text == text.replace("\n", line_end)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8"])
def test_places_in_text_as_people_save_it(encoding):
    body = ["größe = R.exp(x)  # \u2028\x0c\x85😀", '_ = "😀é"; 𝑦 = R.rellu(größe)', "return 𝑦"]  # noqa: RUF001
    text = "\ufeff@R.function\r\ndef main(x: R.Tensor((2,), 'int8')):\r\n"
    editor = Editor(encoding)
    try:
        buffer = editor.open(text.replace("int8", "float32") + "".join(f"\t{n}\r\n" for n in body))
        assert buffer.errors() == [("unknown-name", "R.rellu")]
        assert buffer.replace("rellu", "tanh") == []
        assert "(2,)" in buffer.hover("tanh(gr|öße")
        assert buffer.shown(buffer.definition("tanh(gr|öße").range) == "größe"
        assert buffer.definition(f"{body[-1]}|").range.start == buffer.at('"; |')
        assert ": float32[2] = R.tanh" in buffer.with_hints()
        buffer.replace("@R.function", "@R.functoin")
        assert buffer.errors() == [("unknown-name", "R.functoin")]
    finally:
        editor.close()


@pytest.mark.parametrize("weights", [False, True])
def test_a_dump_with_its_constants(editor, tmp_path, weights):
    values = {"values": tvmscript.relax.const(np.ones((600, 3), "float32"))}
    module = from_source(function("y = R.matmul(values, R.permute_dims(x))", "return y"), values)
    tvmscript.save(module, path := tmp_path / "dump.py", weights=weights)
    buffer = editor.open(path.read_text(), path.as_uri())
    assert buffer.errors() == [] and "(600, 2)" in buffer.hover("return |y")
    buffer.replace("R.permute_dims(x, axes=None)", "R.exp(x)")
    assert [code for code, _ in buffer.errors()] == ["annotation-mismatch"]
    buffer.replace("R.exp(x)", "R.permute_dims(x)")
    buffer.replace('"nodes"', '"nodes')
    assert "bad-metadata" in [each.code for each in buffer.settle()]


def test_a_long_file_is_answered_from_an_excerpt_and_then_whole(editor):
    chain = [f"v{n + 1} = R.exp(v{n})" for n in range(400)]
    buffer = editor.open(function("v0 = R.abs(x)", *chain, "y = v400 + x", "return y"))
    buffer.replace("R.exp(v200)", "R.expp(v200)")
    assert buffer.errors() == [("unknown-name", "R.expp")] and "nn" in buffer.completion("R.|expp")
    assert buffer.replace("R.expp", "R.exp") == [] == buffer.settle()
    # The excerpt ends long before the line where this goes wrong.
    assert buffer.replace("R.abs(x)", "R.permute_dims(x)") == []
    assert [each.code for each in buffer.receive()] == ["shape-mismatch"]


def test_without_the_extra_it_says_what_to_install():
    code = "import sys; sys.modules['pygls'] = None; from tvmscript.cli import main; main(['lsp'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2 and "pip install pygls" in done.stderr
