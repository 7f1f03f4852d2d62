"""What the operators that move, pick, reduce and sort elements must do beyond their samples."""

import itertools
import math

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript import ScriptError
from tvmscript.script import from_source

NAN, INF = math.nan, math.inf


def script(call, *params):
    signature = ", ".join(f"{name}: {ty}" for name, ty in zip("xyz", params))
    return f"@R.function\ndef main({signature}):\n    return R.{call}\n"


def tensor(*dims, dtype="float32"):
    return f"R.Tensor({dims}, {dtype!r})"


def open_type(array):
    """A type whose first dimension only the running program knows."""
    return tensor(*[f"n{id(array)}", *array.shape[1:]][: array.ndim], dtype=array.dtype.name)


def run(target, call, *arrays):
    return compiled(script(call, *map(open_type, arrays)), target)(*arrays)


def f32(*values):
    return np.array(values, "float32")


def i64(*values):
    return np.array(values, "int64")


RANK_2, INDICES = 'R.Tensor(dtype="float32", ndim=2)', tensor(2, 1, dtype="int64")


@pytest.mark.parametrize(
    ("call", "params", "expected"),
    [
        ("reshape(x, (0, -1))", [tensor("n", 4, "m")], tensor("n", "m * 4")),
        ("reshape(x, (0, 6))", [tensor(3, 0)], tensor(0, 6)),
        ("reshape(R.exp(x), (-1,))", [tensor(2, 3)], tensor(6)),
        ("concat((x, x))", [tensor("n")], tensor("n * 2")),
        ("split(x, 2)[1]", [tensor("n")], tensor("n - (n + 1) // 2")),
        ("strided_slice(x, [0], [1], [3])", [tensor("n")], tensor("T.min(3, n) - T.min(1, n)")),
        ("strided_slice(x, [0], [0], [2**63 - 1])", [tensor("n")], tensor("n")),
        ("strided_slice(x, [0], [5], [2])", [tensor(8)], tensor(0)),
        ("strided_slice(x, [0], [7], [0], [-1], True)", [tensor(8)], tensor(7)),
        ("arange(5, 1)", [], tensor(0, dtype="int64")),
        ("meshgrid((x, y), 'xy')[0]", [tensor(2), tensor(3)], tensor(3, 2)),
        ("cumsum(x)", [RANK_2], 'R.Tensor(dtype="float32", ndim=1)'),
        ("median(x, 0)[1]", ['R.Tensor(dtype="float32", ndim=1)'], tensor(dtype="int64")),
        ("median(x, [0, 1])", ['R.Tensor(dtype="float32")'], 'R.Tensor(dtype="float32")'),
        ("shape_to_tensor(x)", ["R.Shape"], 'R.Tensor(dtype="int64", ndim=1)'),
        ("less(x, y)", [tensor(2), tensor(1, dtype="int8")], tensor(2, dtype="bool")),
        ("add(x, 1)", [tensor(2, dtype="float16")], tensor(2, dtype="float16")),
    ],
)
def test_inferred_type(call, params, expected):
    found = from_source(script(call, *params)).ret_ty
    wanted = from_source(script("shape_of(y)", tensor("n", "m"), expected)).params[1].ty
    assert repr(found) == repr(wanted)


@pytest.mark.parametrize(
    ("call", "params", "code"),
    [
        ("reshape(x, (-1, 4))", [tensor(2, 3)], "shape-mismatch"),
        ("reshape(x, (-1, -1))", [tensor(2, 3)], "negative-dimension"),
        ("reshape(x, (-1,))", [RANK_2], "unknown-shape"),
        ("split(x, 4)", [tensor(5)], "shape-mismatch"),
        ("split(x, 10**9)", [RANK_2], "bad-attribute"),
        ("repeat(x, -1)", [tensor(3)], "bad-attribute"),
        ("strided_slice(x, [0], [0], [5], [0])", [tensor(8)], "bad-attribute"),
        ("strided_slice(x, [0], [3], [99], [1], True)", [tensor(8)], "shape-mismatch"),
        ("take(x, y, 0, 'raise')", [tensor(3), INDICES], "bad-attribute"),
        ("sort(x, 2)", [RANK_2], "axis-out-of-range"),
        ("scatter_nd(x, y, z)", [tensor(4, 3), INDICES, tensor(2, 2)], "shape-mismatch"),
    ],
)
def test_refusal(call, params, code):
    with pytest.raises(ScriptError) as error:
        from_source(script(call, *params))
    assert error.value.diagnostics[0].code == code


