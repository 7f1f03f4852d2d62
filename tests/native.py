"""What the tests of native code share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tvmscript

ROOT = Path(__file__).parents[1]
PACKED_CASES = ROOT / "tests/cpp/packed.cc"
SANITIZE = "-fsanitize=address"
needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def compiled(text, target="c"):
    return tvmscript.compile(tvmscript.script.from_source(text), target)


def run(*command, **environment):
    """The output of a command, which must succeed."""
    done = subprocess.run(
        [str(part) for part in command],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_python(*args, **environment):
    return run(sys.executable, *args, **environment)


def build_program(source, output, *flags):
    """An executable that links with tvm-ffi and not with Python."""
    from tvm_ffi import libinfo

    folder = Path(libinfo.find_libtvm_ffi()).parent
    linking = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-ltvm_ffi"]
    includes = [f"-I{path}" for path in libinfo.include_paths()]
    run("c++", "-std=c++20", *flags, *includes, source, *linking, "-o", output)
    return output
