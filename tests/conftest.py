import os
from pathlib import Path

import pytest

# Tests are to run the compiler, and some plant faults in it, which no cache may keep.
os.environ["TVMSCRIPT_MODULE_CACHE"] = "0"


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/golden")


@pytest.fixture
def golden(request):
    """Compares a text with a file under tests/golden."""

    def compare(name, text):
        path = Path(__file__).with_name("golden") / name
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text, "utf-8")
        assert text == path.read_text("utf-8"), "if the change is meant, run with --update-golden"

    return compare


@pytest.fixture
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
