"""Operators that a model spells out come in whole, and those that only look like them do not."""

import re

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of

NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "root": 2**0.5, "near": 1.414}
NUMBERS |= {"tiny": 1e-5, "cubic": 0.044715, "slope": (2 / np.pi) ** 0.5}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()}
WEIGHTS |= {"w": floats(6), "b": floats(6) + 1, "wide": floats(6, 6)}

GATE = "a = Div(x, root); e = Erf(a); g = Add(e, one)"
NORMAL = (
    "m = ReduceMean<axes = [-1]>(x); d = Sub(x, m); p = Pow(d, two);"
    " v = ReduceMean<axes = [-1]>(p); e = Add(v, tiny); s = Sqrt(e); q = Div(d, s)"
)
LAYER_NORM = f"{NORMAL}; t = Mul(q, w); y = Add(t, b)"
ROOT = "p = Pow(x, two); v = ReduceMean<axes = [-1]>(p); e = Add(v, tiny); s = Sqrt(e)"


def operators(nodes):
    text = f"g (float[n, 6, 6] x) => (float[n, 6, 6] y) {{ {nodes.replace(';', ' ')} }}"
    module = assert_imports(model_of(text, opset=13, **WEIGHTS), [floats(2, 6, 6)])
    return re.findall(r" = R\.([\w.]+)\(", module.script())


@pytest.mark.parametrize(
    "name, nodes",
    [
        ("nn.silu", "s = Sigmoid(x); y = Mul(s, x)"),
        ("nn.gelu", f"{GATE}; t = Mul(x, g); y = Mul(t, half)"),
        ("nn.gelu", f"{GATE}; t = Mul(x, half); y = Mul(t, g)"),
        ("nn.gelu", f"{GATE}; t = Mul(half, g); y = Mul(x, t)"),
        (
            "nn.gelu_tanh",
            "p = Pow(x, three); c = Mul(p, cubic); s = Add(x, c); a = Mul(s, slope); t = Tanh(a);"
            " g = Add(t, one); h = Mul(x, half); y = Mul(h, g)",
        ),
        ("nn.layer_norm", LAYER_NORM),
        ("nn.layer_norm", LAYER_NORM.replace("Pow(d, two)", "Mul(d, d)")),
        (
            "nn.layer_norm",
            LAYER_NORM.replace("[-1]", "[1, 2]").replace("w)", "wide)").replace("b)", "wide)"),
        ),
        ("nn.rms_norm", f"{ROOT}; r = Div(one, s); t = Mul(x, r); y = Mul(w, t)"),
        ("nn.rms_norm", f"{ROOT}; t = Div(x, s); y = Mul(t, w)"),
    ],
)
def test_pieces_become_an_operator(name, nodes):
    assert operators(nodes) == [name]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Abs(x); s = Sigmoid(a); y = Mul(s, x)",
        f"{GATE.replace('root', 'near')}; t = Mul(x, g); y = Mul(t, half)",
        f"{GATE}; t = Mul(x, g); y = Mul(t, two)",
        LAYER_NORM.replace("[-1]", "[1]"),
        LAYER_NORM.replace("[-1]", "[1]", 1),
        LAYER_NORM.replace("w)", "wide)"),
        f"k = Abs(w); {LAYER_NORM.replace('tiny', 'k')}",
    ],
)
def test_what_computes_something_else_stays(nodes):
    assert not [
        name for name in operators(nodes) if name in ("nn.silu", "nn.gelu", "nn.layer_norm")
    ]


def test_a_piece_that_is_read_elsewhere_stays():
    assert operators("s = Sigmoid(x); t = Mul(s, x); y = Add(t, s)") == [
        "sigmoid",
        "nn.silu",
        "add",
    ]


@pytest.mark.parametrize(
    ("rows", "is_whole"), [([0, 3, -1], True), ([0, 4, -1], False), ([1, 3, -1], False)]
)
def test_a_group_norm(rows, is_whole):
    """The last two have rows that are not groups of channels of one image."""
    nodes = "r = Reshape(x, rows) t = InstanceNormalization(r, w, b) y = Reshape(t, back)"
    weights = {"rows": np.array(rows), "back": np.array([2, 6, 4, 5])}
    weights |= {"w": floats(rows[1]), "b": floats(rows[1]) + 1}
    text = f"g (float[2, 6, 4, 5] x) => (float[2, 6, 4, 5] y) {{ {nodes} }}"
    module = assert_imports(model_of(text, opset=13, **weights), [floats(2, 6, 4, 5)])
    assert ("group_norm" in module.script()) == is_whole
