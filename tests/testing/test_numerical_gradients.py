"""`check_numerical_grads` takes right gradients and no others."""

import numpy as np
import pytest

from tvmscript.testing.utils import check_numerical_grads

X, Y = np.float32([[0, 1.5], [-2, 0.3]]), np.float32([3, -1])


def loss(x, y):
    return (abs(x) * y).sum()


def test_right_gradients_pass_even_at_a_kink():
    dx, dy = np.where(X < 0, -Y, Y), abs(X).sum(0)
    check_numerical_grads(loss, [X, Y], [dx, dy])
    check_numerical_grads(loss, {"y": Y, "x": X}, {"x": dx}, loss(X, Y))


@pytest.mark.parametrize("wrong", [abs(X).sum(1), abs(X).sum(0) * 1.5, Y * np.nan, X])
def test_wrong_gradients_fail(wrong):
    with pytest.raises(AssertionError, match="gradient 'y'"):
        check_numerical_grads(loss, {"x": X, "y": Y}, {"y": wrong})


def test_a_step_that_is_rounded_away_is_refused():
    with pytest.raises(ValueError, match="does not change"):
        check_numerical_grads(np.sum, [np.float16([100])], [np.ones(1)])
