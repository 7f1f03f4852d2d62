"""Files: weights beside a text, standalone modules and conversions."""

import json
import os
import runpy
import tracemalloc
from pathlib import Path

import pytest
from safetensors import safe_open
from stored_models import flip, model, names

import tvmscript
from tvmscript import ScriptError, relax
from tvmscript.dumps import conversion
from tvmscript.ir import DataType, IRError, TensorData, assert_structural_equal
from tvmscript.metadata import weights_reading
from tvmscript.script import from_source


@pytest.fixture
def saved(tmp_path):
    tvmscript.save(model(), tmp_path / "net.py")
    return tmp_path / "net.py"


def test_save_and_load(saved):
    assert names(saved.parent) == ["net.py", "net.safetensors"]
    assert saved.stat().st_size < 4000
    assert_structural_equal(tvmscript.load(saved), model())
    with safe_open(saved.with_suffix(".safetensors"), "numpy") as file:
        stored = [file.get_tensor(name).tolist() for name in file.keys()]  # noqa: SIM118
    assert stored and model()["main"].body.body[0].data.numpy().tolist() in stored


def test_a_module_without_large_constants_has_no_weights_file(tmp_path):
    tvmscript.save(model(size=2), tmp_path / "net.py")
    assert names(tmp_path) == ["net.py"]


def test_a_text_cannot_take_the_place_of_its_weights(tmp_path):
    tvmscript.save(model(), tmp_path / "net.safetensors")
    assert_structural_equal(tvmscript.load(tmp_path / "net.safetensors"), model())


