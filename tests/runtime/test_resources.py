"""Cores and memory: a container's limits, dropped modules and runaway recursion.

The system's files are stood in for by a folder, for Python and for compiled code.
"""

import ctypes
import gc
import os
import resource
import shlex
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from emulation import emulated
from kernel_cases import Case
from native import compiled, run_python
from results import TARGETS
from tiers import needs_emulator, on_gpu

import tvmscript
from tvmscript import relax, runtime
from tvmscript.backend.cpu.toolchain import find_compiler
from tvmscript.runtime import resources
from tvmscript.script import relax as R

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
each_target = pytest.mark.parametrize("target", TARGETS)
V2 = "30 20 0:26 {} {} rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "31 20 0:27 {} /cg/{} rw - cgroup cgroup rw,{}\n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture
def system(root, monkeypatch):
    """Give it the files. What is compiled meanwhile reads them too."""
    command = [*find_compiler(), f'-DSYSTEM_ROOT="{root}"']
    monkeypatch.setenv("CC", shlex.join(command))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(resources, "ROOT", root)
    written = []

    def write(groups="", mounts="", files=()):
        own = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
        for name, text in (own | dict(files)).items():
            written.append(path := root / name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        written.append(statm := root / "proc/self/statm")
        statm.symlink_to("/proc/self/statm")

    yield write
    for path in written:
        path.unlink()


def quota(folder, microseconds):
    names = f"{folder}/cpu.cfs_quota_us", f"{folder}/cpu.cfs_period_us"
    return dict(zip(names, (f"{microseconds}\n", "100000\n")))


CGROUPS = {
    "none": ("", "", {}, None),
    "v2": ("0::/\n", V2.format("/", "/cg"), {"cg/cpu.max": "100000 100000\n"}, 1),
    "v2 without a quota": ("0::/\n", V2.format("/", "/cg"), {"cg/cpu.max": "max 100000\n"}, None),
    "a part of a core": ("0::/a\n", V2.format("/", "/cg"), {"cg/a/cpu.max": "20000 100000\n"}, 1),
    "rounded up": ("0::/a\n", V2.format("/", "/cg"), {"cg/a/cpu.max": "150000 100000\n"}, 2),
    "an outer quota": (
        "0::/a/b:c/d\n",
        V2.format("/", r"/my\040groups"),
        {"my groups/a/cpu.max": "50000 50000\n", "my groups/a/b:c/d/cpu.max": "900000 100000\n"},
        1,
    ),
    "another's quota": ("0::/ab\n", V2.format("/a", "/cg"), {"cg/cpu.max": "1 100000\n"}, None),
    "v1 in a container": (
        "5:cpuset:/docker/x\n4:cpu,cpuacct:/docker/x/job\n0::/\n",
        V1.format("/docker/x", "set", "cpuset") + V1.format("/docker/x", "cpu", "cpu,cpuacct"),
        quota("cg/cpu", 100000) | quota("cg/cpu/job", -1),
        1,
    ),
    "v1 without a quota": (
        "5:cpuacct:/b\n4:cpu:/a\n",
        V1.format("/", "cpu", "cpu") + V1.format("/", "acct", "cpuacct"),
        quota("cg/cpu/a", -1) | quota("cg/cpu/b", 1000) | quota("cg/acct/a", 1000),
        None,
    ),
}
COUNT_THREADS = """
import os, sys, numpy, tvm_ffi
library, x = tvm_ffi.load_module(sys.argv[1]), numpy.ones(1 << 22, "float32")
before = len(os.listdir("/proc/self/task"))
library.main(x)
print(len(os.listdir("/proc/self/task")) - before + 1)
"""


@pytest.mark.parametrize("case", CGROUPS)
def test_a_quota_limits_the_threads(system, case, tmp_path):
    *files, allowed = CGROUPS[case]
    system(*files)
    cores = len(os.sched_getaffinity(0))
    assert runtime.num_threads() == min(cores, allowed or cores)
    text = '@R.function\ndef main(x: R.Tensor(("n",), "float32")): return R.exp(x)'
    compiled(text).export_library(path := tmp_path / "exp.so")
    assert int(run_python("-c", COUNT_THREADS, path)) == runtime.num_threads()


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


@pytest.fixture
def without_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


LARGE = """
@R.function
def main(x: R.Tensor((3200, 3200), "float32"), w: R.Tensor((3200, 3200), "float32")):
    return R.flip(R.cumsum(x * R.permute_dims(w), 1), 0)
"""


@pytest.mark.parametrize("target", [*TARGETS, "exported"])
def test_a_dropped_module_frees_its_memory(target, without_collector, tmp_path):
    x = np.ones((3200, 3200), "float32")  # 39 MiB.
    module = tvmscript.IRModule.from_expr(tvmscript.script.from_source(LARGE))
    ctypes.CDLL(None).malloc_trim(0)  # Or dropping the module would also free earlier tests' pages.
    before = resident_megabytes()
    if target == "exported":  # Its weights would be pages of its file.
        tvmscript.compile(module, "c").export_library(tmp_path / "large.so")
        function = runtime.load_module(tmp_path / "large.so")["main"]
        result = function(x, x)
    else:
        bind = relax.transform.BindParams("main", {"w": x.copy()})
        function = tvmscript.compile(bind(module), target)["main"]
        del bind
        result = function(x)
    del function
    assert 35 < resident_megabytes() - before < 39 + 30
    del result
    assert resident_megabytes() - before < 30


def page_faults_a_call(call):
    for _ in range(3):
        call()
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(10):
        call()
    return (resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before) / 10


def many_results(x):
    return tuple(x + R.const(float(at)) for at in range(9))


def sizes_from_data(x):
    for _ in range(6):
        count = tvmscript.tir.Var("count", "int64")
        places = R.nonzero(x + R.const(1.0))
        places = relax.BlockBuilder.current().match_cast(places, R.Tensor((1, count), "int64"))
        x = R.cumsum(R.astype(places, "float32"))
    return R.sum(x)


@pytest.mark.parametrize("compute", [many_results, sizes_from_data])
def test_a_repeated_call_takes_no_fresh_pages(compute):
    """Blocks of over 32 MiB always come straight from the system."""
    function = tvmscript.compile(Case(compute, (9 << 20,)).function(), "c")["main"]
    x = np.ones(9 << 20, "float32")
    assert page_faults_a_call(lambda: function(x)) < 5


@each_target
def test_a_local_function_frees_what_it_captured(target, without_collector):
    text = """
@R.function
def main(x: R.Tensor((4,), "float32")):
    @R.function
    def inner(y: R.Tensor((4,), "float32")):
        return x + y
    return inner(x)
"""
    x = np.ones(4, "float32")
    alive = weakref.ref(x)
    assert compiled(text, target)(x).numpy()[0] == 2
    del x
    assert alive() is None


@needs_emulator
def test_a_dropped_module_frees_the_gpus_memory(without_collector):
    text = '@R.function\ndef main(x: R.Tensor((2,), "float32")): return x * R.const([2.0, 3.0])'
    with emulated() as emulator:
        x = on_gpu(np.ones(2, "float32"))
        before = emulator.count("allocations")
        result = compiled(text, "cuda")(x)
        assert emulator.count("allocations") == before + 1 and result.numpy().tolist() == [2, 3]
        del result
        assert emulator.count("allocations") == before


RECURSIVE = """
@I.ir_module
class M:
    @R.function
    def nested(x: R.Tensor(("n",), "float32"), k: R.Tensor((), "int32")) -> R.Tensor(("n",), "float32"):
        if R.greater(k, R.const(0, "int32")):
            y = x + R.const(1.0)
            r = M.nested(y, k - R.const(1, "int32")) + y
        else:
            r = x
        return r
    @R.function
    def loop(x: R.Tensor(("n",), "float32"), k: R.Tensor((), "int32")) -> R.Tensor(("n",), "float32"):
        if R.greater(k, R.const(0, "int32")):
            r = M.loop(x + R.const(1.0), k - R.const(1, "int32"))
        else:
            r = x
        return r
    @T.prim_func
    def kernel(k: T.int32):
        B = T.alloc_buffer((1 << 22,), "float32")
        if k > 0:
            for i in range(1 << 22):
                B[i] = T.Cast("float32", i)
            T.call_extern("void", "free", T.call_extern("handle", "malloc", T.Cast("int64", B[k])))
            M.kernel(k - 1)
            T.call_extern("void", "free", T.call_extern("handle", "malloc", T.Cast("int64", B[k])))
"""  # noqa: E501
LITTLE_MEMORY = {
    "machine": ("", "", {"proc/meminfo": "MemTotal: 99999999 kB\nMemAvailable:  400000 kB\n"}),
    "container": ("0::/a\n", V2.format("/", "/cg"), {}),
}


@each_target
@pytest.mark.parametrize("limit", LITTLE_MEMORY)
def test_recursion_ends_before_memory_does(system, target, limit):
    groups, mounts, files = LITTLE_MEMORY[limit]
    system(groups, mounts, files | {"cg/memory.max": f"{resident_megabytes() + 400 << 20}\n"})
    built, x = compiled(RECURSIVE, target), np.ones(1 << 20, "float32")
    with pytest.raises(RecursionError):
        built["nested"](x, np.array(250, "int32"))  # It would hold 1000 MiB.
    assert built["nested"](x, np.array(10, "int32")).numpy()[0] == 76
    assert built["loop"](x, np.array(250, "int32")).numpy()[0] == 251
    if target == "c":
        with pytest.raises(RecursionError):
            built["kernel"](60)
        built["kernel"](3)
