"""A large module is several C files, which are compiled side by side."""

import threading

import numpy as np
import pytest
from native import compiled
from results import assert_same

import tvmscript
from tvmscript.backend import lowering
from tvmscript.backend.c import batches
from tvmscript.backend.cpu.builds import Build
from tvmscript.backend.cpu.toolchain import CompilerError, Toolchain, toolchain

NETWORK = """
@R.function
def main(x: R.Tensor(("n", 256), "float32"), rows: R.Tensor((2,), "int64")):
    y = R.nn.softmax(R.matmul(x, R.permute_dims(x)))
    return R.take(R.cumsum(y, axis=1), rows, axis=0)
"""
X = np.random.default_rng(0).standard_normal((200, 256), np.float32) / 16


@pytest.fixture
def a_file_for_each_kernel(monkeypatch):
    monkeypatch.setattr(batches, "BATCH_SIZE", 1)


@pytest.mark.usefixtures("a_file_for_each_kernel")
def test_kernels_that_are_compiled_apart(tmp_path, monkeypatch):
    events, start, add = [], Build.start, lowering.Lowering.add_kernel
    monkeypatch.setattr(Build, "start", lambda *args: events.append("start") or start(*args))
    monkeypatch.setattr(
        lowering.Lowering, "add_kernel", lambda *args: events.append("add") or add(*args)
    )
    built, rows = compiled(NETWORK), np.array([0, 199])
    assert events[:4] == ["add", "start", "add", "start"]
    built.export_library(tmp_path / "network.so")
    wanted = compiled(NETWORK, "numpy")(X, rows).numpy()
    for main in (built, tvmscript.runtime.load_module(tmp_path / "network.so")["main"]):
        assert_same(main(X, rows).numpy(), wanted)
        with pytest.raises(IndexError):
            main(X, rows + 1)
    toolchain().compile(built.inspect_source(), tmp_path / "whole.o")


def test_files_are_compiled_at_the_same_time(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMSCRIPT_CACHE", str(tmp_path))
    meeting = threading.Barrier(2, timeout=20)

    def compile(self, source, output):
        meeting.wait()
        output.touch()

    monkeypatch.setattr(Toolchain, "compile", compile)
    with Build(toolchain()) as build:
        assert len(set(build.objects(["int a;", "int b;"]))) == 2


def test_an_error_in_the_background_is_raised():
    with pytest.raises(CompilerError, match="planted"), Build(toolchain()) as build:
        build.library(["#error planted", "int b;"])