def test_dtypes_that_the_format_lacks(tmp_path):
    raw = bytes(range(16)) * 64
    dtypes = [*map(DataType, ["int4", "float8_e3m4", "bfloat16", "float32x4", "int8", "uint8"])]
    tensors = [TensorData((len(raw) // dtype.itemsize,), dtype, raw) for dtype in dtypes]
    function = relax.Function([], relax.Tuple(map(relax.Constant, tensors)))
    tvmscript.save(function, tmp_path / "net.py")
    assert_structural_equal(tvmscript.load(tmp_path / "net.py"), function)
    with safe_open(tmp_path / "net.safetensors", "numpy") as file:
        assert len(file.keys()) == len(dtypes)


def test_weights_are_neither_copied_nor_read(tmp_path, monkeypatch):
    monkeypatch.setattr(weights_reading, "READ_AT_ONCE", 0)
    module = model(size=2 << 20)
    tracemalloc.start()
    tvmscript.save(module, tmp_path / "net.py")
    loaded = tvmscript.load(tmp_path / "net.py")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20
    assert_structural_equal(loaded, module)


def test_saving_over_a_loaded_file(saved):
    first = tvmscript.load(saved)
    tvmscript.save(first, saved)
    tvmscript.save(model(1), saved)
    assert_structural_equal(first, model())
    assert_structural_equal(tvmscript.load(saved), model(1))
    assert names(saved.parent) == ["net.py", "net.safetensors"]


def test_another_dumps_weights_are_not_overwritten(saved):
    saved.with_name("other.safetensors").write_bytes(b"someone's")
    for name in ("net.txt", "other.py", "net.txt"):
        tvmscript.save(model(1), saved.with_name(name))
    assert_structural_equal(tvmscript.load(saved), model())
    assert_structural_equal(tvmscript.load(saved.with_name("net.txt")), model(1))
    assert saved.with_name("other.safetensors").read_bytes() == b"someone's"
    assert len(names(saved.parent)) == 7


def replace_by_anothers(path):
    tvmscript.save(model(1), path.with_name("other.py"))
    path.with_name("other.safetensors").replace(path)


def link_elsewhere(path):
    (path.parent / "elsewhere").mkdir()
    path.symlink_to(path.rename(path.parent / "elsewhere" / path.name))


@pytest.mark.parametrize("read_at_once", [0, 1 << 20])
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        replace_by_anothers,
        link_elsewhere,
        lambda path: flip(path, -1),
        lambda path: flip(path, 7),
        lambda path: path.write_bytes(path.read_bytes()[:-4]),
        lambda path: path.write_bytes(path.read_bytes() + b"more"),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"F32"', b'"I32"')),
        lambda path: path.write_bytes(b""),
        lambda path: (path.unlink(), os.mkfifo(path)),
    ],
)
def test_a_damaged_weights_file(saved, damage, read_at_once, monkeypatch):
    monkeypatch.setattr(weights_reading, "READ_AT_ONCE", read_at_once)
    damage(saved.with_suffix(".safetensors"))
    with pytest.raises(ScriptError, match=r"net\.safetensors") as caught:
        tvmscript.load(saved)
    found = caught.value.diagnostics[0]
    assert (found.code, found.file, found.line) == ("bad-weights", str(saved), 2)


def test_no_file_outside_the_folder_is_opened(saved, monkeypatch):
    inner, text = saved.parent / "inner" / "net.py", saved.read_text()
    inner.parent.mkdir()
    for name in ("../net.safetensors", str(saved.with_suffix(".safetensors"))):
        inner.write_text(text.replace('"net.safetensors"', json.dumps(name)))
        with pytest.raises(ScriptError, match="own folder"):
            tvmscript.load(inner)
    monkeypatch.chdir(saved.parent)
    for attempt in (text, text.replace("__file__", json.dumps(str(saved)))):
        with pytest.raises(ScriptError, match=r"tvmscript\.load"):
            from_source(attempt, filename=str(saved))


def test_a_later_format_is_refused(saved):
    saved.write_text(saved.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(ScriptError, match="format 2"):
        tvmscript.load(saved)


def test_a_dump_in_format_1_still_opens():
    module = tvmscript.load(Path(__file__).parents[1] / "stored" / "format_1.txt")
    large, small = module["main"].body.body
    assert large.data.numpy().tolist() == list(range(64))
    assert small.data.numpy().tolist() == [1, 2]


SYMBOLIC = """
@I.ir_module
class Module:
    @R.function
    def main(n: T.int64, x: R.Tensor((n, "m"), "float32")):
        return R.add(x, R.const([[1.5]]))
"""


@pytest.mark.parametrize("dialect", ["0.25", "0.26", "0.27"])
@pytest.mark.parametrize("package", [True, "tvmscript"])
def test_a_standalone_file_imports(tmp_path, dialect, package):
    module, path = from_source(SYMBOLIC), tmp_path / "net.py"
    path.write_text(module.script(dialect=dialect, standalone=package))
    assert_structural_equal(tvmscript.load(path), module)
    assert_structural_equal(runpy.run_path(str(path))["Module"], module)


def test_a_standalone_file_finds_its_weights(tmp_path):
    tvmscript.save(model(), tmp_path / "net.py", standalone=True)
    assert_structural_equal(runpy.run_path(str(tmp_path / "net.py"))["Module"], model())


def test_convert_moves_between_the_forms(saved):
    inline, again = saved.with_name("inline.py"), saved.with_name("again.py")
    tvmscript.convert(saved, inline, to="0.25", weights=False)
    assert inline.read_text() == model().script(show_meta=True, dialect="0.25") + "\n"
    tvmscript.convert(inline, again, weights=True)
    tvmscript.convert(again, again, to="0.26")
    assert again.with_suffix(".safetensors").exists() and "load_weights" in again.read_text()
    assert_structural_equal(tvmscript.load(again), model())


PROGRAM = '''"""Two kernels."""
import sys
from tvm.script import tir as T

SIZE = 4  # Of both.

@T.prim_func
def first(A: T.Buffer((SIZE,), "int32")):
    for i in range(SIZE):
        with T.block("fill"):
            A[0] = i

# The other one.
@T.prim_func(private=True)
def second(A: T.Buffer((SIZE,), "int32")):
    A[0] = 1

if __name__ == "__main__":
    print(first, sys.argv)
'''


def test_convert_keeps_what_is_around_the_definitions(tmp_path):
    path = tmp_path / "kernels.py"
    path.write_text(PROGRAM)
    result = tvmscript.convert(path, path := tmp_path / "new.py")
    assert (result.dating.latest, result.warnings, result.text) == ("0.23", [], path.read_text())
    for kept in ('"""Two kernels."""', "SIZE = 4  # Of both.", "# The other one.", "print(first, "):
        assert kept in result.text
    for name in ("first", "second"):
        assert_structural_equal(tvmscript.load(path, name=name), from_source(PROGRAM, name=name))
    assert tvmscript.convert(path).text == result.text


def test_convert_keeps_comments_and_expands_no_constant_in_place(tmp_path):
    path, text = tmp_path / "kernels.py", PROGRAM.replace("A[0] = 1", "A[0] = 1  # Why.")
    path.write_text(text)
    with pytest.raises(ScriptError, match="lose SIZE"):
        tvmscript.convert(path, path)
    assert path.read_text() == text
    assert "A[0] = 1  # Why." in tvmscript.convert(path, tmp_path / "new.py").text


def test_convert_writes_nothing_that_reads_back_otherwise(saved, monkeypatch):
    printed, before = conversion.printed, saved.read_text()
    monkeypatch.setattr(conversion, "printed", lambda _, *rest: printed([model(1)], *rest))
    with pytest.raises(ScriptError, match="does not read back"):
        tvmscript.convert(saved, saved)
    assert saved.read_text() == before and names(saved.parent) == ["net.py", "net.safetensors"]
    assert_structural_equal(tvmscript.load(saved), model())


def test_only_a_definition_is_saved(tmp_path):
    with pytest.raises(IRError, match="expected a module"):
        tvmscript.save(relax.const(1), tmp_path / "net.py")
