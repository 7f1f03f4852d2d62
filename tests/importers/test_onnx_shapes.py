"""Free axes, and the arithmetic on shapes that exporters write."""

import re

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of
from results import TARGETS, compiled

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx


def operators(module):
    return re.findall(r" = R\.([\w.]+)\(", module.script())


def ints(*numbers):
    return np.array(numbers, "int64")


def test_the_arithmetic_for_a_reshape_leaves_nothing():
    model = model_of(
        """g (float[batch, length, 12] x) => (float[batch, length, 3, 4] heads) {
            shape = Shape(x)
            leading = Slice(shape, zero, two)
            wanted = Concat<axis = 0>(leading, rest)
            heads = Reshape(x, wanted)
        }""",
        zero=ints(0),
        two=ints(2),
        rest=ints(-1, 4),
    )
    module = assert_imports(model, [floats(2, 5, 12)], [floats(1, 1, 12)])
    assert operators(module) == ["reshape"]
    assert "heads: R.Tensor((batch, length, 3, 4)" in module.script()


def test_a_size_that_is_scaled_as_a_float_stays_an_integer_formula():
    model = model_of(
        """g (float[n] x) => (float[?] y) {
            shape = Shape(x)
            size = Cast<to = 1>(shape)
            scaled = Mul(size, half)
            rounded = Floor(scaled)
            end = Cast<to = 7>(rounded)
            y = Slice(x, zero, end)
        }""",
        half=np.float32(0.5),
        zero=ints(0),
    )
    module = assert_imports(model, [floats(7)], [floats(8)], [floats(1)])
    assert "y: R.Tensor((n // 2,)" in module.script()


def test_a_shifted_copy_that_is_joined_to_its_source_has_the_plain_length():
    model = model_of(
        """g (float[n, 3] x) => (float[?, 6] y) {
            later = Slice(x, one, end)
            shifted = Pad(later, pads)
            y = Concat<axis = 1>(shifted, x)
        }""",
        one=ints(1),
        end=ints((1 << 63) - 1),
        pads=ints(0, 0, 1, 0),
    )
    module = assert_imports(model, [floats(7, 3)], [floats(1, 3)])
    assert "y: R.Tensor((n, 6)" in module.script()


def test_a_shape_may_be_a_result():
    model = model_of("g (float[n, 3] x) => (int64[2] s) { s = Shape(x) }")
    assert_imports(model, [floats(4, 3)], [floats(0, 3)])


def test_axes_of_different_names_broadcast_as_the_inputs_turn_out():
    model = model_of("g (float[a, 3] x, float[b, 3] y) => (float[?, 3] z) { z = Add(x, y) }")
    calls = [[floats(a, 3), floats(b, 3) + 1] for a, b in [(4, 4), (1, 4), (4, 1), (1, 1)]]
    module = assert_imports(model, *calls)
    for target in TARGETS:
        with pytest.raises(ValueError):
            compiled(module, target)(floats(2, 3), floats(3, 3))


def test_axes_without_names_are_unrelated():
    model = model_of("g (float[?, ?] x) => (float[?, ?] y) { y = Transpose(x) }")
    assert_imports(model, [floats(2, 5)])


@pytest.mark.parametrize(
    "node, result, operands",
    [
        ("Reshape(x, p)", "?, ?", [(4, -1), (0, 12), (-1, 1)]),
        ("Squeeze(x, p)", "?, ?", [(1,), (-2,)]),
        ("Unsqueeze(x, p)", "?, ?, ?, ?", [(0,), (2,), (-1,)]),
        ("ReduceSum<keepdims = 0>(x, p)", "?, ?", [(0,), (-1,)]),
        ("ReduceMax(x, p)", "?, ?, ?", [(0, 2), (1, -1)]),
        ("Expand(x, p)", "?, ?, ?", [(2, 3, 12), (1, 1, 1)]),
        ("Tile(x, p)", "?, ?, ?", [(1, 2, 1), (2, 0, 3)]),
    ],
)
def test_an_operand_may_come_at_run_time(node, result, operands):
    count = len(operands[0])
    model = model_of(
        f"g (float[2, 1, 12] x, int64[{count}] p) => (float[{result}] y) {{ y = {node} }}"
    )
    assert_imports(model, *([floats(2, 1, 12), ints(*each)] for each in operands))


def test_every_operand_of_a_slice_may_come_at_run_time():
    model = model_of(
        """g (float[n, 6] x, int64[1] a, int64[1] b, int64[1] axis, int64[1] step)
            => (float[?, ?] y) { y = Slice(x, a, b, axis, step) }"""
    )
    largest = np.iinfo("int64").max
    bounds = [(1, 4, 0, 1), (-1, -largest, 1, -2), (2, largest, -1, 3), (4, 1, 0, 1)]
    assert_imports(model, *([floats(5, 6), *map(ints, each)] for each in bounds))


def test_a_size_that_depends_on_the_data_reaches_later_operators():
    model = model_of(
        """g (float[n] x) => (float[?] y) {
            is_positive = Greater(x, zero)
            places = NonZero(is_positive)
            flat = Squeeze(places, first)
            kept = Gather(x, flat)
            y = Concat<axis = 0>(kept, kept)
        }""",
        zero=np.float32(0),
        first=ints(0),
    )
    assert_imports(model, [floats(9)], [-np.abs(floats(3))])


RELU = "g (float[batch, 3] pixels) => (float[batch, 3] y) { y = Relu(pixels) }"


@pytest.mark.parametrize("shape, text", [([2, 3], "(2, 3)"), (["rows", 3], "(rows, 3)")])
def test_shape_dict_replaces_a_shape(shape, text):
    assert f"y: R.Tensor({text}" in from_onnx(model_of(RELU), {"pixels": shape}).script()


def test_shape_dict_must_name_an_input():
    with pytest.raises(IRError, match="no input 'pixel'"):
        from_onnx(model_of(RELU), {"pixel": [2, 3]})


@pytest.mark.parametrize("target", TARGETS)
def test_an_argument_of_the_wrong_shape_names_the_input(target):
    with pytest.raises(ValueError, match="pixels"):
        compiled(from_onnx(model_of(RELU)), target)(floats(2, 4))


@pytest.mark.parametrize("end", [-(2**63), 1 - 2**63])
def test_a_slice_that_reverses_a_free_axis_keeps_its_size(end):
    model = model_of(
        "g (float[n, 2] x) => (float[?, 2] y) { y = Slice(x, back, end, zero, back) }",
        back=ints(-1),
        end=ints(end),
        zero=ints(0),
    )
    module = assert_imports(model, [floats(5, 2)], [floats(1, 2)], [floats(0, 2)])
    assert operators(module) == ["flip"]


def test_a_scatter_states_the_shape_of_its_updates_so_that_tvm_reads_it():
    model = model_of(
        """g (float[4] x, float[n] updates, int64[m, 1] places) => (float[4] y) {
            y = ScatterND(x, places, updates)
        }"""
    )
    module = assert_imports(model, [floats(4), floats(2), ints(3, 0)[:, None]])
    assert "R.match_cast(updates" in module.script(dialect="0.27")
