"""The CPU's schedules for large shapes, which samples and generated networks are too small for."""

import platform

import numpy as np
import pytest
from kernel_cases import Case, attention, weight
from results import assert_same, compiled

import tvmscript
from tvmscript.script import relax as R

TARGETS = ["c", "c -mcpu=x86-64"] if platform.machine() == "x86_64" else ["c"]


def convolution(shape, outputs, dilation=1, groups=1):
    conv = getattr(R.nn, f"conv{(rank := len(shape) - 2)}d")
    filters = weight(outputs, shape[1] // groups, *[3] * rank)
    return Case(lambda x: conv(x, filters, 1, dilation, dilation, groups), shape)


# Each with a name that is in the C of the schedule that it is meant for.
WINOGRAD = {
    "many patches": (convolution((1, 24, 45, 43), 40), "patches"),
    "few patches": (convolution((1, 70, 13, 14), 50), "patches"),
    "a symbolic batch": (convolution(("m", 32, 8, 9), 33), "patches"),
    "a volume": (convolution((1, 32, 3, 9, 10), 64), "patches"),
    "dilated": (convolution((1, 40, 23, 26), 48, dilation=(2, 3)), "patches"),
    "dilated, of any size": (convolution((1, 64, "n", "m"), 32, dilation=2), "patches"),
    "a dilated line": (convolution((2, 128, 301), 128, dilation=5), "patches"),
    "in groups": (convolution((2, 150, 13, 14), 120, groups=3), "patches"),
    "in groups, of any size": (convolution((1, 128, "n", "m"), 128, 2, groups=2), "patches"),
    "a volume in groups": (convolution((1, 64, 3, 9, 10), 96, groups=2), "patches"),
    "heavy weights on many patches": (convolution((1, 370, 20, 21), 380), "patches"),
    "wide": (convolution((1, 263, 13, 17), 271), "filters"),
    "wide, on a line": (convolution((1, 541, 150), 510), "filters"),
}
LARGE = {
    "a deep product": Case(lambda x: R.linear(x, weight(70, 5003), weight(70)), (37, 5003)),
    "a product in bands": Case(R.matmul, (701, 515), (515, 333)),
    "any number of rows": Case(lambda x: R.nn.gelu(R.linear(x, weight(300, 257))), ("n", 257)),
    "attention": Case(attention, (3, "n", 20), (3, "keys", 20), (3, "keys", 17)),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", LARGE)
def test_large_shapes(name, target):
    function = LARGE[name].function()
    for args in LARGE[name].arguments():
        assert_same(compiled(function, target)(*args), compiled(function, "numpy")(*args))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_keeps_infinities_and_nan_in_their_windows(name, target):
    case, mark = WINOGRAD[name]
    function = case.function()
    assert mark in tvmscript.compile(function, target).inspect_source()
    for (x,) in case.arguments():
        x.flat[[5, x.size // 2, -1]] = np.inf, np.nan, -np.inf
        assert_same(compiled(function, target)(x), compiled(function, "numpy")(x))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int64"])
def test_extremes_of_rows_with_ties_and_ragged_ends(dtype):
    def extremes(x):
        found = R.topk(x, 5), R.topk(x, 32, largest=False), R.topk(x, 40)
        return *(pair[at] for pair in found for at in (0, 1)), R.argmax(x, 1), R.min(x, 1)

    random = np.random.default_rng(0)
    for length in 1301, "keys":
        function = Case(extremes, (6, length), dtype=dtype).function()
        spreads = [[1], [2], [9], [200], [256], [256]]
        x = random.integers(0, spreads, (6, 77 if length == "keys" else length)).astype(dtype)
        x[4, -1], x[5, ::3] = 255, np.nan if dtype == "float32" else 255
        assert_same(compiled(function, "c")(x), compiled(function, "numpy")(x))


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("target", TARGETS)
def test_columns_that_are_not_innermost_in_the_result(width, target):
    """Narrow groups make a row of the image the columns, but the channels are stored last."""

    def grouped(x):
        return R.nn.conv2d(x, weight(6, 5, 1, 2), groups=2, data_layout="NHWC")

    case = Case(grouped, (1, 3, width + 1, 10))
    (args,) = case.arguments()
    assert_same(*(compiled(case.function(), each)(*args) for each in (target, "numpy")))
