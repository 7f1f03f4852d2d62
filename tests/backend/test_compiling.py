"""TVM's names for compiling and calling, and the cache of builds."""

import os
import subprocess

import numpy as np
import pytest
from results import TARGETS

import tvmscript
from tvmscript import relax, tirx
from tvmscript.backend import cache
from tvmscript.backend.cpu.builds import Build
from tvmscript.backend.cpu.toolchain import Toolchain, find_compiler

X = np.arange(3, dtype="float32")
MODULE = tvmscript.script.from_source("""
@I.ir_module
class M:
    @R.function
    def main(x: R.Tensor((3,), "float32")):
        return x + x
""")
KERNEL = tvmscript.script.from_source("""
@T.prim_func
def negate(A: T.Buffer((3,), "float32"), B: T.Buffer((3,), "float32")):
    for i in range(3):
        B[i] = -A[i]
""")


@pytest.mark.parametrize("target", [*TARGETS, tvmscript.target.Target("llvm", host="llvm")])
def test_an_everyday_program(target):
    device = tvmscript.cpu()
    vm = relax.VirtualMachine(relax.build(MODULE, target, exec_mode="compiled"), device)
    x = tvmscript.nd.array(X, device)
    vm.save_function("main", "saved", x)
    vm.set_input("main", x)
    vm.invoke_stateful("main")
    for result in (vm["main"](x), vm["saved"](), vm.get_outputs("main")):
        assert result.numpy().tolist() == [0, 2, 4]
    timing = vm.time_evaluator("saved", device, number=2, repeat=3, cooldown_interval_ms=0)()
    assert len(timing.results) == 3 and 0 < timing.min <= timing.mean

    out = tvmscript.runtime.empty((3,), "float32", device).copyfrom(X)
    tirx.build(KERNEL, target)(x, out)
    assert out.numpy().tolist() == [0, -1, -2]


def test_pipelines():
    seen = []
    tvmscript.compile(MODULE, "numpy", relax_pipeline=lambda mod: seen.append(mod) or mod)
    assert len(seen) == 1
    for pipeline in (None, "zero", relax.get_pipeline("zero")):
        built = tvmscript.compile(MODULE, "numpy", relax_pipeline=pipeline, tir_pipeline=None)
        assert built(X).numpy().tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match="no pipeline 'fast'"):
        tvmscript.compile(MODULE, relax_pipeline="fast")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMSCRIPT_CACHE", str(tmp_path))
    return tmp_path


def test_a_cached_build_runs_no_compiler(folder, monkeypatch):
    first = Build(Toolchain(find_compiler())).library(["int x;"])
    monkeypatch.setattr(subprocess, "run", None)
    assert Build(Toolchain(find_compiler())).library(["int x;"]) == first


def test_damaged_files_are_made_again(folder):
    def fetch(make=lambda path: path.write_text("whole")):
        return cache.cached(["recipe"], [".txt"], make)[0]

    with pytest.raises(ZeroDivisionError):
        fetch(lambda path: path.write_text("half") / 0)
    assert not list(folder.rglob("*.txt"))
    fetch().write_text("who")
    assert fetch().read_text() == "whole"
    fetch().unlink()
    assert fetch().read_text() == fetch(None).read_text() == "whole"


def test_the_cache_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 16 * 40_000)
    for number in range(300):
        (path,) = cache.cached([str(number)], [".o"], lambda path: path.write_bytes(bytes(10_000)))
        for each in (path, path.with_suffix(".sum")):
            os.utime(each, (number, number))
    assert path.exists()
    assert sum(each.stat().st_size for each in folder.rglob("*.o")) <= cache.MOST_BYTES


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TVMSCRIPT_CACHE", str(tmp_path / "file"))
    assert cache.cached(["a"], [".txt"], lambda path: path.write_text("a"))[0].read_text() == "a"
