"""RNN, GRU and LSTM: what ONNX's own cases leave out."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_imports, floats, model_of
from results import assert_same, compiled

import tvmscript
from tvmscript.backend.driver import lowered, scheduler_for
from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

UNITS, GATES = 5, {"RNN": 1, "GRU": 3, "LSTM": 4}


def weights(kind, count):
    width = GATES[kind] * UNITS
    shapes = {"w": (width, 2), "r": (width, UNITS), "b": (2 * width,)}
    return {name: floats(count, *shape) / 2 for name, shape in shapes.items()}


def layer(kind, attrs="", count=1, inputs=""):
    return model_of(
        f"""g (float[t, n, 2] x {", int32[n] lengths, float[2, n, 5] h" * bool(inputs)}) => (y, end)
        {{ y, end = {kind}<hidden_size = {UNITS} {attrs}>(x, w, r, b {inputs}) }}""",
        **weights(kind, count),
    )


@pytest.mark.parametrize(
    ("kind", "attrs"), [("RNN", ""), ("GRU", ", linear_before_reset = 1"), ("LSTM", "")]
)
def test_each_sequence_runs_to_its_own_length_in_both_directions(kind, attrs):
    def one_way(direction, x, h):
        text = (
            f"g (x, h) => (y, end) {{ y, end = {kind}<hidden_size = 5 {attrs}>(x, w, r, b, , h) }}"
        )
        own = {name: each[direction][None] for name, each in weights(kind, 2).items()}
        return ReferenceEvaluator(model_of(text, **own)).run(None, {"x": x, "h": h})

    def wanted(x, lengths, h):
        y, end = np.zeros((len(x), *h.shape), "float32"), np.zeros_like(h)
        for row in np.flatnonzero(lengths):
            for way, order in enumerate((1, -1)):
                given = x[: lengths[row], row, None][::order], h[way, row][None, None]
                steps, last = one_way(way, *given)
                y[: lengths[row], way, row], end[way, row] = steps[::order, 0, 0], last[0, 0]
        return y, end

    assert_imports(
        layer(kind, f'{attrs}, direction = "bidirectional"', 2, ", lengths, h"),
        *(
            [floats(t, n, 2), np.arange(n, dtype="int32") % (t + 1), floats(2, n, UNITS)]
            for t, n in [(0, 1), (2, 0), (4, 22)]
        ),
        wanted=wanted,
    )


def test_each_direction_takes_its_own_activation_and_parameters():
    def wanted(x):
        w, r, b = weights("RNN", 2).values()
        functions = [lambda v: np.where(v < 0, v / 4, v), lambda v: 2 * v + 0.5]
        y = np.zeros((len(x), 2, x.shape[1], UNITS), "float32")
        for way, function in enumerate(functions):
            h = y[0, way]
            for time in range(len(x))[:: 1 - 2 * way]:
                total = x[time] @ w[way].T + h @ r[way].T + b[way, :UNITS] + b[way, UNITS:]
                h = y[time, way] = function(total.clip(-1, 1))
        return y, np.stack([y[-1, 0], y[0, 1]])

    attrs = """, direction = "bidirectional", activations = ["LeakyRelu", "Affine"], clip = 1.0,
        activation_alpha = [0.25, 2.0], activation_beta = [0.5]"""
    assert_imports(layer("RNN", attrs, 2), [floats(3, 2, 2)], wanted=wanted)


def test_tiles_are_as_wide_as_the_targets_vectors():
    module, x = from_onnx(layer("LSTM")), floats(3, 7, 2)
    narrow = lowered(module, "c -vector-width=128").module.script()
    assert set(re.findall(r"float32x\d+", narrow)) == {"float32x4"}
    lanes = scheduler_for("c").registers.size // 4
    assert f"total: T.float32x{lanes}" in lowered(module, "c").module.script()
    assert_same(compiled(module, "c -vector-width=128")(x), compiled(module, "numpy")(x))


def test_only_a_named_release_refuses_the_operator(tmp_path):
    module = from_onnx(layer("GRU"))
    with pytest.raises(IRError, match=r"cannot express R\.nn\.gru"):
        module.script(dialect="0.27")
    tvmscript.save(module, tmp_path / "gru.py")
    tvmscript.ir.assert_structural_equal(module, tvmscript.load(tmp_path / "gru.py"))


@pytest.mark.parametrize(
    ("attrs", "count", "message"),
    [
        (', direction = "sideways"', 1, "direction"),
        (', activations = ["Tanh"]', 1, "needs 3 activations"),
        (', activations = ["Tanh", "Tanh", "Gelu"]', 1, "activations"),
        ("", 2, "must be 1, not 2"),
    ],
)
def test_a_bad_layer_is_refused(attrs, count, message):
    with pytest.raises(IRError, match=message):
        from_onnx(layer("LSTM", attrs, count))
