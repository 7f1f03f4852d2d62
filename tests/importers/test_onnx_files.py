"""ONNX files, in `load` and the commands."""

import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import command
from onnx_models import floats, model_of
from results import assert_same, compiled

import tvmscript
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

WEIGHT, X = floats(256, 128) / 16, floats(3, 256)
WANTED = np.maximum(X @ WEIGHT, 0)


def network(weight=WEIGHT, activation="Relu"):
    text = f"""g (float[batch, {len(weight)}] pixels) => (float[batch, ?] scores) {{
        product = MatMul(pixels, weight)
        scores = {activation}(product)
    }}"""
    return model_of(text, weight=weight)


def saved(path="model.onnx", model=None, data=None):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model or network(), path, save_as_external_data=bool(data), location=data)
    return path


@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_a_file_gives_the_module_of_its_model(data):
    module = tvmscript.load(saved("folder/model.onnx", data=data))
    assert list(module["main"].attrs["output_names"]) == ["scores"]
    module["main"] = module["main"].without_attr("output_names")
    tvmscript.ir.assert_structural_equal(module, from_onnx(network()))


@pytest.mark.parametrize("data", [None, "weights.bin"])
def test_a_weight_is_held_once(data):
    weight = np.ones((2048, 2048), "float32")
    path = saved(model=network(weight), data=data)
    tvmscript.load(saved("first.onnx"))
    tracemalloc.start()
    try:
        tvmscript.load(path)
        assert weight.nbytes < tracemalloc.get_traced_memory()[1] < 1.2 * weight.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("place", ["../outside.bin", "{absolute}", "link.bin", "absent.bin"])
def test_external_data_comes_only_from_the_folder_of_the_model(place):
    path = saved("folder/model.onnx", data="weights.bin")
    outside = Path("folder/weights.bin").rename("outside.bin").resolve()
    Path("folder/link.bin").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = place.format(absolute=outside)
    Path(path).write_bytes(model.SerializeToString())
    with pytest.raises(IRError, match="the tensor 'weight' cannot be read"):
        tvmscript.load(path)


def test_external_data_that_is_cut_short_is_an_error():
    path = saved(data="weights.bin")
    Path("weights.bin").write_bytes(Path("weights.bin").read_bytes()[:-4])
    with pytest.raises(IRError, match="the tensor 'weight' cannot be read"):
        tvmscript.load(path)


def test_a_model_without_its_external_data_says_how_to_load_it():
    with pytest.raises(IRError, match="is in another file"):
        from_onnx(onnx.load(saved(data="weights.bin"), load_external_data=False))


def test_a_file_that_is_cut_short_is_an_error():
    model = network()
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for end in [*range(200), len(whole) // 2, len(whole) - 1]:
        Path("cut.onnx").write_bytes(whole[:end])
        with pytest.raises(IRError, match=r"cut\.onnx: this is not a whole ONNX model"):
            tvmscript.load("cut.onnx")


def test_a_weight_with_too_few_elements_is_an_error():
    model = network()
    model.graph.initializer[0].dims[1] += 1
    with pytest.raises(IRError, match="the tensor 'weight' cannot be read"):
        tvmscript.load(saved(model=model))


def test_a_pointer_to_large_file_storage_is_not_a_model():
    Path("model.onnx").write_text("version 1\noid sha256:4d7a\nsize 12345\n")
    assert "not a whole ONNX model" in command("info", "model.onnx", status=2)


@pytest.mark.parametrize("target", ["numpy", "c"])
def test_run_names_inputs_and_results_as_the_model_does(target):
    np.savez("inputs.npz", pixels=X)
    command("run", saved(), "--target", target, "inputs.npz", "-o", "results.npz")
    assert_same(np.load("results.npz")["scores"], WANTED)


def test_run_makes_up_inputs_of_the_given_size():
    assert "scores: float32[5, 128]" in command(
        "run", saved(), "--random-inputs", "--size", "batch=5"
    )


def test_a_profile_names_the_nodes():
    model = network()
    model.graph.node[0].name, model.graph.node[1].name = "/dense/MatMul", "/act\x1b[2J"
    output = command("run", saved(model=model), "--random-inputs", "--profile")
    assert "matmul_relu  /dense/MatMul, /act" in output and "\x1b" not in output


def test_a_size_must_name_a_free_axis():
    output = command("info", saved(), "--size", "bacth=5", status=2)
    assert "no free axis bacth" in output and "batch" in output


def test_convert_writes_text_and_a_weights_file():
    command("convert", saved(), "-o", "model.py", "--size", "batch=3")
    text = Path("model.py").read_text()
    assert "pixels: R.Tensor((3, 256)" in text and len(text) < 2000
    assert_same(compiled(tvmscript.load("model.py"), "c")(X), WANTED)


def test_compile_exports_a_library():
    command("compile", saved(), "-o", "model.so")
    assert_same(tvmscript.runtime.load_module("model.so")["main"](X).numpy(), WANTED)


def test_info_graph_and_roundtrip_read_a_model():
    assert "matmul" in command("info", saved())
    assert "pixels" in command("graph", "model.onnx")
    command("roundtrip", "model.onnx")


def test_diff_compares_models():
    command("diff", saved(), saved("same.onnx", data="weights.bin"))
    other = saved("other.onnx", network(activation="Tanh"))
    assert "tanh" in command("diff", "model.onnx", other, status=1)


@pytest.mark.parametrize("output", ["model.onnx", "weights.bin", "other.onnx"])
def test_text_never_takes_the_place_of_a_model_or_its_data(output):
    saved(data="weights.bin")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command("convert", "model.onnx", "-o", output, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("name", ["net.pt2", "net.pth"])
def test_a_pickle_is_not_opened(name):
    Path(name).write_bytes(b"PK")
    assert "pickles" in command("run", name, status=2)
