"""What each processor can multiply: a row for each instruction."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT32, DataType


class Multiply(NamedTuple):
    """Adds the product of `rows` by `depth` and `depth` by `columns` operands to accumulators."""

    name: str
    feature: str  # What the hardware must have.
    operand: DataType
    accumulator: DataType
    rows: int
    columns: int
    depth: int


_FLOAT16, _BFLOAT16 = DataType("float16"), DataType("bfloat16")

# The first row that applies is the one to use.
MULTIPLIES = (
    Multiply("wmma.f16", "sm_70", _FLOAT16, FLOAT32, 16, 16, 16),
    Multiply("wmma.bf16", "sm_80", _BFLOAT16, FLOAT32, 16, 16, 16),
    Multiply("wmma.tf32", "tf32", FLOAT32, FLOAT32, 16, 16, 8),
    Multiply("fma.f32", "cuda", FLOAT32, FLOAT32, 1, 1, 1),
    Multiply("fma.f64", "cuda", FLOAT64, FLOAT64, 1, 1, 1),
    Multiply("mad.s32", "cuda", INT32, INT32, 1, 1, 1),
    Multiply("vfmadd231ps", "AVX512F", FLOAT32, FLOAT32, 1, 16, 1),
    Multiply("vfmadd231pd", "AVX512F", FLOAT64, FLOAT64, 1, 8, 1),
    Multiply("vpmulld", "AVX512F", INT32, INT32, 1, 16, 1),
    Multiply("vmulps", "AVX", FLOAT32, FLOAT32, 1, 8, 1),
    Multiply("vmulpd", "AVX", FLOAT64, FLOAT64, 1, 4, 1),
    Multiply("vpmulld", "AVX", INT32, INT32, 1, 8, 1),
    # The C compiler makes these of whatever any other processor has, such as SSE2 or NEON.
    Multiply("float32x4", "cpu", FLOAT32, FLOAT32, 1, 4, 1),
    Multiply("float64x2", "cpu", FLOAT64, FLOAT64, 1, 2, 1),
    Multiply("int32x4", "cpu", INT32, INT32, 1, 4, 1),
)
ACCUMULATORS = frozenset(row.accumulator for row in MULTIPLIES)


def best_multiply(
    features: Collection[str], operands: tuple[DataType, DataType], accumulator: DataType
) -> Multiply:
    """Operands that no instruction takes as they are must be converted to `accumulator`."""
    return next(
        row
        for row in MULTIPLIES
        if row.feature in features
        and row.accumulator is accumulator
        and (row.operand is accumulator or operands == (row.operand, row.operand))
    )
