"""`fmt`, `convert` and wrapping."""

import ast
import runpy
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
FORMATTED = '''\
#!/usr/bin/env python
"""A docstring."""
import os   # oddly  spaced
from tvmscript.script import ir as I, relax as R, tir as T

@I.ir_module  # on the decorator
class Net:
    """Of the class."""

    # Above main.
    @R.function
    def main(
        x: R.Tensor(("n", 3), dtype="float32"),  # the input
        # the weight
        w: R.Tensor((3, 3), dtype="float32"),
    ) -> R.Tensor(("n", 3), dtype="float32"):
        """Of main."""
        n = T.int64()
        # Above a nested call.
        gv: R.Tensor((n, 3), dtype="float32") = R.matmul(x, w, out_dtype=None)
        x: R.Tensor((n, 3), dtype="float32") = R.nn.relu(gv)  # rebound

        # first
        x: R.Tensor((n, 3), dtype="float32") = R.add(x, x)  # second
        return x  # done

    @T.prim_func
    def copy(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):  # each
            B[i] = A[i]
  # The end.

def  other( ): return os
'''


def formatted(text, width=100):
    """Formatting is checked here for all tests: it is stable, and changes no meaning."""
    once = tools.format_document(tools.Document(text), width)
    assert tools.format_document(tools.Document(once.text), width).text == once.text
    assert_structural_equal(from_source(text), from_source(once.text))
    return once


def test_comments_names_order_and_other_code_are_kept():
    assert formatted(COMMENTED) == (FORMATTED, [])


@pytest.mark.parametrize("width", [20, 45, 70])
def test_narrow_text_is_python_and_keeps_every_comment(width):
    text = formatted(COMMENTED, width).text
    ast.parse(text)
    comments = [line.partition("#")[2] for line in COMMENTED.splitlines() if "#" in line]
    assert all(text.count(f"#{comment}\n") == 1 for comment in comments)


def test_the_command_writes_checks_and_keeps_line_ends():
    def as_on_windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    path = Path(saved("a.py", as_on_windows(COMMENTED)))
    path.chmod(0o751)
    assert "would be reformatted" in command("fmt", "--check", path, status=1)
    assert path.read_bytes().decode() == as_on_windows(COMMENTED)
    command("fmt", path)
    assert path.read_bytes().decode() == as_on_windows(FORMATTED)
    assert path.stat().st_mode & 0o777 == 0o751
    assert "unchanged" in command("fmt", "--check", path)
    assert command("fmt", "-", stdin=COMMENTED) == FORMATTED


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
        ("from tvm.script import tir as T\n", ["return  x"], "0.23"),
    ],
)
def test_what_printing_would_expand_is_left_alone(before, body, cause):
    text = before + function(*body)
    new, (note,) = formatted(text)
    assert new == text and cause in note.message


def test_only_the_definition_that_computes_stays():
    stays = "N = 6\n" + function("return R.reshape(x, (N,))").replace("main", "stays")
    text = formatted(stays + function("return  x")).text
    assert text.startswith(stays) and text.endswith("    return x\n")


@pytest.mark.parametrize("release", ["0.25", "0.26", "0.27"])
def test_a_dump_keeps_its_release_and_its_metadata(release):
    body = "return R.matmul(x + R.const([1.0, 2.0, 3.0]), R.const([3.0, 2.0, 1.0]))"
    dump = from_source(function(body)).script(show_meta=True, dialect=release)
    text = formatted(dump, 60).text
    assert text != dump and text.partition("@R")[0] == dump.partition("@R")[0]
    assert date_source(text).latest == release


def test_a_written_constant_stays_written():
    text = formatted(function("return x + R.const([1.,2.,", "  3.,], 'float32')")).text
    assert 'R.const([1., 2., 3.], "float32")' in text and "metadata" not in text


def test_a_formatted_file_still_imports():
    source = (EXAMPLES / "classifier.py").read_text()
    module = runpy.run_path(saved("classifier.py", formatted(source).text))["Classifier"]
    assert_structural_equal(module, from_source(source))
    assert "import tirx as T" in Path("classifier.py").read_text()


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


def test_convert_in_place_keeps_what_fmt_keeps():
    path = Path(saved("a.py", "\ufeff" + COMMENTED.replace("\n", "\r\n")))
    command("convert", path, "--to", "0.25", "--in-place")
    text = path.read_bytes().decode()
    assert text.startswith("\ufeff") and "\n" not in text.replace("\r\n", "")
    kept = [line for line in FORMATTED.splitlines() if "#" in line and "matmul" not in line]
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


@pytest.mark.parametrize(("options", "result"), [('name="a/b"', "x"), ("", "R.arange(7,-2,-3)")])
def test_what_tvm_cannot_read_is_formatted_too(options, result):
    text = (
        f"@I.ir_module\nclass M:\n  @R.function({options})\n"
        f"  def f(x:R.Tensor( (2,),'int8' )):\n    return {result}\n"
    )
    Path("odd.py").write_text(text)
    command("fmt", "odd.py")
    new = Path("odd.py").read_text()
    assert 'x: R.Tensor((2,), dtype="int8")' in new
    assert_structural_equal(from_source(new), from_source(text))
