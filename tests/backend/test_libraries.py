"""Exported libraries: their format, and running them here and elsewhere."""

import platform
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from native import ROOT, build_program, compiled, needs_cxx, run, run_python

import tvmscript
from tvmscript import relax, runtime
from tvmscript.ir.errors import IRError

EXAMPLES = ROOT / "examples/deployment"
ROWS = np.float32([[1, 2, 3, 4], [4, 3, 2, 1]])
SCORES = [[0, 10, 20], [0, 0, 0]]
SCALE = """
@I.ir_module
class Module:
    @T.prim_func
    def fill(out: T.Buffer((2,), "float32")):
        for i in range(2):
            out[i] = T.float32(7)

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.multiply(x, R.const([{}, 1], "float32"))
"""
ONES = np.ones(2, "float32")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("deployed") / "model.so"
    run_python(EXAMPLES / "export.py", path)
    return path


def test_a_library_describes_itself_and_runs(tmp_path):
    compiled(SCALE.format(3)).export_library(path := tmp_path / 'no "suffix"')
    library = runtime.load_module(path)
    assert library.manifest["format"] == 1 and library.manifest["device"] == "cpu"
    assert library.manifest["functions"] == {
        "fill": {"kind": "tir", "parameters": ["out"], "outputs": [0], "unchanged": []},
        "main": {"kind": "relax", "parameters": ["x"], "outputs": [], "unchanged": [0]},
    }
    machine = relax.VirtualMachine(library, tvmscript.cpu())
    assert machine["main"](relax.const(ONES)).numpy().tolist() == [3, 1]
    with pytest.raises(KeyError, match="main"):
        library["mian"]
    with pytest.raises(TypeError, match=r"x .*float32, not float64"):
        library.main(np.ones(2))
    with pytest.raises(ValueError, match="out of fill is written to, but is read-only"):
        library.fill(np.broadcast_to(ONES, 2))


def test_a_replaced_file_is_loaded_afresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    libraries = []
    for factor in (2, 3, 4):
        compiled(SCALE.format(factor)).export_library("scale.so")
        libraries.append(runtime.load_module("scale.so"))
    assert [library(ONES).numpy()[0] for library in libraries] == [2, 3, 4]


