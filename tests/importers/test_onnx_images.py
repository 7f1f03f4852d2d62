"""Resizing, sampling, detection and signals, where ONNX's own cases do not reach."""

import numpy as np
import pytest
from onnx_models import assert_imports, floats, model_of
from results import compiled

from tvmscript.ir.errors import IRError
from tvmscript.relax.frontend.onnx import from_onnx


def ints(*values):
    return np.array(values, "int64")


def resizing(scales, attributes='mode="linear"', shape="1, 2, h, w"):
    text = f'g (float[{shape}] x) => (float[] y) {{ y = Resize<{attributes}>(x, "", s) }}'
    return model_of(text, s=np.float32(scales))


def test_a_whole_scale_of_symbolic_sizes_is_one_operator():
    module = assert_imports(resizing([1, 1, 2, 3]), [floats(1, 2, 3, 1)])
    assert len(list(module["main"].body.bindings())) == 1
    assert "R.image.resize2d" in module.script()


def test_a_scale_that_leaves_a_remainder_still_places_the_pixels():
    model = resizing([1, 1, 0.5, 1.3], 'mode="cubic", antialias=1')
    assert_imports(model, [floats(1, 2, 7, 4)], [floats(1, 2, 4, 9)])


@pytest.mark.parametrize("length", ["10", "n"])
def test_a_decimal_scale_means_what_it_says(length):
    attributes = 'coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    model, x = resizing([0.7], attributes, length), np.arange(10, dtype="float32")
    assert_imports(model, [x], wanted=lambda x: x[np.arange(7) * 10 // 7])


def test_scales_at_run_time_keep_a_nan_in_its_own_row():
    model = model_of("""g (float[2, 2] x, float[2] s) => (float[] y) {
        y = Resize<mode="linear">(x, "", s)
    }""")
    x, wanted = np.float32([[0, 4], [np.nan] * 2]), np.float32([[0, 1, 3, 4], [np.nan] * 4])
    assert_imports(model, [x, np.float32([1, 2])], wanted=lambda *_: wanted)


def test_cubic_integers_do_not_wrap():
    text = 'g (uint8[4] x) => (uint8[] y) { y = Resize<mode="cubic">(x, "", "", n) }'
    wanted = np.uint8([0, 0, 0, 58, 197, 255, 255, 255])
    assert_imports(model_of(text, n=ints(8)), [np.uint8([0, 0, 255, 255])], wanted=lambda _: wanted)


def test_what_follows_suppression_sees_the_rows_that_were_kept():
    model = model_of(
        """g (float[1, 3, 4] b, float[1, 1, 3] s) => (int64[] shape, int64[] next) {
            rows = NonMaxSuppression(b, s, most, iou, least)
            shape = Shape(rows)
            next = Add(rows, most)
        }""",
        most=ints(5),
        iou=np.float32([0.5]),
        least=np.float32([0]),
    )
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])

    def wanted(_, scores):
        rows = ints([0, 0, 2], [0, 0, 1])[: 2 * (scores.max() > 0)]
        return ints(*rows.shape), rows + 5

    scores = np.float32([[[1, 2, 3]]])
    assert_imports(model, [boxes, scores], [boxes, -scores], wanted=wanted)


def test_the_maximum_of_regions_with_different_numbers_of_samples():
    model = model_of("""g (float[2, 2, 6, 7] x, float[n, 4] r, int64[n] b) => (float[] y) {
        y = RoiAlign<mode="max", output_height=2, output_width=2>(x, r, b)
    }""")
    regions = np.float32([[0.3, 1.2, 6.4, 5.1], [1.1, 1.3, 2.2, 2.4], [-4.2, 3.3, 3.1, 9.2]])
    assert_imports(model, [floats(2, 2, 6, 7), regions, ints(1, 0, 1)])


@pytest.mark.parametrize("space", [(6,), (4, 3, 5)])
def test_whole_offsets_move_a_convolution_of_any_rank(space):
    rank, x = len(space), floats(1, 2, *space)
    weight = floats(3, 2, *[1] * rank)
    offsets = np.zeros((1, rank, *space), "float32")
    offsets[:, 0] = 1
    text = f"g (float{list(x.shape)} x) => (float[] y) {{ y = DeformConv(x, w, o) }}"
    moved = np.concatenate([x[:, :, 1:], 0 * x[:, :, :1]], 2)
    result = compiled(from_onnx(model_of(text, w=weight, o=offsets)), "numpy")(x)
    wanted = np.einsum("oc,nc...->no...", weight.reshape(3, 2), moved)
    np.testing.assert_allclose(result, wanted, atol=1e-5)


def test_col2im_of_blocks_whose_size_comes_at_run_time():
    model = model_of("""g (float[2, 6, 14] x, int64[2] image, int64[2] block) => (float[] y) {
        y = Col2Im<strides=[1, 2], pads=[2, 0, 0, 0]>(x, image, block)
    }""")
    assert_imports(model, [floats(2, 6, 14), ints(5, 5), ints(1, 3)])


@pytest.mark.parametrize(("declared", "lengths"), [(400, [400]), (131, [131]), ("n", [1, 50_021])])
def test_long_transforms_need_no_square_matrix(declared, lengths):
    module = from_onnx(model_of(f"g (float[1, {declared}, 2] x) => (float[] y) {{ y = DFT(x) }}"))
    assert f"({declared}, {declared})" not in module.script()
    for length in lengths:
        x = floats(1, length, 2)
        wanted = np.fft.fft(x.astype("float64") @ [1, 1j])
        found = compiled(module, "numpy")(x) @ [1, 1j]
        np.testing.assert_allclose(found, wanted, rtol=1e-6)


def test_determinants_of_any_size_swap_rows_and_may_be_zero():
    model = model_of("g (float[b, n, n] x) => (float[] y) { y = Det(x) }")
    swapped, singular = np.float32([[0, 2], [3, 1]]), np.float32([[0, 1], [0, 5]])
    assert_imports(model, [np.stack([swapped, singular])], [floats(2, 5, 5)], [floats(1, 0, 0)])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Resize(x)", "either scales or sizes"),
        ('Resize(x, "", v)', "scales must be a vector of 4"),
        ('Resize<axes=[1, 2, 3]>(x, "", v)', "scales must be positive"),
        ('Resize<axes=[2, -2]>(x, "", "", i)', "names an axis twice"),
        ('Resize<axes=[2, 3], mode="area">(x, "", "", i)', "mode cannot be"),
        ("GridSample(x, x)", "the grid must be 2"),
        ("AffineGrid(x, i)", "size must have 4 or 5"),
        ("DepthToSpace<blocksize=2>(x)", "does not divide by 4"),
        ("SpaceToDepth<blocksize=0>(x)", "must be positive"),
        ("RoiAlign(x, v, i)", "rois must have 2 dimensions"),
        ("NonMaxSuppression(x, x)", "scores must have 3 dimensions"),
        ("DFT(x)", "must be 1 or 2"),
        ("Det(v)", "holds no matrix"),
    ],
)
def test_a_bad_node_is_named(node, message):
    text = f"g (float[1, 2, 4, 4] x) => (float[] y) {{ y = {node} }}"
    with pytest.raises(IRError, match=f"node 'y'.*{message}"):
        from_onnx(model_of(text, v=np.float32([1, -1, 2]), i=ints(1, 1)))
