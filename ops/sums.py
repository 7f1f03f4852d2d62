"""Long sums of float32, which drift unless they are taken in blocks or in float64.

The schedules take care of a lowering's `te.sum`. NumPy sums in blocks only along the last axis,
and a procedure has its own accumulators, so references and procedures use these functions.
"""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.ir.dtype import FLOAT32, FLOAT64, DataType
from tvmscript.ir.late import np
from tvmscript.ir.types import Dim
from tvmscript.runtime import numerics

LONGEST_PLAIN_SUM = 1 << 13  # Terms.


def sum_dtype(dtype: DataType, terms: Dim) -> DataType:
    """The dtype of an accumulator that adds up `terms` values of `dtype` one after another."""
    is_short = type(terms) is int and terms <= LONGEST_PLAIN_SUM
    return FLOAT64 if dtype is FLOAT32 and not is_short else dtype


def summable(array: np.ndarray, terms: int) -> np.ndarray:
    return numerics.cast(array, sum_dtype(numerics.dtype_of(array), terms))


def array_sum(array: np.ndarray, axes: Iterable[int], keepdims: bool = False) -> np.ndarray:
    """The sum along `axes`. Floats accumulate in float64; the result has the array's dtype."""
    wide = np.float64 if array.dtype.kind == "f" else array.dtype
    return np.asarray(array.sum(tuple(axes), wide, keepdims=keepdims), array.dtype)


def array_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(summable(a, a.shape[-1]) @ summable(b, a.shape[-1]), a.dtype)
