"""`--precision` on `run`, `compile` and `convert`."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm_ffi
from commands import command, function, saved
from onnx_models import model_of
from results import compiled

import tvmscript
from tvmscript import tools
from tvmscript.ir import assert_structural_equal
from tvmscript.relax.transform import Quantize

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
X, W = (np.random.default_rng(rows).standard_normal((rows, 64), np.float32) for rows in (20, 64))
PARAMS = 'x: R.Tensor(("n", 64), "float32"), w: R.Tensor((64, 64), "float32")'


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    saved("f.py", function("return R.matmul(x, w)", params=PARAMS))
    onnx.save(
        model_of("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=W), "m.onnx"
    )
    np.save("x", X)
    np.savez("w", w=W)


def quantized(precision, calibration=None):
    return Quantize(precision, calibration)(tvmscript.load("m.onnx"))


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
@pytest.mark.parametrize("model", ["m.onnx", "f.py --weights w.npz"])
def test_run_reports_the_distance(precision, model):
    options = f"--precision {precision} --calibration x.npy --target numpy -o y.npy"
    output = command("run", *model.split(), "x.npy", *options.split())
    found = np.load("y.npy")
    np.testing.assert_array_equal(found, compiled(quantized(precision, [[X]]), "numpy")(X))
    reported = re.search(r"beside full precision: relative distance (\S+),", output)[1]
    wanted = np.linalg.norm(found - X @ W) / np.linalg.norm(X @ W)
    assert float(reported) == pytest.approx(wanted, rel=0.01)


def test_distances_of_other_results():
    masked = np.array([3, 4, -np.inf, np.nan])
    assert tools.distance(masked + [0, 1, 0, 0], masked).startswith("relative distance 0.2,")
    assert "nan" in tools.distance(masked[::-1], masked)
    assert tools.distance(np.arange(4), np.zeros(4, int)) == "3 of 4 elements differ"


def test_compile():
    command("compile", "f.py", "--weights", "w.npz", "--precision", "int4", "-o", "m.so")
    found = np.from_dlpack(tvm_ffi.load_module("./m.so")["main"](X))
    np.testing.assert_allclose(found, compiled(quantized("int4"), "numpy")(X), atol=0.02)


def test_convert_takes_models_and_dumps():
    command("convert", "m.onnx", "-o", "m.py")
    for source in ("m.onnx", "m.py"):
        command("convert", source, "--precision", "int8", "--calibration", "x.npy", "-o", "q.py")
        assert_structural_equal(tvmscript.load("q.py"), quantized("int8", [[X]]))
        assert Path("q.safetensors").stat().st_size < W.nbytes / 3


@pytest.mark.parametrize("output", ["--in-place", "-o m.py", "-o m.safetensors", "-o m.txt"])
def test_convert_keeps_the_exact_weights(output):
    command("convert", "m.onnx", "-o", "m.py")
    command(
        "convert", "m.py", "--precision", "int8", *output.split(), status=2 * ("txt" not in output)
    )
    assert_structural_equal(tvmscript.load("m.py"), tvmscript.load("m.onnx"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run f.py x.npy w.npz --precision int8", "no product, convolution or embedding has"),
        ("compile f.py --precision int8 -o m.so", "--weights"),
        ("run m.onnx x.npy --calibration x.npy", "--calibration needs --precision"),
        ("run m.onnx x.npy --precision int3", "'int3' is not one of"),
        ("compile m.onnx --precision int8 --calibration x.npy -o x.npy", "would replace"),
    ],
)
def test_refusals(arguments, message):
    assert message in command(*arguments.split(), status=2)
