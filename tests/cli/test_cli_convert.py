"""`convert` and wrapping."""

import ast
from pathlib import Path

import pytest
from commands import EXAMPLES, X, command, function, saved

import tvmscript
from tvmscript import tools
from tvmscript.ir import assert_structural_equal
from tvmscript.parser.files import date_source
from tvmscript.printer.wrapping import wrapped
from tvmscript.script import from_source

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
COMMENTED = '''\
#!/usr/bin/env python
"""A docstring."""
import os   # oddly  spaced
from tvmscript.script import ir as I, relax as R, tir as T

@I.ir_module  # on the decorator
class Net:
  """Of the class."""
  # Above main.
  @R.function
  def main(x: R.Tensor(("n",3),"float32"),  # the input
           # the weight
           w: R.Tensor((3,3),'float32')):
    """Of main."""
    # Above a nested call.
    x = R.nn.relu(x@w)  # rebound

    x = R.add(x,  # first
              x)  # second
    return x  # done

  @T.prim_func
  def copy(A: T.Buffer((4,),"float32"), B: T.Buffer((4,),"float32")):
    for i in range(4):  # each
      B[i] = A[i]
  # The end.

def  other( ): return os
'''


def converted_in_place(text):
    command("convert", saved("a.py", text), "--to", "0.27", "--in-place")
    return Path("a.py").read_text()


@pytest.mark.parametrize(
    ("before", "body", "cause"),
    [
        ("N = 6\n", ["return R.reshape(x, (N,))"], "N, which is defined outside"),
        ("@R.macro\ndef twice(a):\n    return a + a\n", ["return twice(x)"], "twice"),
        ("", ['dtype = "int32"', "return R.astype(x, dtype)"], "the constant dtype"),
        ("", ["return R.reshape(x, (2 * 3,))"], "arithmetic"),
        ("", ["for _ in range(2):", "    x = x + x", "return x"], "a loop"),
        ("", ["if False:", "    x = x + x", "return x"], "a branch"),
        ("", ["return R.concat([x for _ in range(2)])"], "a comprehension"),
    ],
)
def test_in_place_refuses_what_printing_would_expand(before, body, cause):
    text = before + function(*body)
    assert cause in command("convert", saved("a.py", text), "--to", "0.27", "--in-place", status=2)
    assert Path("a.py").read_text() == text


def test_a_written_constant_stays_written():
    text = converted_in_place(function("return x + R.const([1.,2.,", "  3.,], 'float32')"))
    assert 'R.const([1., 2., 3.], "float32")' in text and "metadata" not in text


@pytest.mark.parametrize(
    ("line", "lines"),
    [
        ("y = f(alpha, beta, gamma)", ["y = f(", "    alpha, beta, gamma", ")"]),
        (
            'y = f("a, (b", beta, epsilon)',
            ["y = f(", '    "a, (b",', "    beta,", "    epsilon,", ")"],
        ),
        ("y = (a_very_long_name_indeed,)", ["y = (", "    a_very_long_name_indeed,", ")"]),
        ("A[i] = alpha * beta + gamma[j]", ["A[i] = (", "    alpha * beta", "    + gamma[j]", ")"]),
        ("f(lambda i, j: (j, i), x)", ["f(", "    lambda i, j: (j, i),", "    x,", ")"]),
    ],
)
def test_wrapping(line, lines):
    assert wrapped(line, 24) == lines
    assert ast.dump(ast.parse("\n".join(lines))) == ast.dump(ast.parse(line))


def test_script_takes_a_line_width():
    module = tools.lower(tvmscript.load(EXAMPLES / "classifier.py"), "legalized")
    text = module.script(show_meta=True, line_width=88)
    assert max(map(len, text.splitlines())) <= 88 < max(map(len, module.script().splitlines()))
    assert_structural_equal(from_source(text), module)


def test_convert_in_place_keeps_comments_names_and_other_code():
    path = Path(saved("a.py", "\ufeff" + COMMENTED.replace("\n", "\r\n")))
    command("convert", path, "--to", "0.25", "--in-place")
    text = path.read_bytes().decode()
    assert text.startswith("\ufeff") and "\n" not in text.replace("\r\n", "")
    kept = ["#" + line.partition("#")[2] for line in COMMENTED.splitlines() if "#" in line]
    kept += ["x, x)  # second", 'dtype="float32"),  # the input']
    assert all(line in text for line in [*kept, '"""Of main."""', "def  other( )", "class Net"])
    assert 'out_dtype="void"' in text and date_source(text).latest == "0.25"
    assert command("diff", path, saved("b.py", COMMENTED)) == ""


def test_convert_in_place_does_not_expand_constants():
    text = "N = 6\n" + function("return R.reshape(x, (N,))")
    assert "N" in command("convert", saved("a.py", text), "--to", "0.25", "--in-place", status=2)
    assert Path("a.py").read_text() == text
    assert "R.shape([6])" in command("convert", "a.py", "--to", "0.25")


def test_convert_takes_standard_input_and_folders():
    assert "for TVM 0.26" in command("convert", "-", "--to", "0.26", stdin=function("return x"))
    files = [saved(name, function("return x")) for name in ("a.py", "b.py")]
    command("convert", *files, "--to", "0.26", status=2)
    Path("out").mkdir()
    command("convert", *files, "--to", "0.26", "-o", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == files


def test_every_command_reads_a_weights_file():
    params = X.replace("2, 3", "100,")
    saved("inline.py", function("return x + R.const([1.5] * 100)", params=params))
    command("convert", "inline.py", "--to", "0.27", "--weights", "-o", "small.py")
    assert Path("small.safetensors").exists()
    assert command("diff", "inline.py", "small.py") == ""
    for name in ("check", "fmt", "roundtrip", "info", "graph"):
        command(name, "small.py")
    assert "float32[100]" in command("run", "small.py", "-r", "-t", "numpy")
    Path("small.safetensors").unlink()
    assert "bad-weights" in command("check", "small.py", status=1)
