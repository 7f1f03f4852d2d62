"""`fmt` changes the layout only, as the project wants it."""

import ast
import json
from pathlib import Path

import pytest
from commands import command, function, saved

from tvmscript import tools
from tvmscript.script import from_source
from tvmscript.tools import formatting

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
WRITTEN = """\
import os   # oddly  spaced
@T.prim_func
def scale(src:T.handle):
  n = T.int64()
  A = T.match_buffer( src,(n,),'float32' )
  for i in range(n): A[ i ] *= 1e-5
def make(n):
  @R.function
  def gate(x:R.Tensor((n,n),'float32')):
    return R.nn.silu(x@x)*x
  return gate
"""
LAID_OUT = """\
import os  # oddly  spaced


@T.prim_func
def scale(src: T.handle):
    n = T.int64()
    A = T.match_buffer(src, (n,), "float32")
    for i in range(n):
        A[i] *= 1e-5


def make(n):
    @R.function
    def gate(x: R.Tensor((n, n), "float32")):
        return R.nn.silu(x @ x) * x

    return gate
"""


def test_only_the_layout_changes():
    text, (note,) = tools.format_document(tools.Document(WRITTEN))
    assert text == LAID_OUT and ast.dump(ast.parse(text)) == ast.dump(ast.parse(WRITTEN))
    assert "make.gate cannot be read" in note.message


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_the_command_checks_shows_and_writes(ending):
    def as_saved(text):
        return "\ufeff" + text.replace("\n", ending)

    path = Path(saved("a.py", as_saved(WRITTEN)))
    assert "would be reformatted" in command("fmt", "--check", path, status=1)
    assert "A[i] *= 1e-5" in command("fmt", "--diff", path, status=1)
    assert path.read_bytes().decode() == as_saved(WRITTEN)
    command("fmt", path)
    assert path.read_bytes().decode() == as_saved(LAID_OUT)
    assert "unchanged" in command("fmt", "--check", path)
    assert command("fmt", "-", stdin=WRITTEN) == LAID_OUT


BLACK = "[tool.black]\nline-length = 40\nskip-string-normalization = true\n"
RUFF = 'line-length = 40\nformat.quote-style = "single"\n'


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ruff.toml", RUFF),
        ("pyproject.toml", f"[tool.ruff]\n{RUFF}"),
        ("pyproject.toml", BLACK),
        ("pyproject.toml", f"{BLACK}[tool.ruff]\nline-length = 120\n"),
        ("pyproject.toml", f"[tool.black]\nline-length = 120\n[tool.ruff]\n{RUFF}"),
    ],
)
def test_the_projects_settings_are_followed(name, settings):
    Path("project/deep").mkdir(parents=True)
    saved(f"project/{name}", settings)
    path = Path(saved("project/deep/a.py", WRITTEN))
    command("fmt", path)
    assert "'float32'" in path.read_text() and max(map(len, path.read_text().split("\n"))) <= 40
    command("fmt", path, "--line-width", "60")
    assert "T.match_buffer(src, (n,), 'float32')" in path.read_text()


@pytest.mark.parametrize(
    "settings",
    ['[tool.ruff]\nextend-exclude = ["vendor"]', "[tool.black]\nextend-exclude = '^/vendor/'"],
)
def test_an_excluded_file_is_formatted_only_if_it_is_named(settings):
    Path("vendor").mkdir()
    saved("pyproject.toml", settings)
    own, foreign = Path(saved("a.py", WRITTEN)), Path(saved("vendor/b.py", WRITTEN))
    command("fmt", ".")
    assert (own.read_text(), foreign.read_text()) == (LAID_OUT, WRITTEN)
    command("fmt", foreign)
    assert foreign.read_text() == LAID_OUT


def test_bad_settings_are_an_error():
    for settings in ("[tool.ruff]\nline-length = 'wide'", "[tool"):
        saved("pyproject.toml", settings)
        assert "pyproject.toml" in command("fmt", saved("a.py", WRITTEN), status=2)
    assert Path("a.py").read_text() == WRITTEN


def dump():
    module = from_source(function(f"return x + R.const({[[0.5, 1.5, 2.5]] * 2})"))
    return module.script(show_meta=True).replace('load_json("""', 'load_json( """')


def test_the_metadata_stays_and_ruff_never_sees_it(monkeypatch):
    seen, ruff_format = [], formatting.ruff_format
    monkeypatch.setattr(formatting, "ruff_format", lambda *a: seen.append(a[0]) or ruff_format(*a))
    text = tools.format_document(tools.Document(dump()), 50).text
    assert text != dump() and text.startswith(dump().partition('""")')[0])
    assert "nodes" not in seen[0]


def test_a_syntax_error_has_its_place():
    text = dump() + "\ndef broken(:\n"
    line = text.count("\n")
    assert f"a.py:{line}:12: error[syntax]" in command("fmt", saved("a.py", text), status=2)
    assert Path("a.py").read_text() == text


def test_a_layout_that_changes_the_ir_is_not_written(monkeypatch):
    monkeypatch.setattr(formatting, "ruff_format", lambda code, *_: code.replace("1e-5", "1e-4"))
    assert "would change the IR of scale" in command("fmt", saved("a.py", WRITTEN), status=2)
    assert Path("a.py").read_text() == WRITTEN


def test_a_notebook_keeps_its_magics_and_all_but_its_code():
    def notebook(code):
        cell = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": 3}
        cells = [{**cell, "source": f"%time 1\n{code}".rstrip().splitlines(True)}]
        return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 2})

    command("fmt", saved("a.ipynb", notebook(WRITTEN)))
    assert Path("a.ipynb").read_text() == notebook(LAID_OUT)


@pytest.mark.parametrize("arguments", [["fmt"], ["upgrade", "--from", "0.19", "--to", "0.27"]])
def test_a_read_only_file_is_left_and_the_others_are_written(arguments):
    text = "from tvm.script import tir as T\n@T.prim_func\ndef f( ):\n    T.evaluate(0)\n"
    locked, free = Path(saved("a.py", text)), Path(saved("b.py", text))
    locked.chmod(0o444)
    assert "would be" in command(*arguments, "--check", locked, status=1)
    assert "a.py: error: the file is read-only" in command(*arguments, ".", status=2)
    assert locked.read_text() == text != free.read_text()
