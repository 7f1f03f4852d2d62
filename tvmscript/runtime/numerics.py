"""The rules for values, on NumPy arrays. Compiled code follows the same ones.

NumPy leaves some results to the platform (casts out of range, the sign of a zero maximum) and
answers others with a warning (division by zero); these functions settle them.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.ir.late import np

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def dtype_of(array: np.ndarray | np.generic) -> DataType:
    return _named(array.dtype)


@cache
def _named(dtype: np.dtype) -> DataType:
    """NumPy spells a name out anew each time, which takes longer than a small operation."""
    return DataType(dtype.name)


def is_narrow_float(dtype: DataType) -> bool:
    """Arithmetic on these types is done in float32 and rounded once."""
    return dtype.is_float and dtype.bits < 32


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(FLOAT32) if is_narrow_float(dtype_of(array)) else array


def cast(value: ArrayLike, dtype: DataType) -> np.ndarray:
    """Floats become integers by rounding towards zero and saturating, NaN becomes 0; integers
    wrap; anything but zero is true; narrow floats are reached by way of float32."""
    array = np.asarray(value)
    if array.dtype.kind != "O" and dtype_of(array) == dtype:
        return array
    array = widened(array)
    if is_narrow_float(dtype):
        array = array.astype(FLOAT32, copy=False)
        if dtype == "float8_e8m0fnu":  # Before 0.7, ml_dtypes rounds all that are denormal up.
            array = np.where((array > 0) & (array < 1.5 * 2**-127), 2**-127, array)
    elif dtype.is_integer and array.dtype.kind == "f":
        least, greatest = dtype.limits
        low, high = array <= float(least), array >= float(greatest + 1)
        inside = np.where(low | high | np.isnan(array), 0, array).astype(dtype.numpy())
        ends = np.array([least, greatest], dtype.numpy())
        return np.where(low, ends[0], np.where(high, ends[1], inside))
    return array.astype(dtype.numpy(), copy=False)


def maximum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN if either is; +0.0 is greater than -0.0."""
    result = np.maximum(a, b)
    return np.where((a == 0) & (b == 0), a + b, result) if result.dtype.kind == "f" else result


def minimum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """NaN if either is; -0.0 is less than +0.0."""
    result = np.minimum(a, b)
    return np.where((a == 0) & (b == 0), -(-a - b), result) if result.dtype.kind == "f" else result


def _is_integer_division(a: np.ndarray, b: np.ndarray) -> bool:
    if np.result_type(a, b).kind == "f":
        return False
    if np.broadcast(a, b).size and not np.all(b):
        raise ZeroDivisionError("integer division by zero")
    return True


def floor_divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.floor_divide(a, b) if _is_integer_division(a, b) else np.floor(a / b)


def floor_mod(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The remainder with the sign of `b`."""
    _is_integer_division(a, b)
    return np.mod(a, b)


def mod(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The remainder with the sign of `a`."""
    _is_integer_division(a, b)
    return np.fmod(a, b)


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of integers, the quotient rounded towards zero."""
    return np.floor_divide(a - np.fmod(a, b), b) if _is_integer_division(a, b) else a / b


def power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of integers, exact and wrapping; a negative power is 0 unless the base is 1 or -1."""
    if np.result_type(a, b).kind != "i":
        # Given one exponent of a half, NumPy takes a square root, which keeps these signs.
        is_root = np.size(b) == 1 and b == 0.5
        return np.power(np.where((a == 0) | (a == -np.inf), abs(a), a) if is_root else a, b)
    return np.power(a, np.where(b < 0, b & 1, b)) * ((b >= 0) | (a == 1) | (a == -1))


def _shift_count(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fits = (b >= 0) & (b < 8 * np.asarray(a).itemsize)
    return fits, b * fits


def left_shift(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A count that is negative or not less than the width shifts every bit out."""
    fits, count = _shift_count(a, b)
    return np.left_shift(a, count) * fits


def right_shift(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A count that is negative or not less than the width leaves only the sign."""
    fits, count = _shift_count(a, b)
    return np.where(fits, np.right_shift(a, count), -(a < 0).astype(a.dtype))


def erf(value: ArrayLike) -> np.ndarray:
    array = np.asarray(value)
    flat = np.fromiter(map(math.erf, array.ravel().tolist()), np.float64, array.size)
    return flat.reshape(array.shape).astype(array.dtype)


def checked_index(index: ArrayLike, extent: int) -> np.ndarray:
    """Indices in [-extent, extent) as non-negative ones; any other is an IndexError."""
    index = np.asarray(index)
    outside = (index < -extent) | (index >= extent)
    if outside.any():
        raise IndexError(f"index {index[outside].flat[0]} is out of range for a size of {extent}")
    index = index.astype(np.int64)
    return np.where(index < 0, index + extent, index)
