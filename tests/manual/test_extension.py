"""The example extension installs, and passes its tests.

They run in a process of their own, since an operator or a device cannot be taken back.
"""

import pytest
from native import ROOT, needs_cxx, run_python


@needs_cxx
def test_the_extension(tmp_path):
    pytest.importorskip("pip")
    source = ROOT / "examples/extension"
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--disable-pip-version-check"]
    run_python("-m", "pip", "install", *offline, "--target", tmp_path, source)
    run_python("-m", "pytest", "-q", source / "tests", PYTHONPATH=str(tmp_path))
