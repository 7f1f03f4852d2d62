"""Nothing leaks, and AddressSanitizer finds nothing."""

import ctypes
import gc
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from native import ROOT, SANITIZE, build_program, compiled, needs_cxx, run, run_python

from tvmscript import runtime, te

PROGRAM = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return R.add(x, x)

    @R.function(pure=False)
    def calling(x: R.Tensor(("n",), "float32")):
        y = R.call_packed("test.memory_callback", R.exp(x), ty_args=R.Tensor(ndim=1))
        return (y, R.shape_of(x))
"""
X = np.ones(4, "float32")


def heap_in_use():
    """The bytes that malloc has given out, with 16 for each of Python's small objects."""
    mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    fields = [(f"field{at}", ctypes.c_size_t) for at in range(10)]
    mallinfo2.restype = type("Usage", (ctypes.Structure,), {"_fields_": fields})
    usage = mallinfo2()
    return usage.field4 + usage.field7 + 16 * sys.getallocatedblocks()


def bytes_kept_by_each(call, count):
    """With the collector off, since a tensor should not wait for it."""
    gc.disable()
    try:
        for _ in range(2500):  # Python keeps up to 2000 spare tuples of each length.
            call()
        before = heap_in_use()
        for _ in range(count):
            call()
        return (heap_in_use() - before) / count
    finally:
        gc.enable()


@pytest.fixture(scope="module")
def built():
    return compiled(PROGRAM)


def test_the_measure_sees_a_leak(built):
    kept = []
    assert bytes_kept_by_each(lambda: kept.append(built(X)), 1000) > 100


def test_a_million_calls(built):
    main = built["main"]
    assert bytes_kept_by_each(lambda: main(X), 1_000_000) < 0.1


def test_calls_with_every_kind_of_value(built):
    runtime.register_global_func("test.memory_callback", lambda x: x, override=True)
    echo, n = runtime.convert(lambda *values: values), te.var("n")

    def call():
        echo(built["calling"](np.broadcast_to(X, 4)), n + 1, "a long text" * 2, {1: 2}, lambda: 0)

    assert bytes_kept_by_each(call, 10_000) < 2


@pytest.mark.parametrize("where", ["compiled code", "a callback"])
def test_ten_thousand_failing_calls(built, where):
    runtime.register_global_func("test.memory_callback", lambda x: 1 / 0, override=True)
    argument = X if where == "a callback" else np.ones(4, "int8")
    with pytest.raises((TypeError, ZeroDivisionError)) as caught:
        built["calling"](argument)

    def call():
        with suppress(caught.type):
            built["calling"](argument)

    assert bytes_kept_by_each(call, 10_000) < 2


@pytest.fixture(scope="module")
def sanitizing():
    """The environment in which Python compiles and loads generated code with the sanitizer."""
    names = ("libasan.so", "libstdc++.so")  # The first must find the second's exceptions at once.
    libraries = [run("c++", f"-print-file-name={name}").strip() for name in names]
    if not all(map(os.path.isabs, libraries)):
        pytest.skip("needs GCC's AddressSanitizer")
    return {
        "CC": f"cc {SANITIZE}",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",  # Python does not free everything as it exits.
    }


@needs_cxx
def test_cpp_and_generated_code_under_the_sanitizer(sanitizing):
    script = ROOT / "tests/sanitized.py"
    run_python(script, "cases", **sanitizing)
    command = [sys.executable, script, "overflow"]
    done = subprocess.run(command, env=os.environ | sanitizing, capture_output=True, text=True)
    assert "heap-buffer-overflow" in done.stderr


@needs_cxx
def test_a_program_without_python_frees_everything(sanitizing, tmp_path):
    examples, model = ROOT / "examples/deployment", tmp_path / "model.so"
    run_python(examples / "export.py", model, CC=sanitizing["CC"])
    program = build_program(examples / "run.cc", tmp_path / "run", SANITIZE)
    assert run(program, model, ASAN_OPTIONS="detect_leaks=1").startswith("0 10 20")
