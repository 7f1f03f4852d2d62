"""What test_memory.py runs under AddressSanitizer: the C++ cases, and generated code."""

import os
import re
import sys

import numpy as np
import pytest
from native import PACKED_CASES, SANITIZE, compiled

from tvmscript import runtime

# Sizes that fill no tile or vector, so that every kernel has edges to get wrong.
NETWORK = """
@R.function
def main(
    image: R.Tensor((1, 5, 9, 11), "float32"),
    filters: R.Tensor((7, 5, 3, 3), "float32"),
    rows: R.Tensor(("n", 19), "float32"),
    weight: R.Tensor((19, 21), "float32"),
):
    pooled = R.nn.max_pool2d(R.nn.relu(R.nn.conv2d(image, filters, padding=1)), 2, 2)
    scores = R.nn.softmax(R.matmul(rows, weight))
    return (pooled, R.cumsum(R.permute_dims(scores), 0), R.sort(R.concat((rows, rows))))
"""


def cases():
    runtime.register_global_func("test.python_identity", lambda value: value)
    flags = {"extra_cflags": ["-O0", SANITIZE], "extra_ldflags": [SANITIZE]}
    library = runtime.cpp.load("packed_cases", sources=PACKED_CASES, **flags)
    for name in re.findall(r"^CASE\((\w+)\)", PACKED_CASES.read_text(), re.M):
        library[name]()
    native, reference = compiled(NETWORK), compiled(NETWORK, "numpy")
    for n in (0, 1, 13):
        shapes = [(1, 5, 9, 11), (7, 5, 3, 3), (n, 19), (19, 21)]
        args = [np.random.default_rng(n).normal(size=shape).astype("float32") for shape in shapes]
        args[3] = np.asfortranarray(args[3])
        for found, wanted in zip(native(*args), reference(*args)):
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), atol=1e-4)
        with pytest.raises(ValueError):
            native(*args[:3], args[2])


def overflow():
    """Shows that the sanitizer does watch generated code: the tensor is smaller than it says."""
    claimed = np.lib.stride_tricks.as_strided(np.ones(1000, "float32"), (1100,))
    compiled('@R.function\ndef main(x: R.Tensor(("n",), "float32")):\n    return R.sum(x)')(claimed)


if __name__ == "__main__":
    del os.environ["LD_PRELOAD"]  # The compilers need not be watched.
    {"cases": cases, "overflow": overflow}[sys.argv[1]]()
