"""Each option of a target is obeyed or refused, however the target is written."""

import json
import platform

import numpy as np
import pytest
from native import run_python
from tiers import needs_nvcc

import tvmscript
from tvmscript import runtime
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.backend.targets import resolve_target
from tvmscript.ir.errors import IRError
from tvmscript.target import Target

TEXT = '@R.function\ndef main(x: R.Tensor((64, 64), "float32")): return R.matmul(x, x)'
FUNCTION = tvmscript.script.from_source(TEXT)
X = np.ones((64, 64), "float32")
HERE = platform.machine()
on_x86 = pytest.mark.skipif(HERE != "x86_64", reason="it names x86's processors")


def spellings(kind, options):
    def word(name, value):
        return f"-{name}={','.join(value) if isinstance(value, list) else value}"

    config = {"kind": kind, **options}
    yield config
    if not any(isinstance(value, dict) for value in options.values()):
        yield " ".join([kind, *(word(*option) for option in options.items())])
    if kind != "numpy":
        yield from (json.dumps(config), Target(config))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("llvm", {"mtriple": "riscv64-unknown-linux-gnu"}, "mtriple=riscv64"),
        ("llvm", {"mtriple": f"{HERE}-pc-windows-msvc"}, "mtriple"),
        ("llvm", {"mtriple": f"{HERE}-linux-android"}, "mtriple"),
        ("c", {"mpcu": "haswell"}, "no option 'mpcu'"),
        ("c", {"mcpu": "no-such-processor"}, "does not know"),
        ("c", {"mcpu": "haswell", "march": "znver2"}, "march"),
        ("c", {"mcpu": 3}, "it is a name"),
        ("llvm", {"mattr": ["avx2"]}, "lists features"),
        ("llvm", {"mattr": ["+no-such-feature"]}, "does not know"),
        pytest.param("llvm", {"mattr": ["+32"]}, "no feature", marks=on_x86),
        pytest.param("llvm", {"mattr": ["+avx2", "-avx"]}, "undoes it", marks=on_x86),
        ("llvm", {"mcpu": "generic", "vector-width": 512}, "vector-width"),
        ("llvm", {"num-cores": 0}, "at least 1"),
        ("llvm", {"opt-level": 9}, "from 0 to 3"),
        ("llvm", {"keys": ["gpu"]}, "keys=gpu"),
        ("llvm", {"device": "mali"}, "keys=mali"),
        ("llvm", {"libs": ["cblas"]}, "libs=cblas"),
        ("llvm", {"mfloat-abi": "soft"}, "mfloat-abi"),
        ("llvm", {"system-lib": 1}, "no system library"),
        ("llvm", {"fast-math": 1}, "no fast-math"),
        ("llvm", {"arch": "sm_80"}, "no option 'arch'"),
        ("llvm", {"host": {"kind": "llvm", "mtriple": "wasm32-unknown-unknown"}}, "mtriple"),
        ("c", {"mcpu": "haswell", "host": {"kind": "c", "mcpu": "znver2"}}, "the host's"),
        ("numpy", {"mcpu": "haswell"}, "no option 'mcpu'"),
        ("numpy", {"num-cores": 2}, "no option 'num-cores'"),
        ("cuda", {"tf23": 1}, "no option 'tf23'"),
        ("cuda", {"tf32": "perhaps"}, "true or false"),
        ("cuda", {"max_num_threads": 128}, "1024 threads"),
        ("cuda", {"max_shared_memory_per_block": 1024}, "48 KiB"),
        ("cuda", {"thread_warp_size": 64}, "32 threads"),
        ("cuda", {"libs": ["cudnn"]}, "libs=cudnn"),
        ("cuda", {"host": "cuda"}, "a host is"),
        ("cuda", {"host": {"kind": "llvm", "mtriple": "riscv64-linux-gnu"}}, "mtriple"),
    ],
)
def test_refused(kind, options, message):
    for target in spellings(kind, options):
        with pytest.raises(IRError, match=message):
            tvmscript.compile(FUNCTION, target)


