"""The random operators: their distributions, and that they are functions of their seeds."""

import numpy as np
import pytest
from onnx_models import assert_imports, model_of
from results import compiled

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx

COUNT = 100_000


def drawn(text, *inputs):
    """What "numpy" draws, which "c" must too."""
    model = model_of(text)
    values = compiled(from_onnx(model), "numpy")(*inputs)
    assert_imports(model, inputs, wanted=lambda *_: values)
    return values


def test_normal_numbers_are_independent_and_follow_their_seeds():
    a, b, c, d = drawn(
        """g (float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d) {
            a = RandomNormalLike(x)
            b = RandomNormalLike(x)
            c = RandomNormalLike<seed = 3.0, mean = 2.0, scale = 0.5>(x)
            d = RandomNormalLike<seed = 3.0>(x)
        }""",
        np.zeros(COUNT, "float32"),
    )
    np.testing.assert_allclose([a.mean(), a.var(), (a**4).mean() / 3], [0, 1, 1], atol=0.03)
    np.testing.assert_allclose(np.corrcoef([a, b, d, np.roll(a, 1)]), np.eye(4), atol=0.015)
    np.testing.assert_allclose(c, d * 0.5 + 2, atol=1e-6)


@pytest.mark.parametrize("code", [1, 10, 11])
def test_uniform_numbers_fill_their_range_without_its_end(code):
    text = "g () => (y) {{ y = RandomUniform<shape = [{}], dtype = {}, low = 2.0, high = 3.0>() }}"
    values = drawn(text.format(COUNT, code)).astype("float64")
    assert values.min() >= 2 and values.max() < 3
    np.testing.assert_allclose(np.histogram(values, 8, (2, 3))[0], COUNT / 8, rtol=0.04)


def test_classes_are_drawn_with_their_probabilities():
    chances = np.array([[0, 0.25, 0.75, 0], [0.5, 0, 0, 0.5]], "float32")
    with np.errstate(divide="ignore"):
        logits = np.log(chances) + 100
    classes, flips = drawn(
        """g (float[n, 4] x, float[m, 8] p) => (classes, flips) {
            classes = Multinomial<sample_size = 10000>(x)
            flips = Bernoulli(p)
        }""",
        logits,
        np.tile(chances.ravel(), (10000, 1)),
    )
    shares = np.array([np.bincount(row, minlength=4) / len(row) for row in classes])
    for found in (shares, flips.mean(0).reshape(2, 4)):
        np.testing.assert_allclose(found, chances, rtol=0.06)


def test_integers_are_refused():
    with pytest.raises(IRError, match="floats, not int64"):
        from_onnx(model_of("g (int64[2] x) => (y) { y = RandomNormalLike(x) }"))
