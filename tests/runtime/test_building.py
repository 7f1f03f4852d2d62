"""Building C, C++ and CUDA, and calling the result from TVMScript."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest
from native import compiled, needs_cxx

from tvmscript import runtime
from tvmscript.runtime import cpp

pytestmark = needs_cxx
SQUARE = """
#include <vector>
void square(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
  const float* first = static_cast<float*>(x.data_ptr());
  std::vector<float> items(first, first + x.size(0));
  float* out = static_cast<float*>(y.data_ptr());
  for (float item : items) *out++ = item * item;
}
int64_t length(tvm::ffi::TensorView x) { return x.size(0); }
"""
CONSTANT = """
#include <tvm/ffi/c_api.h>
int __tvm_ffi_constant(void *self, const TVMFFIAny *args, int32_t n, TVMFFIAny *out) {
  *out = (TVMFFIAny){.type_index = kTVMFFIInt, .v_int64 = VALUE};
  return 0;
}
"""
CALLER = """
@R.function(pure=False)
def main(x: R.Tensor((3,), "float32")):
    y = R.call_dps_packed("{prefix}square", (x,), out_ty=R.Tensor((3,), "float32"))
    n = R.call_packed("{prefix}length", y, ty_args=R.Prim("int64"))
    return (R.add(y, x), n)
"""
X = np.float32([1, 2, 3])


@pytest.fixture(scope="module")
def square_object():
    functions = ["square", "length"]
    return cpp.build_inline("square", cpp_sources=SQUARE, functions=functions, output="square.o")


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_tvmscript_calls_a_built_function(square_object, target):
    library = cpp.load("square", sources=square_object)
    for name in ("square", "length"):
        runtime.register_global_func(f"built.{name}", library[name], override=True)
    total, length = compiled(CALLER.format(prefix="built."), target)(X)
    assert (total.numpy().tolist(), length) == ([2, 6, 12], 3)


def test_object_files_link_into_an_exported_module(square_object, tmp_path):
    built = compiled(CALLER.format(prefix=""))
    built.export_library(tmp_path / "alone.so")
    with pytest.raises(ValueError, match="no packed function is registered as 'square'"):
        runtime.load_module(tmp_path / "alone.so").main(X)
    built.export_library(tmp_path / "linked.so", addons=[square_object])
    library = runtime.load_module(tmp_path / "linked.so")
    assert library.main(X)[0].numpy().tolist() == [2, 6, 12] and library.length(X) == 3


def test_an_external_function_is_linked_in_or_shared(tmp_path):
    built = compiled("""
@T.prim_func
def main(a: T.Buffer((1,), "float32")):
    a[0] = T.call_extern("float32", "test_halve", a[0])
""")
    with pytest.raises(OSError, match="undefined symbol: test_halve"):
        built["main"]
    halve = cpp.build_inline(
        "h", c_sources="float test_halve(float x) { return x / 2; }", output="h.o"
    )
    array = np.float32([8])
    built.export_library(tmp_path / "halve.so", addons=[halve])
    runtime.load_module(tmp_path / "halve.so")(array)
    runtime.load_module(cpp.build("halve", sources=halve), share_symbols=True)
    built(array)
    assert array[0] == 2


def test_files_in_unusual_places_are_rebuilt_when_they_change(tmp_path):
    (folder := tmp_path / "it's $here").mkdir()
    (folder / "a b.c").write_text(f"#include <value.h>\n{CONSTANT}")
    for value in (1, 2):
        (folder / "value.h").write_text(f"#define VALUE {value}")
        library = cpp.load("odd", sources=folder / "a b.c", extra_include_paths=[folder])
        assert library.constant() == value


def test_c_and_cpp_together():
    library = cpp.load_inline(
        "mixed",
        c_sources="int seven(void) { return 7; }",
        cpp_sources='extern "C" int seven();',
        functions="seven",
        extra_cflags=["-O0"],
    )
    assert library.seven() == 7


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_builds_and_loads_without_a_gpu():
    source = """
__global__ void nothing() {}
int launch() { return nothing<<<1, 1>>>(), cudaDeviceSynchronize(); }
"""
    library = cpp.load_inline("launch", cuda_sources=source, functions="launch")
    assert (library.launch() == 0) == runtime.cuda().exist


def test_an_entry_point_that_fails():
    source = """
#include <tvm/ffi/c_api.h>
int declare(void *add) { return TVMFFIErrorSetRaisedFromCStr("OSError", "no licence"), -1; }
"""
    library = ctypes.CDLL(cpp.build_inline("declare", c_sources=source))
    with pytest.raises(OSError, match="no licence"):
        runtime.extract_ext_funcs(library.declare)


def test_failures_name_their_cause(tmp_path):
    with pytest.raises(RuntimeError, match=r"error: .*no_such_variable"):
        cpp.build_inline("broken", c_sources="int f(void) { return no_such_variable; }")
    with pytest.raises(FileNotFoundError, match=r"absent\.c"):
        cpp.build("absent", sources=tmp_path / "absent.c")
    with pytest.raises(OSError, match="undefined symbol: nowhere"):
        cpp.load_inline(
            "dangling", c_sources="int nowhere(void); int f(void) { return nowhere(); }"
        )
    library = cpp.load_inline("one", c_sources=["#define VALUE 1", CONSTANT])
    with pytest.raises(AttributeError, match="no symbol __tvm_ffi_other"):
        library.other()


def test_processes_that_build_the_same_thing_at_once_all_succeed(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_FFI_CACHE_DIR", str(tmp_path / "ffi"))
    monkeypatch.setenv("TVMSCRIPT_CACHE", str(tmp_path / "ours"))
    script = f"""
import numpy, tvmscript.backend, tvmscript.runtime.cpp
print(flush=True), input()
sources = ["#define VALUE 5", {CONSTANT!r}]
print(tvmscript.runtime.cpp.load_inline("race", c_sources=sources).constant())
text = "@R.function\\ndef main(x: R.Tensor((), 'int64')):\\n    return R.add(x, x)"
tvmscript.compile(tvmscript.script.from_source(text), "c").export_library("race.so")
print(tvmscript.runtime.load_module("race.so")(numpy.array(3)).numpy())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    racers = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    assert [racer.communicate()[0].split() for racer in racers] == [["5", "6"]] * 2