ODD = f32(2, NAN, -0.0, INF, 0, 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("call", "arrays", "expected"),
    [
        ("take(x, y, mode='nan')", [f32(1, 2), i64(-3, -2, 1, 2)], f32(NAN, 1, 2, NAN)),
        ("take(x, y, mode='clip')", [f32(1, 2), i64(-1, 9)], f32(1, 2)),
        ("one_hot(x, 1, 0, 2)", [i64(-1, 1)], i64([0, 0], [0, 1])),
        ("scatter_elements(x, y, z, 0, 'mean')", [f32(1, 2), i64(0, 0), f32(5, 9)], f32(5, 2)),
        ("slice_scatter(x, y, -3, -1, 1)", [f32(1, 2, 3, 4), f32(8, 9)], f32(1, 8, 9, 4)),
        ("mean(x)", [np.full(3, 100, "int8")], np.array(100, "int8")),
        ("variance(x)", [f32(1e4, 1e4 + 1)], np.array(0.25, "float32")),
        ("divide(R.const(1.0), R.max(x))", [f32(-0.0, 0, -0.0)], np.array(INF, "float32")),
        ("argmin(x)", [ODD], np.array(1)),
        ("argsort(x, dtype='int64')", [ODD], i64(2, 4, 0, 5, 3, 1)),
        ("topk(x, 3, dtype='int64')", [ODD], (f32(NAN, INF, 2), i64(1, 3, 0))),
        ("median(x, [0, 1])", [f32([4, 1], [3, 2])], np.array(2, "float32")),
        ("bucketize(x, y)", [ODD, f32(0, 2)], i64(1, 2, 0, 2, 0, 1)),
        ("unique(x, False, False, True)", [f32([3, 1], [3, 0])], (f32(3, 1, 0), i64(0, 1, 0, 2))),
    ],
)
def test_value(target, call, arrays, expected):
    assert_same(run(target, call, *arrays), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("call", "arrays"),
    [
        ("take(x, y)", [f32(1, 2), i64(2)]),
        ("take(x, y)", [f32(), i64(0)]),
        ("gather_elements(x, y, 1)", [f32([1, 2]), i64([0], [0])]),
        ("scatter_nd(x, y, z)", [f32(1, 2), i64([-3]), f32(5)]),
        ("reshape(x, (-1, 2))", [f32(1, 2, 3)]),
        ("squeeze(x, 0)", [f32(1, 2)]),
        ("topk(x, 3)", [f32(1, 2)]),
        ("argmax(x)", [f32()]),
        ("strided_slice(x, [0], [0], [3], [1], True)", [f32(1, 2)]),
    ],
)
def test_bad_index_or_size_is_an_exception(target, call, arrays):
    with pytest.raises((IndexError, ValueError)):
        run(target, call, *arrays)


@pytest.mark.parametrize("target", TARGETS)
def test_slices_with_scalar_operands_are_pythons(target):
    text = """
@R.function
def main(x: R.Tensor(("n",), "int64"), begin: T.int64, end: T.int64, step: T.int64):
    return R.strided_slice(x, [0], [begin], [end], [step])
"""
    function, ends = compiled(text, target), (-9, -2, -1, 0, 1, 3, 9)
    for size, begin, end, step in itertools.product((0, 5), ends, ends, (-2, -1, 1, 3)):
        assert_same(function(np.arange(size), begin, end, step), np.arange(size)[begin:end:step])


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float32", "float64"])
def test_long_sorts_are_stable(dtype):
    values = np.random.default_rng(0).integers(-90, 90, 5000).astype(dtype)
    order = np.argsort(values, kind="stable")
    assert_same(run("c", "argsort(x, dtype='int64')", values), order)
    assert_same(run("c", "topk(x, 70, -1, 'indices', False, 'int64')", values), order[:70])
