"""Convolution, pooling, padding and normalisation, where ONNX's own cases do not reach."""

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx


def ints(*values):
    return np.array(values, "int64")


def test_same_padding_follows_symbolic_sizes():
    model = model_of(
        """g (float[n, 2, h, w] x) => (float[] a, float[] b, float[] c) {
            a = Conv<auto_pad="SAME_LOWER", strides=[2, 1]>(x, k)
            b = MaxPool<auto_pad="SAME_UPPER", strides=[2, 2], kernel_shape=[3, 3]>(x)
            c = AveragePool<auto_pad="SAME_UPPER", strides=[3, 2], kernel_shape=[3, 2]>(x)
        }""",
        k=floats(3, 2, 3, 2),
    )
    assert_imports(model, [floats(1, 2, 5, 6)], [floats(2, 2, 4, 1)])


def test_a_transposed_convolution_longer_than_its_windows_ends_in_the_bias():
    model = model_of(
        """g (float[1, 1, n] x) => (float[] y) {
            y = ConvTranspose<auto_pad="SAME_UPPER", strides=[3]>(x, k, b)
        }""",
        k=np.float32([[[1, 2]]]),
        b=np.float32([10]),
    )
    wanted = np.float32([[[11, 12, 10, 13, 16, 10]]])
    assert_imports(model, [np.float32([[[1, 3]]])], wanted=lambda _: wanted)


def test_indices_are_of_the_first_peak_and_never_of_the_padding():
    model = model_of("""g (float[1, 2, n] x) => (float[] y, int64[] i) {
        y, i = MaxPool<kernel_shape=[2], dilations=[2], pads=[1, 1]>(x)
    }""")
    x = np.float32([[[-np.inf] * 3, [4, 1, 4]]])
    wanted = np.float32([[[-np.inf] * 3, [1, 4, 1]]]), ints([[1, 0, 1], [4, 3, 4]])
    assert_imports(model, [x], wanted=lambda _: wanted)


def test_an_overhanging_window_has_the_norm_of_what_it_covers():
    model = model_of("""g (float[1, 1, 3] x) => (float[] y) {
        y = LpPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)
    }""")
    assert_imports(model, [np.float32([[[3, -4, 2]]])], wanted=lambda _: np.float32([[[5, 2]]]))


def test_pads_and_axes_that_come_at_run_time_may_cut():
    model = model_of("""g (int64[n, m] x, int64[2] p, int64 v, int64[1] a)
        => (int64[] c, int64[] w) {
        c = Pad(x, p, v, a)
        w = Pad<mode="wrap">(x, p, "", a)
    }""")

    def wanted(x, pads, value, axes):
        rows = np.moveaxis(x, axes[0], 0)[max(-pads[0], 0) :]
        widths = [np.maximum(pads, 0), (0, 0)]
        padded = np.pad(rows, widths, constant_values=value), np.pad(rows, widths, "wrap")
        return tuple(np.moveaxis(each, 0, axes[0]) for each in padded)

    x, value = np.arange(12).reshape(3, 4), np.array(2**60 + 1)
    calls = [x, ints(-1, 5), value, ints(-1)], [x, ints(2, 0), value, ints(0)]
    assert_imports(model, *calls, wanted=wanted)


def test_a_pad_value_that_no_float_holds_is_kept():
    text = "g (int64[1] x) => (int64[] y) { y = Pad(x, p, v) }"
    assert_imports(model_of(text, p=ints(1, 0), v=np.array(2**60 + 1)), [ints(3)])


def test_normalisations_stay_whole_and_exact_far_from_zero():
    model = model_of(
        """g (float[n, 4, 6] x) => (float[] a, float[] b) {
            a = LayerNormalization<epsilon=0.0>(x, one)
            b = GroupNormalization<num_groups=4, epsilon=0.0>(x, ones, zeros)
        }""",
        opset=21,
        one=np.ones((1, 1, 1), "float32"),
        ones=np.ones(4, "float32"),
        zeros=np.zeros(4, "float32"),
    )
    signs = np.resize(np.float32([1, -1]), (2, 4, 6))
    text = assert_imports(model, [signs + 8192], wanted=lambda _: (signs, signs)).script()
    assert "R.nn.layer_norm" in text and "R.nn.group_norm" in text


def test_parameters_of_a_layer_norm_may_differ_between_rows():
    text = "g (float[2, 3, 4] x) => (float[] y) { y = LayerNormalization(x, s, b) }"
    assert_imports(model_of(text, s=floats(3, 4), b=floats(4)), [floats(2, 3, 4)])


def test_dropout_does_nothing_unless_it_trains():
    text = "g (float[n] x) => (float[] y) { y = Dropout(x, r, t) }"
    half = np.array(0.5, "float32")
    assert "R.multiply" not in from_onnx(model_of(text, r=half, t=np.array(False))).script()
    assert "R.multiply" in from_onnx(model_of(text, r=half, t=np.array(True))).script()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv<strides=[0, 1]>(x, k)", "strides must be positive"),
        ("Conv<pads=[1, 1]>(x, k)", "pads must be 4 numbers"),
        ('Conv<auto_pad="SAME">(x, k)', "auto_pad cannot be"),
        ("Conv<kernel_shape=[2, 2]>(x, k)", "kernel_shape must be 3"),
        ("Conv<group=0>(x, k)", "groups must be positive"),
        ("Conv(x, k, v)", "the bias must be 2"),
        ("Conv(v, k)", "its rank is 1"),
        ("ConvTranspose<output_shape=[1, 2, 3]>(x, k)", "output_shape must have 2"),
        ("MaxPool<kernel_shape=[2]>(x)", "kernel_shape must have 2"),
        ("MaxPool<kernel_shape=[9, 9]>(x)", "does not fit"),
        ("AveragePool<kernel_shape=[2, 2], bogus=1>(x)", "bogus"),
        ("Pad(x, i)", "pads must be a vector of 8"),
        ("InstanceNormalization(x, v, v)", "must be 2, not 3"),
        ("LayerNormalization<axis=4>(x, v)", "axis 4 does not exist"),
        ("LayerNormalization(x, v)", "broadcast"),
        ("LRN<size=0>(x)", "size must be positive"),
    ],
)
def test_a_bad_node_is_named(node, message):
    text = f"g (float[1, 2, 4, 4] x) => (float[] y) {{ y = {node} }}"
    with pytest.raises(IRError, match=f"node 'y'.*{message}"):
        from_onnx(model_of(text, k=floats(2, 2, 3, 3), v=floats(3), i=ints(1, 1)))
