"""The commands that pre-commit runs."""

import re
from pathlib import Path

import pytest
from commands import command, function, saved

HOOKS = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text().split("\n\n")


@pytest.mark.usefixtures("in_scratch_folder")
@pytest.mark.parametrize("hook", HOOKS, ids=lambda hook: hook.split()[2])
def test_a_hook_passes_on_files_that_are_in_order(hook):
    words = re.findall(r"[\w.-]+", " ".join(re.findall(r"(?:entry|args): (.*)", hook)))
    text = "from tvm.script import relax as R\n\n\n" + function("return R.exp(x)")
    files = [saved("model.py", text), saved("other.py", "import os\n"), saved("__init__.py", "")]
    assert words[0] == "tvmscript" and "model.py" in command(*words[1:], *files)
    assert Path("model.py").read_text() == text
