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
    other: DataType | None = None  # The second operand's dtype, if it is not `operand` too.
    registers: int = 1  # That each operand takes while it is multiplied.
    latency: int = 4  # Cycles until the next one can add to the same sums.

    @property
    def operands(self) -> tuple[DataType, DataType]:
        return self.operand, self.other or self.operand


_FLOAT16, _BFLOAT16, _INT8, _UINT8 = map(DataType, ("float16", "bfloat16", "int8", "uint8"))

# The first row that applies is the one to use.
MULTIPLIES = (
    Multiply("wmma.f16", "sm_70", _FLOAT16, FLOAT32, 16, 16, 16),
    Multiply("wmma.bf16", "sm_80", _BFLOAT16, FLOAT32, 16, 16, 16),
    Multiply("wmma.tf32", "tf32", FLOAT32, FLOAT32, 16, 16, 8),
    Multiply("fma.f32", "cuda", FLOAT32, FLOAT32, 1, 1, 1),
    Multiply("fma.f64", "cuda", FLOAT64, FLOAT64, 1, 1, 1),
    Multiply("mad.s32", "cuda", INT32, INT32, 1, 1, 1),
    Multiply("vpdpbusd", "AVX512VNNI", _UINT8, INT32, 1, 16, 4, _INT8),
    Multiply("vpmaddwd", "AVX512BW", _UINT8, INT32, 1, 16, 4, _INT8, registers=2),
    Multiply("vdpbf16ps", "AVX512BF16", _BFLOAT16, FLOAT32, 1, 16, 2, latency=6),
    Multiply("vex_vpdpbusd", "AVXVNNI", _UINT8, INT32, 1, 8, 4, _INT8),
    Multiply("vpmaddwd", "AVX2", _UINT8, INT32, 1, 8, 4, _INT8, registers=2),
    Multiply("sdot", "DOTPROD", _INT8, INT32, 1, 4, 4),
    Multiply("bfdot", "BF16_VECTOR_ARITHMETIC", _BFLOAT16, FLOAT32, 1, 4, 2),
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
        and (row.operand is accumulator or row.operands in (operands, operands[::-1]))
    )


def narrow_multiply(features: Collection[str], accumulator: DataType) -> Multiply | None:
    """The best instruction whose operands are narrower than its `accumulator`."""
    rows = (row for row in MULTIPLIES if row.feature in features and row.accumulator is accumulator)
    return next((row for row in rows if row.operand is not accumulator), None)