@pytest.mark.parametrize(
    "target", ["c -mcpu=a -mcpu=b", "c haswell", "cuda -arch=sm_50", "opencl", "", 3, {}]
)
def test_other_wrong_targets(target):
    with pytest.raises(IRError):
        tvmscript.compile(FUNCTION, target)


def test_the_host_of_build():
    with pytest.raises(IRError, match="mtriple"):
        tvmscript.build(FUNCTION, target="llvm", target_host="llvm -mtriple=riscv64-linux-gnu")
    assert tvmscript.build(FUNCTION, target="llvm", target_host="llvm")(X).numpy()[0, 0] == 64


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it names GNU/Linux")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("llvm", {"mtriple": f"{HERE}-{rest}"}) for rest in ("linux-gnu", "conda-linux-gnu")),
        ("llvm", {"keys": ["cpu"], "model": "mine", "num-cores": 4, "host": "llvm"}),
        ("llvm", {"mcpu": "generic", "opt-level": 3, "fast-math": 0}),
        ("llvm", {"opt-level": 0, "vector-width": 128}),
        ("c", {"constants-byte-alignment": 16, "link-params": 1}),
        ("numpy", {"keys": ["cpu"]}),
    ],
)
def test_accepted(kind, options):
    for target in spellings(kind, options):
        assert (tvmscript.compile(FUNCTION, target)(X).numpy() == 64).all()


@on_x86
@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ({"mattr": ["+avx2", "+fma", "+sse4.2", "+cx16"]}, {"AVX2", "FMA"}, {"BMI2", "AVX512F"}),
        ({"mcpu": "core-avx2", "mattr": ["-fma"]}, {"AVX2", "BMI2"}, {"FMA", "AVX512F"}),
        ({"mattr": ["-avx"]}, {"SSE3"}, {"AVX"}),
        ({"host": {"kind": "llvm", "mcpu": "nehalem"}}, {"SSE4_2"}, {"AVX"}),
    ],
)
def test_the_processor(options, present, absent, tmp_path):
    for target in spellings("llvm", options):
        tvmscript.compile(FUNCTION, target).export_library(tmp_path / "built.so")
        needs = set(runtime.load_module(tmp_path / "built.so").manifest["needs"])
        assert present <= needs and not absent & needs


@on_x86
def test_the_level_and_the_width():
    assert "__OPTIMIZE__" not in toolchain(resolve_target("llvm -opt-level=0").tuning).macros
    source = tvmscript.compile(FUNCTION, "llvm -mcpu=haswell -vector-width=128").inspect_source()
    assert "float_x4" in source and "float_x8" not in source


@pytest.mark.skipif(platform.system() != "Linux", reason="it counts threads in /proc")
@pytest.mark.parametrize(("cores", "started"), [(1, 0), (3, 2)])
def test_the_number_of_cores(cores, started):
    script = f"""
import os, numpy, tvmscript
text = {TEXT.replace("64", "512")!r}
main = tvmscript.compile(tvmscript.script.from_source(text), "llvm -num-cores={cores}")["main"]
before = len(os.listdir("/proc/self/task"))
main(numpy.ones((512, 512), "float32"))
print(len(os.listdir("/proc/self/task")) - before)
"""
    assert int(run_python("-c", script, OMP_NUM_THREADS="8")) == started


def test_the_options_of_a_gpu():
    for target in spellings("cuda", {"mcpu": "sm_86", "tf32": 1, "max_num_threads": 1024}):
        assert resolve_target(target).options == {"arch": "sm_86", "tf32": True}
    for target in ("nvidia/nvidia-a100", Target("nvidia/nvidia-a100", host="llvm")):
        assert resolve_target(target).options == {"arch": "sm_80", "tf32": False}
    assert resolve_target(Target("cuda")).options["arch"] is None


@needs_nvcc
@on_x86
def test_the_host_of_a_gpu(tmp_path):
    target = Target("cuda -arch=sm_80", host="llvm -mcpu=nehalem")
    tvmscript.compile(FUNCTION, target).export_library(tmp_path / "built.so")
    assert "SSE4_2" in runtime.load_module(tmp_path / "built.so").manifest["needs"]
