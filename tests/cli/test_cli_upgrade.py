"""`upgrade` on files: what it keeps, what it refuses, and how it ends."""

import json
from pathlib import Path

import pytest
from commands import command, function, saved

from tvmscript.ir import assert_structural_equal
from tvmscript.script import from_source
from tvmscript.tools import upgrading

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
OLD = """\
from tvm.script import tir as T   # Größe: T.block
from tvm import te, dlight
@T.prim_func
def fill(A: T.Buffer( (4,),'int32' )):
\t'''T.block stays here.'''
\tfor i in range(4):
\t\twith T.block( 'b' ):
\t\t\tvalue=i+1
\t\t\tA[i] = value"""
NEW = """\
from tvm.script import tirx as T   # Größe: T.block
from tvm import te
from tvm.s_tir import dlight
@T.prim_func(s_tir=True)
def fill(A: T.Buffer( (4,),'int32' )):
\t'''T.block stays here.'''
\tfor i in range(4):
\t\twith T.sblock( 'b' ):
\t\t\tvalue: T.let=i+1
\t\t\tA[i] = value"""


def upgrade(*args, **options):
    return command("upgrade", "--to", "0.27", *args, **options)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le")]
)
def test_every_other_byte_stays(ending, mark, encoding):
    def as_saved(text):
        return (mark + text.replace("\n", ending)).encode(encoding)

    Path("a.py").write_bytes(as_saved(OLD))
    assert "a.py: upgraded (1 definition proved)" in upgrade("a.py")
    assert Path("a.py").read_bytes() == as_saved(NEW)
    assert "unchanged" in upgrade("a.py", "--check")


def test_mixed_line_ends_stay():
    def mixed(text):
        return text.replace(":\n", ":\r\n")

    upgrade(saved("a.py", mixed(OLD)))
    assert Path("a.py").read_bytes().decode() == mixed(NEW)


def test_check_diff_and_standard_input_write_nothing():
    assert "would be upgraded" in upgrade(saved("a.py", OLD), "--check", status=1)
    shown = upgrade("a.py", "--diff", status=1)
    assert "-@T.prim_func\n" in shown and "+@T.prim_func(s_tir=True)\n" in shown
    assert Path("a.py").read_bytes().decode() == OLD
    assert upgrade("-", stdin=OLD) == NEW


def test_a_folder_has_files_that_only_import_tvm():
    Path("src").mkdir()
    saved("src/build.py", "from tvm import tir\n")
    saved("src/other.py", "T.block = 1\n")
    assert upgrade(".") == "src/build.py: upgraded\n"
    assert Path("src/build.py").read_text() == "from tvm import tirx as tir\n"


def test_the_rest_is_ported_around_what_is_listed():
    shown = upgrade(saved("a.py", f"{OLD}\nfrom tvm import relay\n"), status=1)
    assert "a.py:10:17: error[not-ported]" in shown and "1 place to port by hand" in shown
    assert Path("a.py").read_bytes().decode().startswith(NEW)


def test_a_definition_that_would_change_stops_its_file_only(monkeypatch):
    steps = [step for step in upgrading._STEPS if step is not upgrading.port_tir_statements]
    monkeypatch.setattr(upgrading, "_STEPS", steps)
    shown = upgrade(saved("a.py", OLD), saved("b.py", "import tvm.tir"), status=2)
    assert "a.py:3:1: error[not-proved]: upgraded, fill differs" in shown
    assert Path("a.py").read_bytes().decode() == OLD and "tirx" in Path("b.py").read_text()


def test_a_syntax_error_in_a_definition_stops_its_file():
    text = OLD.replace("i+1", "i+")
    assert "a.py:8:" in upgrade(saved("a.py", text), status=2)
    assert Path("a.py").read_bytes().decode() == text


def test_a_doubt_about_the_release_must_be_settled():
    text = function("return R.prim_value(0.5)")
    assert "--from 0.25" in upgrade(saved("a.py", text), status=2)
    assert "unchanged" in upgrade("a.py", "--from", "0.26")
    upgrade("a.py", "--from", "0.25")
    assert "T.float32(0.5)" in Path("a.py").read_text()


def test_it_does_not_go_back():
    text = function('return R.call_dps_packed("f", x, out_ty=R.Tensor((2,), "int8"))')
    assert "convert" in command("upgrade", saved("a.py", text), "--to", "0.25", status=2)
    command("upgrade", "a.py", "--from", "0.27", "--to", "0.26", status=2)
    command("upgrade", "a.py", "--to", "0.24", status=2)


@pytest.mark.parametrize("show_meta", [True, False])
def test_a_dump_gets_the_constants_of_its_new_release(show_meta):
    module = from_source(function("return x + R.const([1.0, 2.0, 3.0])"))
    saved("a.py", module.script(show_meta=show_meta, dialect="0.25"))
    assert "1 definition proved" in upgrade("a.py")
    text = Path("a.py").read_text()
    assert text.startswith("# TVMScript for TVM 0.27") and "unchanged" in upgrade("a.py")
    if show_meta:
        assert "relax.expr.Constant" not in text and '"0.27.0"' in text
        assert_structural_equal(from_source(text), module)


def test_a_notebook_changes_only_in_its_code():
    def notebook(code):
        first, rest = code.split("@T", 1)
        cells = [
            {"cell_type": "markdown", "source": ["T.block"]},
            {"cell_type": "code", "source": ["!pip install tvm\n", *first.splitlines(True)]},
            {"cell_type": "code", "source": f"@T{rest}", "outputs": [{"text": "T.block("}]},
        ]
        return json.dumps({"cells": cells}, indent=2)

    upgrade(saved("a.ipynb", notebook(OLD)))
    assert Path("a.ipynb").read_text() == notebook(NEW)


def test_a_name_that_is_split_stops_its_file():
    assert "without brackets" in upgrade(
        saved("a.py", OLD.replace("T.block(", "(T).block(")), status=2
    )


def test_an_edit_that_breaks_other_python_is_not_written(monkeypatch):
    monkeypatch.setattr(upgrading, "_STEPS", [lambda port: port.patch.replace(0, 1, "=")])
    assert "syntax error" in upgrade(saved("a.py", "a = 1"), status=2)
    assert Path("a.py").read_text() == "a = 1"
