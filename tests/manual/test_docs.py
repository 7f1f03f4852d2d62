"""The Python in the manual runs, and its links lead somewhere."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from native import needs_cxx
from tiers import needs_nvcc

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
NEEDS = {
    "cuda.md": [needs_nvcc, needs_cxx],
    "extending.md": [needs_cxx],
    "pytorch.md": [pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")],
}


def code_of(page, downloads=False):
    """Without the examples that need TensorFlow, unless that is installed."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text(encoding="utf-8"))
    blocks = [block for block in blocks if ("huggingface_hub" in block) == downloads]
    return "\n".join(b for b in blocks if "import tensorflow" not in b or find_spec("tensorflow"))


def output_of(code, folder):
    script = folder / "page.py"  # Decorators read their source from a file.
    script.write_text(code, encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "page", [pytest.param(p, id=p.name, marks=NEEDS.get(p.name, ())) for p in PAGES if code_of(p)]
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    output_of(code_of(page), tmp_path)


@pytest.mark.download
def test_the_readme_brings_in_a_model(tmp_path):
    assert "R.matmul" in output_of(code_of(ROOT / "README.md", downloads=True), tmp_path)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    text = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
