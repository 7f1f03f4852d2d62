"""The comparison that most other tests rely on tells right from wrong."""

import numpy as np
import pytest
from results import assert_same

from tvmscript.ir.dtype import DataType


def pair(dtype, found, wanted):
    return (np.array([value], DataType(dtype).numpy()) for value in (found, wanted))


@pytest.mark.parametrize(
    ("dtype", "wanted", "near", "far"),
    [
        ("bfloat16", 0, 1e-6, 1e-3),
        ("bfloat16", 3, 3 + 2**-6, 3 + 2**-5),
        ("float16", 0.01, 0.010005, 0.0101),
        ("float8_e4m3fn", 1, 1.125, 1.25),
        ("float32", 1000, 1000.005, 1000.05),
        ("float64", 1, 1 + 1e-13, 1 + 1e-11),
        ("float32", np.inf, np.inf, 3e38),
        ("float32", np.nan, np.nan, 0),
        ("float32", 0, 0, np.nan),
    ],
)
def test_floats_are_compared_in_their_last_place(dtype, wanted, near, far):
    assert_same(*pair(dtype, near, wanted))
    with pytest.raises(AssertionError):
        assert_same(*pair(dtype, far, wanted))
