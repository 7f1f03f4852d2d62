"""The tensors of a large weights file, which are read and checked when they are first used."""

import copy
import gc
import os
import pickle
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from commands import command
from stored_models import flip, model, seed_of

import tvmscript
from tvmscript import ScriptError, tools
from tvmscript.ir import IRError, assert_structural_equal, structural_equal, structural_hash
from tvmscript.ir.data import StoredBytes
from tvmscript.metadata import weights_reading

WEIGHTS, BETWEEN_SAMPLES = Path("net.safetensors"), -1000


@pytest.fixture(autouse=True)
def dump(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(weights_reading, "READ_AT_ONCE", 0)
    tvmscript.save(model(), "net.py")


def tensors(module):
    return [constant.data for constant in module["main"].body.body[:2]]


def overwrite():
    tvmscript.save(model(1), "other.py")
    shutil.copyfile("other.safetensors", WEIGHTS)


DAMAGES = [overwrite, lambda: WEIGHTS.write_bytes(b""), lambda: flip(WEIGHTS, BETWEEN_SAMPLES)]
USES = {
    "numpy": lambda module: [data.numpy() for data in tensors(module)],
    "equal": lambda module: structural_equal(module, model()),
    "hash": structural_hash,
    "print": lambda module: module.script(show_meta=True),
    "pickle": pickle.dumps,
    "diff": lambda module: tools.diff(model(), module),
    "run": lambda module: tools.run(tools.Entry(module), "numpy"),
    "compile": lambda module: tools.run(tools.Entry(module), "c"),
}


def test_opening_printing_and_counting_read_no_tensor():
    module = tvmscript.load("net.py")
    module.script(), tools.info(module), tvmscript.save(module, "again.py")
    assert all(isinstance(data.content, StoredBytes) for data in tensors(module))


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_before_the_first_use_is_an_error(damage, use):
    module = tvmscript.load("net.py")
    damage()
    for _ in range(2):
        with pytest.raises((IRError, tools.RunError), match=r"net\.safetensors: \w+ has changed"):
            USES[use](module)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_after_it_changes_nothing(damage, use):
    module = tvmscript.load("net.py")
    USES[use](module)
    damage()
    assert_structural_equal(module, model())


@pytest.mark.parametrize("verify", [True, False])
def test_a_verified_or_small_file_is_owned_at_once(verify, monkeypatch):
    monkeypatch.setattr(weights_reading, "READ_AT_ONCE", 0 if verify else 1 << 20)
    module = tvmscript.load("net.py", verify=verify)
    flip(WEIGHTS, BETWEEN_SAMPLES)
    assert_structural_equal(module, model())
    with pytest.raises(ScriptError, match="has changed"):
        tvmscript.load("net.py", verify=verify)


def test_damage_is_found_by_check_and_is_never_saved():
    tvmscript.save(model(1), "other.py")
    flip(WEIGHTS, BETWEEN_SAMPLES)
    assert "has changed" in command("check", "net.py", status=1)
    assert "has changed" in command("convert", "net.py", "--to", "0.26", "-o", "other.py", status=2)
    with pytest.raises(IRError, match="has changed"):
        tvmscript.save(tvmscript.load("net.py"), "other.py")
    assert seed_of("other.py") == 1


@pytest.mark.parametrize("is_linked", [False, True])
def test_an_unused_module_outlives_its_file(is_linked):
    for name in ("net.py", "net.safetensors") if is_linked else ():
        os.link(name, f"linked_{name}")
    modules = [tvmscript.load("net.py") for _ in range(2)]
    tvmscript.save(modules[0], "net.py")
    tvmscript.save(model(1), "net.py")
    WEIGHTS.unlink()
    for module in modules:
        assert_structural_equal(module, model())


def test_copies_equality_and_hashes_agree_with_tensors_in_memory():
    def fresh():
        return tvmscript.load("net.py")

    assert structural_hash(fresh()) == structural_hash(model())
    assert {*tensors(fresh()), *tensors(fresh())} == set(tensors(model()))
    assert tensors(fresh())[0] != tensors(fresh())[1]
    copies = pickle.loads(pickle.dumps(fresh())), copy.deepcopy(fresh())
    WEIGHTS.write_bytes(b"")
    for each in copies:
        assert_structural_equal(each, model())
    assert not tensors(copies[0])[0].numpy().flags.writeable


def test_threads_read_at_once():
    tvmscript.save(expected := model(size=1 << 20), "net.py")
    shared = tensors(tvmscript.load("net.py")) * 4
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda data: bytes(data.raw), shared))
    assert found == [bytes(data.raw) for data in tensors(expected)] * 4


def test_the_file_is_closed_when_nothing_needs_it():
    def open_files():
        return len(os.listdir("/dev/fd"))

    gc.collect()
    gc.disable()
    try:
        before, module = open_files(), tvmscript.load("net.py")
        assert open_files() == before + 1
        del module
        assert open_files() == before
        USES["numpy"](module := tvmscript.load("net.py"))
        verified = tvmscript.load("net.py", verify=True)
        flip(WEIGHTS, -1)
        with pytest.raises(ScriptError):
            tvmscript.load("net.py")
        assert open_files() == before
    finally:
        gc.enable()


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_again_holds_no_tensor_and_converting_holds_each_once():
    size, relax = 2 << 20, tvmscript.relax
    constants = [model(seed, size // 4)["main"].body.body[0] for seed in range(12)]
    tvmscript.save(relax.Function([], relax.Tuple([*constants, *constants])), "net.py")
    assert peak_of(lambda: tvmscript.save(tvmscript.load("net.py"), "net.py")) < 3 * size
    assert peak_of(lambda: tvmscript.convert("net.py", "old.py", to="0.26")) < 16 * size
