"""A module that has been imported or lowered once is not again, and never comes back changed."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx
import pytest
from native import run_python
from onnx_models import floats, model_of
from results import assert_same
from tiers import RUNNING, entered, on_gpu

import tvmscript
from tvmscript import relax
from tvmscript.backend import driver, module_cache
from tvmscript.importers.onnx import model as importer
from tvmscript.importers.onnx.table import CONVERTERS, Converter
from tvmscript.ir.errors import IRError
from tvmscript.ops.registry import find_operator
from tvmscript.transform import legalize

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

WEIGHT, X = floats(256, 128) / 16, floats(3, 256)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Only the modules start anew. The C compiler's results stay, which keeps the tests quick."""
    monkeypatch.delenv("TVMSCRIPT_MODULE_CACHE")
    monkeypatch.setattr(module_cache, "cache_directory", lambda: tmp_path)
    return tmp_path / "modules"


@contextmanager
def from_the_cache():
    with (
        mock.patch.object(driver, "_artifact", None),
        mock.patch.object(importer, "from_file", None),
    ):
        yield


def layer(weight=WEIGHT, name="x"):
    bb, x = relax.BlockBuilder(), relax.Var(name, relax.TensorType(X.shape, "float32"))
    with bb.function("main", [x]):
        bb.emit_func_output(relax.op.nn.relu(relax.op.matmul(x, relax.const(weight))))
    return bb.get()


def check(module, weight=WEIGHT, target="c"):
    built = tvmscript.compile(module, target)
    assert_same(built(X).numpy(), np.maximum(X @ weight, 0))
    return built


def saved(weight=WEIGHT, activation="Relu", **options):
    text = f"""g (float[batch, 256] x) => (float[batch, ?] y) {{
        turned = Transpose(weight)
        product = MatMul(x, turned)
        y = {activation}(product)
    }}"""
    onnx.save(model_of(text, weight=weight.T.copy()), "model.onnx", **options)
    return "model.onnx"


def test_an_equal_module_is_not_lowered_again():
    first = check(layer())
    with from_the_cache():
        second = check(layer())
    assert second.inspect_source() == first.inspect_source()
    second.export_library("layer.so")
    assert_same(tvmscript.runtime.load_module("layer.so")["main"](X).numpy(), first(X).numpy())


def test_weights_names_and_targets_are_told_apart():
    check(layer())
    other = WEIGHT.copy()
    other[-1, -1] += 100
    check(layer(other), other)
    assert "MOST_CORES 1" in check(layer(), target="c -num-cores=1").inspect_source()
    with pytest.raises(TypeError, match="parameter pixels"):
        check(layer(name="pixels"))(1)


def test_a_registered_legalizer_is_obeyed(monkeypatch):
    check(layer())
    monkeypatch.setitem(legalize.REGISTERED, "relax.nn.relu", lambda _, call: call.args[0])
    assert_same(tvmscript.compile(layer(), "c")(X).numpy(), X @ WEIGHT)


@pytest.mark.parametrize("is_users_operator", [False, True])
def test_a_users_lowering_is_neither_skipped_nor_kept(is_users_operator, folder):
    check(layer())
    relu, entries = find_operator("relax.nn.relu"), set(folder.iterdir())
    rule = (lambda data: data) if is_users_operator else relu.rule
    with mock.patch.multiple(relu, rule=rule, lower=lambda _, data: data):
        assert_same(tvmscript.compile(layer(), "c")(X).numpy(), X @ WEIGHT)
    assert set(folder.iterdir()) == entries


def test_another_release_has_entries_of_its_own(folder, monkeypatch):
    check(layer())
    monkeypatch.setattr(module_cache, "_own_code", lambda: "another")
    check(layer())
    assert len(list(folder.iterdir())) == 2


def test_nothing_is_kept_once_the_sources_have_changed(folder, monkeypatch):
    monkeypatch.setattr(module_cache, "LOADED_AT", 0)
    check(layer())
    assert not folder.exists()


def test_a_damaged_entry_is_not_used(folder):
    sections = [memoryview(b"first"), memoryview(b""), memoryview(bytes(range(9)))]
    module_cache.store("key", sections)
    assert [each.tobytes() for each in module_cache.fetch("key")] == sections
    whole = (folder / "key").read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for damaged in (*flipped, *(whole[:at] for at in range(len(whole))), whole + b"0"):
        (folder / "key").write_bytes(damaged)
        assert module_cache.fetch("key") is None
    (folder / "other").write_bytes(whole)
    assert module_cache.fetch("other") is None


