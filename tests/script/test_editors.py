"""What editors and `help` see of the namespaces, and that the generated files are current."""

import ast
import inspect
import json
import os
import pydoc
import re
import runpy
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from tvmscript import relax
from tvmscript.script import relax as R
from tvmscript.script import tir as T

ROOT = Path(__file__).parents[2]
PUBLIC = ". analysis dumps ir ops relax runtime script te testing tir tools transform"
USERS_FILE = """\
# mypy: disable-error-code="valid-type, misc", allow-untyped-defs
from tvmscript import relax
from tvmscript.script import ir as I, relax as R, tir as T

@I.ir_module
class Module:
    @T.prim_func(private=True)
    def twice(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32"), n: T.int32):
        for i, j in T.grid(4, n):
            with T.sblock("B"):
                v = T.axis.spatial(4, i)
                B[v] = T.exp(A[v]) * T.float32(2)

    @R.function
    def main(x: R.Tensor((4,), "float32"), y: R.Tensor):
        with R.dataflow():
            a, b = R.split(R.nn.softmax(x + y, axis=0), 2)
            R.output(a)
        c = R.nn.rellu(a)  # wrong
        d = R.nn.softmax(a, axis="last")  # wrong
        return R.sum(a, keep_dims=True)  # wrong

relax.op.nn.conv2d(relax.Var("x"), relax.Var("w"), strides=(2, 2))
relax.op.exp()  # wrong
"""


def test_the_generated_files_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    files = runpy.run_path(str(ROOT / "scripts/generate.py"))["generated"]()
    stale = [path.name for path, text in files.items() if path.read_text("utf-8") != text]
    assert files and not stale, "run `python scripts/generate.py`"


def test_help_shows_what_callers_write():
    shown = pydoc.render_doc(relax.op.nn.softmax, renderer=pydoc.plaintext)
    assert "softmax(data: 'Expr', axis: 'int' = -1)" in shown and "sum to one" in shown
    assert list(inspect.signature(R.add).parameters) == ["x1", "x2"]
    assert list(inspect.signature(R.Tensor).parameters)[:2] == ["shape", "dtype"]
    assert list(inspect.signature(T.fma).parameters) == ["x", "y", "z"]


def test_a_type_checker_finds_the_mistakes_and_nothing_else(tmp_path):
    pytest.importorskip("mypy")
    (path := tmp_path / "model.py").write_text(USERS_FILE)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(path)]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    wrong = {at for at, line in enumerate(USERS_FILE.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, output


def test_pyright_finds_the_mistakes_and_nothing_in_the_manual(tmp_path):
    pytest.importorskip("pyright")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text("utf-8"))
        # Without the packages that the tests may lack.
        kept = [b for b in blocks if not re.search(r"torch|tensorflow|huggingface_hub", b)]
        (tmp_path / f"page_{page.stem}.py").write_text("\n".join(kept), "utf-8")
    for name in ("classifier.py", "custom_pass.py", "encoder.py", "rescue.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)
    (tmp_path / "model.py").write_text(USERS_FILE)
    settings = re.search(
        r"(?ms)^\[tool.pyright].*?$(?=\n```)", (ROOT / "docs/editors.md").read_text()
    )
    (tmp_path / "pyproject.toml").write_text(settings[0])
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    # From the path the package counts as installed, so only what it exports may be used.
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    report = json.loads(done.stdout)["generalDiagnostics"]
    found = {(Path(each["file"]).name, each["range"]["start"]["line"]): each for each in report}
    lines = enumerate(USERS_FILE.splitlines())
    wrong = [("model.py", at) for at, line in lines if line.endswith("# wrong")]
    assert all(found.pop(place, None) for place in wrong)
    assert {place: each["message"] for place, each in found.items()} == {}


@pytest.mark.parametrize("package", PUBLIC.split())
def test_a_package_exports_what_it_imports(package):
    module = import_module(f"tvmscript.{package}".rstrip("."))
    imported = {
        alias.asname or alias.name
        for node in ast.walk(ast.parse(inspect.getsource(module)))
        if isinstance(node, ast.ImportFrom) and re.match(r"tvmscript(?!.aliases)", node.module)
        for alias in node.names
    }
    assert imported <= set(module.__all__), "pyright calls what is not in __all__ private"
    assert all(hasattr(module, name) for name in module.__all__)
