"""Operators that are meant for floats, on the other dtypes that their type rules take."""

import numpy as np
import pytest
from results import TARGETS, assert_same, compiled

from tvmscript import relax
from tvmscript.script import relax as R


def run(target, function, *arrays):
    params = [relax.Var("x", R.Tensor(array.shape, array.dtype.name)) for array in arrays]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(function(*params))
    return compiled(builder.get(), target)(*arrays)


@pytest.mark.parametrize("target", TARGETS)
def test_log_add_exp_of_integers_is_rounded_towards_zero(target):
    a, b = np.array([[45, 3, 200], [2, 3, 255]], "uint8")
    assert_same(run(target, R.log_add_exp, a, b), np.array([45, 3, 255], "uint8"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_grid_of_narrow_integers_does_not_overflow(target):
    image, grid = np.arange(9, dtype="float32").reshape(1, 1, 3, 3), np.full((1, 2, 1, 1), 50, "i1")
    found = run(target, lambda *x: R.image.grid_sample(*x, padding_mode="border"), image, grid)
    assert found.item() == 8


@pytest.mark.parametrize("target", TARGETS)
def test_resizing_to_float64_interpolates_in_it(target):
    def resize(x):
        mode = {"coordinate_transformation_mode": "align_corners"}
        return R.image.resize2d(x, (1, 4), out_dtype="float64", **mode)

    found = run(target, resize, np.array([[[[0, 1]]]], "float32"))
    assert_same(found.ravel(), np.arange(4) / 3)


@pytest.mark.parametrize("target", TARGETS)
def test_boxes_of_integers_are_refused(target):
    arrays = [np.ones(shape, "int32") for shape in [(1, 2, 1), (1, 4), (1, 1, 4)]]
    with pytest.raises(TypeError, match="cls_pred must hold floats, not int32"):
        run(target, R.vision.multibox_transform_loc, *arrays)
