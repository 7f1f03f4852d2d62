"""`run`, `compile`, `lower` and `roundtrip`."""

import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tvm_ffi
from commands import EXAMPLES, X, command, function, saved

import tvmscript
from tvmscript import tools
from tvmscript.tools.stages import TVM_STAGES

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
A, B = np.arange(6, dtype="float32").reshape(2, 3), np.full((2, 3), 0.5, "float32")
SUBTRACT = function("return x - layer_0", params=f"{X}, {X.replace('x', 'layer_0')}")
NUMPY = ("--target", "numpy")


@pytest.fixture
def arrays():
    saved("f.py", SUBTRACT)
    for name, array in {"a": A, "b": B, "x": A, "layer_0": B, "wide": A.astype("float64")}.items():
        np.save(name, array)
    np.savez("named", layer_0=B, x=A)
    np.savez("unnamed", A, B)
    safetensors.numpy.save_file({"layer.0": B, "spare": A}, "w.safetensors")
    np.save("objects", np.array([print], object))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-4])


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy", "layer_0.npy x.npy", "b.npy x=a.npy", "named.npz", "unnamed.npz",
        "a.npy w.safetensors", "a.npy --weights w.safetensors",
    ],
)  # fmt: skip
def test_inputs_find_their_parameters(arrays, inputs):
    output = command("run", "f.py", *inputs.split(), *NUMPY, "-o", "out.npy")
    assert "result: float32[2, 3]  [-0.5, 0.5, 1.5, 2.5, 3.5, 4.5]" in output
    np.testing.assert_array_equal(np.load("out.npy"), A - B)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("a.npy", "needs a value for layer_0"),
        ("a.npy b.npy a.npy", "only 2 parameters"),
        ("layer0=b.npy", "did you mean layer_0?"),
        ("x.npy named.npz", "two values"),
        ("wide.npy b.npy", "parameter x"),
        ("objects.npy b.npy", "Python objects"),
        ("cut.npy b.npy", "cannot read cut.npy"),
        ("f.py", "not a .npy"),
        ("-r --size n=3", "no symbolic size n"),
        ("-r --function mian", "did you mean main?"),
        ("-r -o out.txt", "not a .npy"),
    ],
)
def test_bad_inputs(arrays, inputs, message):
    assert message in command("run", "f.py", *inputs.split(), *NUMPY, status=2)


def test_the_first_command_of_the_readme():
    arguments = ["run", EXAMPLES / "encoder.py", "--roundtrip", "--random-inputs", "--size", "n=9"]
    output = command(*arguments, "-o", "c.npy", "--threads", "1", "--repeat", "2", "--profile")
    command(*arguments, "-o", "numpy.npy", *NUMPY)
    assert "structurally equal" in output and "on c with 1 thread," in output
    np.testing.assert_allclose(np.load("c.npy"), np.load("numpy.npy"), atol=1e-3)
    lines = (EXAMPLES / "encoder.py").read_text().splitlines()
    gelu = next(n for n, line in enumerate(lines, 1) if "gelu" in line)
    assert re.search(rf"% +\d+\.\d +\d+% +\d+ K?i?B +1 +matmul_gelu +{gelu}\n", output)
    assert re.search(r"peak: [1-9]\d* GFLOP/s of float32, measured with 1 thread", output)


@pytest.mark.parametrize("stage", ["parsed", "fused"])
def test_random_values_suit_their_uses(stage):
    def drawn(example, seed=0):
        entry = tools.Entry(tools.lower(tvmscript.load(EXAMPLES / example), stage))
        entry.randomize(seed)
        return {param.name: value for param, value in entry.values.items()}

    encoder, classifier = drawn("encoder.py"), drawn("classifier.py")
    assert encoder["tokens"].min() >= 0 and 4000 < encoder["tokens"].max() < 8192
    assert encoder["w_down"].std() == pytest.approx(1536**-0.5, rel=0.05)
    assert classifier["conv1"].std() == pytest.approx((32 * 9) ** -0.5, rel=0.05)
    assert classifier["variance"].min() >= 0.5
    assert (drawn("classifier.py")["head"] == classifier["head"]).all()
    assert (drawn("classifier.py", 1)["head"] != classifier["head"]).any()