@needs_cxx
def test_format_1_stays_readable():
    """This text stands for the libraries that users have exported. It never changes."""
    source = r"""
#include <tvm/ffi/c_api.h>
#define FUNCTION(name) int __tvm_ffi_##name(void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result)
static const char manifest[] = "{\"format\": 1, \"device\": \"cpu\", \"needs\": [], \"functions\":"
    "{\"echo\": {\"kind\": \"tir\", \"parameters\": [\"x\"], \"outputs\": [0]}}}";
FUNCTION(__tvmscript_manifest) { return TVMFFIStringFromByteArray(&(TVMFFIByteArray){manifest, sizeof manifest - 1}, result); }
FUNCTION(__tvmscript_set_threads) { return 0; }
FUNCTION(echo) { return TVMFFIAnyViewToOwnedAny(args, result); }
"""  # noqa: E501
    library = runtime.cpp.load_inline("format_1", c_sources=source)
    assert library.names == ("echo",) and library(ONES).shape == (2,)
    with pytest.raises(ValueError, match="x of echo is written to, but is read-only"):
        library(np.broadcast_to(ONES, 2))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver() < ("glibc", "2.34"),
    reason="it is machine code for glibc 2.34",
)
def test_a_stored_library_of_format_1_runs():
    """The first release exported it for "c -mcpu=x86-64". It never changes."""
    library = runtime.load_module(ROOT / "tests/stored/format_1.x86_64.library")
    assert library.names == ("fill", "in_place", "main") and library.manifest["format"] == 1
    for rows in (1, 500_000):  # The larger shares the pool of threads with today's libraries.
        assert (library.main(np.broadcast_to(ONES, (rows, 2))).numpy() == [3, 1]).all()
    for function in (library.fill, library.in_place):
        function(out := np.zeros(2, ">f4"))
        assert out.tolist() == [7, 7]


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr("tvmscript.runtime.module.FORMAT", 99)
        compiled(SCALE.format(3)).export_library(tmp_path / "later.so")
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        runtime.load_module(tmp_path / "later.so")


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.so").write_text("old")
    with pytest.raises(RuntimeError, match="no_such_library"):
        compiled(SCALE.format(3)).export_library(path, options=["-lno_such_library"])
    odd = tvmscript.script.from_source(SCALE.format(3))["main"].with_attr("global_symbol", "a.b")
    with pytest.raises(IRError, match=r"cannot export a function called 'a\.b'"):
        tvmscript.compile(odd, "c").export_library(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.skipif(platform.system() != "Linux", reason="the messages are about ELF files")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is not a shared library"),
        (lambda data: b"print('hello')\n" * 100, "is not a shared library"),
        (lambda data: data[: len(data) // 3], "is cut short"),
    ],
)
def test_a_file_that_is_no_library(model, tmp_path, damage, cause):
    (path := tmp_path / "bad.so").write_bytes(damage(model.read_bytes()))
    with pytest.raises(OSError, match=f"bad.so {cause}"):
        runtime.load_module(path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 features are checked")
def test_another_processor_is_refused(tmp_path):
    import tvm_ffi

    built = compiled(SCALE.format(3), "c -mcpu=bdver2")  # No processor since 2017 has XOP.
    built.export_library(path := tmp_path / "other.so")
    plain = tvm_ffi.load_module(path)
    for use in (lambda: built(ONES), lambda: runtime.load_module(path), lambda: plain.main(ONES)):
        with pytest.raises(RuntimeError, match=r"instructions that this one lacks:.* XOP"):
            use()
    compiled(SCALE.format(3), "c -mcpu=x86-64").export_library(path)
    assert runtime.load_module(path).manifest["needs"] == []


def test_python_with_only_tvm_ffi(model, tmp_path):
    for name in ("tvm_ffi", "typing_extensions"):
        origin = Path(find_spec(name).origin)
        source = origin.parent if origin.name == "__init__.py" else origin
        (tmp_path / source.name).symlink_to(source)
    for metadata in source.parent.glob("apache_tvm_ffi-*"):
        (tmp_path / metadata.name).symlink_to(metadata)
    numpy_home = Path(np.__file__).parent
    for source in numpy_home.parent.glob("numpy*"):  # Only to have a tensor to pass.
        (tmp_path / source.name).symlink_to(source)
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import importlib.util, numpy, tvm_ffi
assert not importlib.util.find_spec("tvmscript")
scores = tvm_ffi.load_module({shutil.copy(model, tmp_path)!r}).main(numpy.float32({ROWS.tolist()}))
print(numpy.from_dlpack(scores).astype(int).tolist())
"""
    assert run_python("-I", "-S", "-c", script).strip() == str(SCORES)


@needs_cxx
def test_a_cpp_program(model, tmp_path):
    program = build_program(EXAMPLES / "run.cc", tmp_path / "run")
    assert run(program, model) == "0 10 20\n0 0 0\n"


def test_pytorch_shares_memory_both_ways(model, tmp_path):
    torch = pytest.importorskip("torch")
    assert str(torch.tensor(SCORES).float()) in run_python(EXAMPLES / "run_torch.py", model)
    result = runtime.load_module(model)(torch.from_numpy(ROWS))
    assert isinstance(result, runtime.Tensor) and result.numpy().tolist() == SCORES
    assert torch.from_dlpack(result).data_ptr() == result.view().ctypes.data
    compiled(SCALE.format(3)).export_library(tmp_path / "fill.so")
    runtime.load_module(tmp_path / "fill.so").fill(out := torch.zeros(2))
    assert out.tolist() == [7, 7]
