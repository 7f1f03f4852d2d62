"""Integers of two and four bits, each of which has a byte to itself."""

import ml_dtypes
import numpy as np
import pytest
from results import TARGETS, compiled


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2"])
def test_they_load_wrap_and_saturate(dtype, target):
    main = compiled(
        f"""
@R.function
def main(x: R.Tensor((64,), "{dtype}"), real: R.Tensor((64,), "float32")):
    wrapped = R.astype(R.astype(real, "int32"), "{dtype}")
    return (R.astype(x, "float32"), R.add(x, x), wrapped, R.astype(real, "{dtype}"))
""",
        target,
    )
    narrow, numbers = getattr(ml_dtypes, dtype), np.arange(-32, 32)
    x, limits = numbers.astype(narrow), ml_dtypes.iinfo(narrow)
    widened, *results = main(x, numbers.astype("float32"))
    np.testing.assert_array_equal(widened, x.astype("float32"))
    for found, wanted in zip(results, (2 * numbers, numbers, numbers.clip(limits.min, limits.max))):
        assert found.dtype == narrow
        assert found.tobytes() == wanted.astype(narrow).tobytes()
