"""`check` on folders and notebooks, and its annotations."""

import json
from pathlib import Path

import pytest
from commands import command, function

from tvmscript import tools
from tvmscript.cli import check_command
from tvmscript.cli.sources import source_files

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
GOOD, BAD = function("return R.exp(x)"), function("return R.epx(x)")


def tree(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_a_folder_has_the_files_with_tvmscript_that_git_does_not_ignore():
    ignored = ["build/a.py", "src/gen_a.py", "src/deep/b.py", "src/local.py", "env/a.py", ".x/a.py"]
    kept = ["src/a.py", "src/gen_kept.py", "src/wide.py", "z/b.py"]
    tree(dict.fromkeys(ignored + kept, GOOD) | {"src/wide.py": GOOD.encode("utf-16")})
    tree({".gitignore": "/build/\ngen_*\r\n!\n", "src/.gitignore": "!gen_kept.py\nb.py\n"})
    tree({".git/info/exclude": "local.py", "env/pyvenv.cfg": "", "src/plain.py": b"\xe9 = 1"})
    Path("src/loop").symlink_to("..")
    assert source_files(["."]) == kept
    assert source_files(["src", "build/a.py"]) == [*kept[:3], "build/a.py"]


def test_a_folder_ends_with_totals():
    tree({"a.py": GOOD + GOOD, "b.py": BAD, "c.py": "print('@R.function')"})
    output = command("check", ".", status=1)
    assert "b.py:3:12: error" in output and "a.py" not in output
    assert output.endswith("3 definitions in 2 files: 1 error\n")


def test_several_processes_report_what_one_does(monkeypatch):
    tree({f"{n}.py": BAD if n % 3 else GOOD for n in range(6)} | {"x.py": b"\xe9" + GOOD.encode()})
    alone = command("check", ".", status=2)
    monkeypatch.setattr(check_command, "_FILES_FOR_A_PROCESS", 1)
    monkeypatch.setattr(check_command, "usable_cores", lambda: 2)
    monkeypatch.setattr(check_command, "progress", None)  # Only one process alone shows it.
    assert command("check", ".", status=2) == alone


def test_a_python_file_without_tvmscript_is_fine():
    tree({"setup.py": "import os\nraise SystemExit", "notes.txt": "hello"})
    assert command("check", "setup.py") == "setup.py: no TVMScript\n"
    assert "defines nothing" in command("check", "notes.txt", status=1)


def test_annotations_for_github():
    tree({"a,b.py": BAD})
    assert command("check", "--github", ".", status=1).splitlines()[0] == (
        "::error title=tvmscript (unknown-name),file=a%2Cb.py,line=3,endLine=3,col=12,endColumn=17"
        "::a,b.py:3:12: there is no R.epx%0Ahint: did you mean R.exp?"
    )


def notebook(*cells):
    cells = [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]
    return json.dumps({"cells": cells, "metadata": {"n": 1.50}}, indent=1).replace("1.5", "1.50")


CELLS = [
    ("markdown", BAD),
    ("code", "%matplotlib inline\n!pip install (\nN = 3"),
    ("code", "%%bash\necho ("),
    ("code", "%%time\n" + GOOD.replace("3)", "N)")),
]


def test_a_notebook_is_checked_by_cell():
    tree({"a.ipynb": notebook(*CELLS), "b.ipynb": notebook(*CELLS, ("code", BAD)), "c.ipynb": "{"})
    assert "no errors" in command("check", "a.ipynb") and "float32[2, 3]" in command(
        "info", "a.ipynb"
    )
    assert "b.ipynb:cell 5:3:12: error" in command("check", "b.ipynb", status=1)
    record = json.loads(command("check", "--json", "b.ipynb", status=1))
    assert (record["cell"], record["line"]) == (5, 3)
    assert "not a Jupyter notebook" in command("check", "c.ipynb", status=2)


def test_an_edit_of_a_notebook_leaves_every_other_byte():
    text = notebook(*CELLS)
    document = tools.Document.of_bytes(text.encode(), "a.ipynb")
    assert document.contents(document.text) == text
    assert document.contents(document.text.replace("R.exp", "R.abs")) == text.replace(
        "R.exp", "R.abs"
    )


def test_a_submodule_is_passed_over_unless_it_is_named():
    tree({"one/.git/HEAD": "", "one/a.py": GOOD, "one/tvm/.git": "gitdir", "one/tvm/b.py": GOOD})
    assert source_files(["one"]) == source_files(["."]) == ["one/a.py"]
    assert source_files(["one/tvm"]) == ["one/tvm/b.py"]


@pytest.mark.parametrize(
    "cell", ["!pip install \\\n  a \\\n  (b", "print((1", "  a = 1", "s = '''a"]
)
def test_a_cell_that_is_not_python_spoils_no_other(cell):
    text = notebook(("code", cell), ("code", BAD))
    document = tools.Document.of_bytes(text.encode(), "a.ipynb")
    assert [each.code for each in tools.check(document)] == ["unknown-name"]
    assert document.contents(document.text.replace("epx", "exp")) == text.replace("epx", "exp")
