"""Random inputs for models whose free axes cannot all have one size."""

import numpy as np
import pytest
from onnx_models import model_of

from tvmscript import tools
from tvmscript.relax.frontend.onnx import from_onnx

DECODER = """g (int64[1, new] ids, int64[1, total] mask, int8[1, past, 1] cache) => (float y) {
    old = Cast<to = 1>(cache)
    tokens = Cast<to = 1>(ids)
    rows = Unsqueeze(tokens, two)
    keys = Concat<axis = 1>(old, rows)
    scores = Squeeze(keys, two)
    kept = Cast<to = 1>(mask)
    y = Mul(scores, kept)
}"""


def drawn(model, shapes=None, **sizes):
    entry = tools.Entry(from_onnx(model, shapes))
    entry.set_sizes(sizes)
    entry.randomize()
    (y,) = tools.run(entry, "numpy").results.values()
    return entry, y


@pytest.mark.parametrize(
    ("shapes", "sizes", "length"),
    [
        (None, {}, 32),
        (None, {"past": 3}, 19),
        ({"ids": [1, 1], "cache": [1, 40, 1]}, {}, 41),
        ({"ids": [1, 5], "cache": [1, 0, 1]}, {}, 5),
    ],
)
def test_a_mask_covers_the_cache_and_the_new_tokens(shapes, sizes, length):
    entry, y = drawn(model_of(DECODER, two=np.array([2])), shapes, **sizes)
    assert y.shape == (1, length)
    assert entry.values[entry.parameter("mask")].tolist() == [[1] * length]


def test_a_size_grows_until_the_windows_fit():
    model = model_of(
        """g (float[batch, 1, samples] x) => (float y) {
            frames = Conv<strides = [20]>(x, w)
            y = MaxPool<kernel_shape = [4]>(frames)
        }""",
        w=np.ones((1, 1, 40), "float32"),
    )
    entry, y = drawn(model)
    assert {var.name: size for var, size in entry.sizes.items()} == {"batch": 16, "samples": 128}
    assert y.shape == (16, 1, 2)