def test_scalars_shapes_tuples_and_narrow_floats():
    params = 't: R.Tuple(R.Tensor(("n",), "bfloat16")), s: R.Shape(["n", 2]), k: R.Prim("int64")'
    saved("f.py", function("return t[0], s, k", params=params))
    output = command("run", "f.py", "-r", "--size", "n=3,k=7", *NUMPY)
    assert "result.0: bfloat16[3]" in output and "result.1: (3, 2)\nresult.2: 7\n" in output


def test_a_prim_func_gives_the_buffers_that_it_writes():
    params = 'A: T.Buffer((2, 3), "float32"), S: T.Buffer((2,), "float32")'
    body = ["for i, j in T.grid(2, 3):", "    S[i] = S[i] + A[i, j]"]
    np.save("a", A)
    saved("f.py", function(*body, params=params, decorator="@T.prim_func"))
    assert "S: float32[2]  [3, 12]" in command("run", "f.py", "a.npy", "--repeat", "3", *NUMPY)


def test_a_failing_program_is_a_finding():
    saved("f.py", function("return R.take(x, R.const([5]), axis=0)"))
    assert "main failed" in command("run", "f.py", "-r", *NUMPY, status=1)


def test_trace_points_at_the_first_nan():
    np.save("x", A)
    saved("f.py", function("a = R.log(x)", "b = a - a", "c = R.exp(b)", "return c"))
    output = command("run", "f.py", "x.npy", "--trace", status=1)
    assert "    4 | b: float32[2, 3]  [nan, 0, 0, 0, 0, 0]" in output
    assert "f.py:3:5: note: the first infinity is in a" in output
    assert "f.py:4:5: error: the first NaN is in b" in output


def test_a_compiled_library_holds_its_weights(arrays):
    assert "exporting main" in command("compile", "f.py", "-w", "w.safetensors", "-o", "f.so")
    result = tvm_ffi.load_module(str(Path("f.so").resolve()))["main"](A)
    np.testing.assert_array_equal(np.from_dlpack(result), A - B)
    command("compile", "f.py", "--mcpu", "no-such-processor", "-o", "g.so", status=2)
    assert not Path("g.so").exists()


@pytest.mark.parametrize("stage", ["parsed", "linked", "scheduled", *TVM_STAGES, "FoldConstant"])
def test_each_stage_round_trips_and_computes_the_same(stage):
    body = [
        "with R.dataflow():",
        "    y = R.nn.softmax(R.exp(x) + x)",
        "    R.output(y)",
        "return y",
    ]
    np.save("x", A)
    command("lower", saved("f.py", function(*body)), "--stage", stage, "-o", "lowered.py")
    command("run", "lowered.py", "x.npy", "--roundtrip", "-o", "y.npy", *NUMPY)
    weights = np.exp(np.exp(A.astype("float64")) + A)
    expected = weights / weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-6)
    has_kernels = "T.prim_func" in Path("lowered.py").read_text()
    assert has_kernels == (stage not in ("parsed", "linked", "simplified", "FoldConstant"))


def test_the_last_stage_is_c():
    assert "#include" in command("lower", "-", "--stage", "source", stdin=SUBTRACT)
    assert "did you mean fused?" in command("lower", "-", "-s", "fuse", stdin=SUBTRACT, status=2)


def test_roundtrip_fails_if_the_printer_does(monkeypatch):
    assert "round-trips" in command("roundtrip", EXAMPLES / "encoder.py")
    monkeypatch.setattr("tvmscript.printer.code_of", lambda *_: SUBTRACT.replace("- ", "+ "))
    assert "does not round-trip" in command("roundtrip", "-", stdin=SUBTRACT, status=1)


@pytest.mark.parametrize("name", ["file", "allow_pickle"])
def test_an_npz_file_holds_arrays_of_any_name(name, tmp_path):
    tools.write_arrays({name: np.arange(3)}, tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as found:
        assert found[name].tolist() == [0, 1, 2]
