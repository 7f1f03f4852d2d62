"""Known values of the image, vision and quantization operators, and data meant to derail them."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript import relax
from tvmscript.script import relax as R

pytestmark = pytest.mark.parametrize("target", TARGETS)
NAN, INF = float("nan"), float("inf")


def floats(values):
    return np.array(values, "float32")


def run(target, call, *arrays):
    params = [relax.Var("x", R.Tensor(array.shape, array.dtype.name)) for array in arrays]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(call(*params))
    return compiled(builder.get(), target)(*arrays)


def test_quantizing_rounds_to_even_and_saturates(target):
    data = floats([0.5, 1.5, -2.5, 300, -INF, NAN])
    found = run(target, R.quantize, data, floats(1), np.array(1, "int8"))
    assert found.tolist() == [1, 3, -1, 127, -128, 0]


def test_resizing(target):
    row = floats([[[[1, 11, 21, 31]]]])
    found = run(
        target,
        lambda x: (
            R.image.resize2d(x, (1, 7), coordinate_transformation_mode="align_corners"),
            R.image.resize2d(x, (1, 8), None, "NCHW", "nearest_neighbor", "asymmetric", "round"),
            R.image.resize2d(x, (1, 3), (0, -0.5, 1, 1), "NCHW", "linear", "tf_crop_and_resize"),
            R.image.resize2d(R.astype(x * 8.0, "uint8"), (1, 9), method="cubic"),
        ),
        row,
    )
    wanted = [1, 6, 11, 16, 21, 26, 31], [1, 1, 11, 21, 21, 21, 31, 31], [0, 8.5, 31]
    for image, values in zip(found, wanted):
        assert_same(image.ravel(), floats(values))
    assert found[3].ravel()[[0, 4, -1]].tolist() == [0, 128, 255]


def test_sampling_far_beside_the_image(target):
    image, xs = floats([[[[1, 2, INF]]]]), [-1e30, -INF, -3, NAN]
    grid = floats([[[xs], [[0] * 4]]])
    found = run(target, lambda *operands: R.image.grid_sample(*operands), image, grid)
    assert_same(found.ravel(), floats([0, 0, 0, NAN]))


def test_wild_regions(target):
    image = np.ones((1, 1, 4, 4), "float32")
    regions = floats([[0, 0, 0, 3, 3], [0, *[NAN] * 4], [0, -1e30, -1e30, 1e30, INF]])

    def pool(*operands):
        return R.vision.roi_align(*operands, 1, 1.0), R.vision.roi_pool(*operands, 1, 1.0)

    aligned, pooled = run(target, pool, image, regions)
    assert (aligned.ravel().tolist(), pooled.ravel().tolist()) == ([1, 0, 0], [1, 1, 1])
    with pytest.raises(IndexError):
        run(target, pool, image, floats([[1, 0, 0, 3, 3]]))


def test_suppression_with_wild_scores_and_counts(target):
    rows = [[0, 0.5, 0, 0, 2, 2], [0, NAN, 0, 0, 2, 2], [0, 0.9, 2, 2, 0, 0], [0, 0.7, *[NAN] * 4]]
    data, counts = floats([rows, rows]), np.array([99, -1], "int32")
    indices = np.array([[10, 11, 12, 13]] * 2, "int32")
    kept, number = run(target, R.vision.non_max_suppression, data, counts, indices)
    assert (kept.tolist(), number.tolist()) == ([[12, 13, -1, -1], [-1] * 4], [[2], [0]])


@pytest.mark.parametrize(("limit", "wanted"), [(9, [0, 1]), (1, [0]), (0, [])])
def test_only_the_rows_kept_reach_what_follows(target, limit, wanted):
    def call(*operands):
        thresholds = R.const(0.5), R.const(0.0)
        return R.vision.all_class_non_max_suppression(*operands, *thresholds)[0] + R.const(
            0, "int64"
        )

    # The second box overlaps the first by exactly the threshold.
    boxes, scores = floats([[[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 2, 2]]]), floats([[[3, 2, 1]]])
    assert run(target, call, boxes, scores, np.array(limit))[:, 2].tolist() == wanted


def test_callers_and_branches_see_the_rows_kept(target):
    function = compiled(
        """
@I.ir_module
class Module:
    @R.function(private=True)
    def select(b: R.Tensor((1, 2, 4), "float32"), s: R.Tensor((1, 1, 2), "float32")) -> R.Tensor(
        (2, 3), "int64"
    ):
        t = R.const(0.5)
        return R.vision.all_class_non_max_suppression(b, s, R.const(9), t, t)[0]

    @R.function
    def main(b: R.Tensor((1, 2, 4), "float32"), s: R.Tensor((1, 1, 2), "float32")):
        if R.sum(s) > R.const(0.0):
            rows = Module.select(b, s)
        else:
            rows = R.zeros((2, 3), "int64")
        return rows + rows
""",
        target,
    )
    assert function(floats([[[0, 0, 1, 1]] * 2]), floats([[[1, 2]]])).tolist() == [[0, 0, 2]]
