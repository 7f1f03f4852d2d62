"""What the operators of neural networks must do beyond their samples."""

import math

import numpy as np
import pytest

from tvmscript.ir import IRError, TensorType, Var, structural_equal
from tvmscript.ops import DECLARED, PUBLIC

n, m, h, k = (Var(name, "int64") for name in "nmhk")


def tensor(*dims, dtype="float32"):
    return Var("x", TensorType(dims, dtype))


def ranked(ndim):
    return Var("x", TensorType(ndim=ndim))


def infer(name, *args, **attrs):
    call = PUBLIC[name](*args, **attrs)
    return DECLARED[call.op].infer(call)


@np.errstate(invalid="ignore")
def evaluate(name, *arrays, **attrs):
    operands = [tensor(*array.shape, dtype=array.dtype.name) for array in arrays]
    call = PUBLIC[name](*operands, **attrs)
    DECLARED[call.op].infer(call)
    return DECLARED[call.op].evaluate(*arrays, **call.attrs)


def random(*shape):
    return np.random.default_rng(math.prod(shape)).normal(size=shape)


@pytest.mark.parametrize(
    ("extent", "size", "attrs", "expected"),
    [
        (h, 3, {"padding": 1}, h),
        (h, 3, {"strides": 2}, (h - 3) // 2 + 1),
        (h, 2, {"strides": 2}, h // 2),
        (h, k, {}, h + 1 - k),
        (h, k, {"strides": 2, "padding": 2, "dilation": 2}, (h + 5) // 2 + 1 - k),
        (28, k, {"strides": 2}, (0 - k) // 2 + 15),
        (h * 4 + 1, 3, {"strides": 2, "padding": 1}, h * 2 + 1),
        (h * 2, 3, {"strides": 4}, h // 2),
        ((h + 1) // 2, 3, {"strides": 2, "padding": 1}, (h - 1) // 4 + 1),
    ],
)
def test_symbolic_dimensions_are_written_as_tvm_writes_them(extent, size, attrs, expected):
    result = infer("nn.conv1d", tensor(n, 2, extent), tensor(4, 2, size), **attrs)
    assert structural_equal(result, TensorType((n, 4, expected)))


@pytest.mark.parametrize(
    ("name", "args", "attrs", "expected"),
    [
        ("matmul", (tensor(n, 2, 3), tensor(m, 3, 4)), {}, ranked(3)),
        ("matmul", (tensor(3), tensor(n, 3, 4)), {}, tensor(n, 4)),
        ("nn.max_pool1d", (tensor(1, 1, 5), 2, 2, 1), {"ceil_mode": True}, tensor(1, 1, 3)),
        ("nn.max_pool1d", (tensor(1, 6, 5),), {"out_layout": "NCW4c"}, tensor(1, 2, 5, 4)),
        ("nn.layer_norm", (tensor(2, n), tensor(m), tensor(m), -1), {}, ranked(2)),
        ("nn.pixel_shuffle", (tensor(n * 4, h, 3), 2), {}, tensor(n, h * 2, 6)),
        ("einsum", ((ranked(2), ranked(3)), "ij,...jk->...ik"), {}, ranked(3)),
    ],
)
def test_types(name, args, attrs, expected):
    assert structural_equal(infer(name, *args, **attrs), expected.ty)


@pytest.mark.parametrize(
    ("code", "name", "args", "attrs"),
    [
        ("shape-mismatch", "matmul", (tensor(2, n), tensor(n + 1, 2)), {}),
        ("shape-mismatch", "nn.conv1d", (tensor(1, 1, 2), tensor(1, 1, 5)), {}),
        ("shape-mismatch", "nn.conv1d", (tensor(1, 4, 5), tensor(3, 2, 1)), {"groups": 2}),
        ("bad-attribute", "nn.conv1d", (tensor(1, 1, 5), tensor(1, 1, 2)), {"dilation": 0}),
        ("bad-attribute", "nn.max_pool2d", (ranked(4),), {"padding": (1, 1, 1)}),
        ("bad-layout", "nn.max_pool2d", (ranked(4),), {"layout": "OIHW"}),
        ("bad-layout", "nn.max_pool2d", (ranked(5),), {"layout": "NCHW4d"}),
        ("shape-mismatch", "nn.max_pool1d", (tensor(1, 1, 5, 3),), {"layout": "NCW4c"}),
        ("bad-attribute", "einsum", ((tensor(2, 2),), "ij->ii"), {}),
        ("bad-attribute", "einsum", ((tensor(2, 2),), "ij->k"), {}),
    ],
)
def test_refusals(code, name, args, attrs):
    with pytest.raises(IRError) as raised:
        infer(name, *args, **attrs)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("name", "shapes", "attrs"),
    [
        ("nn.pad", [(3,)], {"pad_width": [1, 1], "pad_mode": "edge"}),
        ("nn.pad", [(0,)], {"pad_width": [1, 1], "pad_mode": "circular"}),
        ("nn.prelu", [(2, 3), (2,)], {}),
        ("nn.attention", [(1, 1, 2, 1), (1, 1, 2, 1), (1, 1, 1, 1)], {}),
        ("nn.attention", [(1, 1, 1, 1)] * 3, {"causal_mask": "topleft"}),
        ("grad.max_pool2d_backward", [(1, 1, 2, 2), (1, 1, 3, 3)], {}),
    ],
)
def test_what_the_type_rule_lets_pass_is_refused_when_run(name, shapes, attrs):
    infer(name, *(tensor(*shape) for shape in shapes), **attrs)
    with pytest.raises(IRError):
        evaluate(name, *(random(*shape) for shape in shapes), **attrs)


def test_layouts_only_move_elements():
    data, weight = random(2, 4, 5, 6), random(6, 4, 3, 2)
    plain = evaluate("nn.conv2d", data, weight, strides=(2, 1))
    blocked = data.reshape(2, 2, 2, 5, 6).transpose(0, 1, 4, 3, 2)
    layouts = {"data_layout": "NCWH2c", "kernel_layout": "HWIO", "out_layout": "NWHC"}
    moved = evaluate("nn.conv2d", blocked, weight.transpose(2, 3, 1, 0), strides=(2, 1), **layouts)
    np.testing.assert_allclose(moved, plain.transpose(0, 3, 2, 1))


def test_a_transposed_convolution_is_the_adjoint():
    attrs = {"strides": (2, 3), "padding": (1, 0, 2, 1), "dilation": (2, 1), "groups": 2}
    data, weight = random(1, 4, 7, 8), random(6, 2, 3, 2)
    result = evaluate("nn.conv2d", data, weight, **attrs)
    probe = random(*result.shape)
    back = evaluate("nn.conv2d_transpose", probe, weight, output_padding=1, **attrs)
    assert np.sum(back * data) == pytest.approx(np.sum(result * probe))


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_the_gradients_of_pooling_match_differences(kind, ceil_mode):
    attrs = {"pool_size": (2, 3), "strides": 2, "padding": (0, 2, 0, 1), "ceil_mode": ceil_mode}
    data = random(1, 2, 5, 5)
    step = random(50, 1).reshape(data.shape)[..., ::-1] * 1e-7
    here, there = (evaluate(f"nn.{kind}_pool2d", x, **attrs) for x in (data, data + step))
    probe = random(*here.shape)
    gradient = evaluate(f"grad.{kind}_pool2d_backward", probe, data, **attrs)
    assert np.sum(gradient * step) == pytest.approx(np.sum((there - here) * probe), rel=1e-5)


def test_take_backward_reads_the_mode_that_tvm_prints():
    call = PUBLIC["grad.take_backward"](tensor(2), tensor(3), tensor(2), axis=0, mode="")
    assert dict(call.attrs) == {"axis": 0}


def test_consecutive_heads_share_a_key():
    value = np.array([1.0, 2.0]).reshape(1, 1, 2, 1)
    result = evaluate("nn.attention", np.zeros((1, 1, 4, 1)), value, value)
    assert result.ravel().tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("attrs", "seen"),
    [
        ({"causal_mask": "TopLeft"}, [[1, 0], [1, 1], [1, 1]]),
        ({"causal_mask": "BottomRight"}, [[0, 0], [1, 0], [1, 1]]),
        ({"causal_mask": "TopLeft", "window_size": 1}, [[1, 0], [0, 1], [0, 0]]),
    ],
)
def test_which_keys_a_query_sees(attrs, seen):
    key = np.eye(2).reshape(1, 2, 1, 2)
    result = evaluate("nn.attention", np.zeros((1, 3, 1, 2)), key, key, **attrs)
    assert np.sign(result.squeeze()).tolist() == seen


@pytest.mark.parametrize("as_tvm_prints", [False, True])
def test_sequences_laid_end_to_end_attend_separately(as_tvm_prints):
    query, key = random(1, 3, 2, 4), random(1, 5, 2, 4)
    longest, key_starts = np.array(3), np.array([0, 3, 5])
    middle = (key_starts, longest) if as_tvm_prints else (longest, key_starts)
    result = evaluate(
        "nn.attention_var_len", query, key, key, np.array([0, 1, 3]), *middle, longest
    )
    second = evaluate("nn.attention", query[:, 1:], key[:, 3:], key[:, 3:])
    np.testing.assert_allclose(result[:, 1:], second)


@pytest.mark.parametrize(
    ("name", "arrays", "attrs", "expected"),
    [
        ("nn.avg_pool1d", [np.int8([[[100, 101]]])], {"pool_size": 2}, [100]),
        (
            "nn.pad",
            [np.arange(3)],
            {"pad_width": [0, 5], "pad_mode": "reflect"},
            [0, 1, 2, 1, 0, 1, 2, 1],
        ),
        (
            "nn.layer_norm",
            np.float32([[1, 3], [5, 5], [7, 7]]),
            {"axes": 0, "epsilon": 0, "center": False, "scale": False},
            [-1, 1],
        ),
    ],
)
def test_values_that_differ_from_tvm(name, arrays, attrs, expected):
    assert evaluate(name, *arrays, **attrs).ravel().tolist() == expected