def test_a_loaded_module_does_not_depend_on_its_entry(folder):
    check(layer())
    with from_the_cache():
        built = tvmscript.compile(layer(), "c")
    (entry,) = folder.iterdir()
    with entry.open("r+b") as file:
        file.write(bytes(entry.stat().st_size))
    assert_same(built(X).numpy(), check(layer())(X).numpy())


def test_damaged_weights_are_refused_even_if_the_right_ones_are_cached(monkeypatch):
    monkeypatch.setattr("tvmscript.metadata.weights_reading.READ_AT_ONCE", 0)
    tvmscript.save(layer(), "net.py")
    check(tvmscript.load("net.py"))
    module, compiled = tvmscript.load("net.py"), tvmscript.load("net.py")
    with from_the_cache():
        check(compiled)
    with open("net.safetensors", "r+b") as file:
        file.seek(-40_001, os.SEEK_END)
        file.write(b"damage")
    with pytest.raises(IRError, match="has changed"):
        check(module)
    check(compiled, target="numpy")  # It has held its weights since it was compiled.


def test_readers_and_writers_at_once():
    def turn(number):
        module_cache.store("key", [memoryview(bytes([number]) * 5_000_000)])
        return len(set(module_cache.fetch("key")[0][::999]))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(turn, range(8))) == {1}


def test_the_cache_is_bounded_and_drops_the_least_recently_used(folder, monkeypatch):
    monkeypatch.setenv("TVMSCRIPT_MODULE_CACHE", "1")
    for number in range(6):
        module_cache.store(str(number), [memoryview(bytes(300_000))])
        os.utime(folder / str(number), (number, number))
        assert module_cache.fetch("0")
    module_cache.store("large", [memoryview(bytes(600_000))])
    assert sorted(each.name for each in folder.iterdir()) == ["0", "4", "5"]


def test_small_entries_are_bounded_in_number(folder, monkeypatch):
    monkeypatch.setattr(module_cache, "_MOST_ENTRIES", 4)
    for number in range(6):
        module_cache.store(str(number), [memoryview(b"small")])
    assert len(list(folder.iterdir())) == 4


@pytest.mark.parametrize("tier", RUNNING)
def test_a_module_for_a_gpu(tier):
    with entered(tier):
        first = tvmscript.compile(layer(), "cuda")
        with from_the_cache():
            second = tvmscript.compile(layer(), "cuda")
        assert second.inspect_source() == first.inspect_source() and not second.on_host
        assert_same(second(on_gpu(X)).numpy(), np.maximum(X @ WEIGHT, 0))


def test_a_cache_that_is_off_or_cannot_be_written(folder, monkeypatch):
    folder.touch()
    check(layer())
    folder.unlink()
    monkeypatch.setenv("TVMSCRIPT_MODULE_CACHE", "0")
    check(tvmscript.load(saved()))
    assert not folder.exists()


def test_a_file_is_imported_once(folder):
    first = tvmscript.load(saved())
    with from_the_cache():
        second = tvmscript.load("model.onnx")
    assert second.script(show_meta=True) == first.script(show_meta=True)
    check(first)
    with from_the_cache():
        check(second)


def test_a_file_that_has_changed_is_imported_again():
    first = tvmscript.load(saved())
    check(tvmscript.load(saved(-WEIGHT)), -WEIGHT)
    assert "tanh" in tvmscript.load(saved(activation="Tanh")).script()
    assert "(5, 256)" in tvmscript.importers.onnx.load_onnx(saved(), {"batch": 5}).script()
    check(first)


def test_external_data_is_read_again():
    tvmscript.load(saved(save_as_external_data=True, location="data"))
    (-WEIGHT.T).copy().tofile("data")
    check(tvmscript.load("model.onnx"), -WEIGHT)


def test_a_users_converter_is_obeyed(monkeypatch):
    tvmscript.load(saved())
    monkeypatch.setitem(CONVERTERS, ("", "Relu"), Converter(lambda x: x))
    assert "relu" not in tvmscript.load("model.onnx").script()


def test_a_second_process_neither_imports_nor_lowers(tmp_path):
    program = (
        "import sys, tvmscript; tvmscript.compile(tvmscript.load('model.onnx'), 'c');"
        "print([name in sys.modules for name in ('onnx', 'tvmscript.backend.lowering')])"
    )
    saved()
    settings = {"TVMSCRIPT_CACHE": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    outputs = [run_python("-c", program, **settings).strip() for _ in range(2)]
    assert outputs == ["[True, True]", "[False, False]"]
