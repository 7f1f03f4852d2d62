"""Comparing values and expressions in tests."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tvmscript.arith import Analyzer
from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.ir.types import Dim


def _as_array(value: ArrayLike) -> np.ndarray:
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def assert_allclose(
    actual: ArrayLike,
    desired: ArrayLike,
    rtol: float = 1e-7,
    atol: float = 1e-7,
    verbose: bool = True,
) -> None:
    """As NumPy's, but the shapes must be the same and not merely broadcast."""
    actual, desired = _as_array(actual), _as_array(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Dim, rhs: Dim) -> None:
    """Raise ValueError unless two integer expressions are proved to be equal."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"{lhs!r} and {rhs!r} cannot be proved equal")


def generate_random_array(dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
    """An array of floats from -1 to 1, or of any values of an integer or bool dtype."""
    dtype, random = DataType(dtype), np.random.default_rng()
    if dtype.is_float:
        return random.uniform(-1, 1, shape).astype(dtype.numpy())
    least, greatest = dtype.limits
    return random.integers(least, greatest, shape, dtype.numpy(), endpoint=True)
