"""Products of matrices."""

from __future__ import annotations

from tvmscript.importers.arrays import Array, R
from tvmscript.importers.onnx.table import converts
from tvmscript.ops.rules import require_rank


@converts("MatMul")
def _matmul(a: Array, b: Array) -> Array:
    return a @ b


@converts("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Array:
    require_rank(b.type, 2, "B")
    product = (a.moveaxis(-1, -2) if transA and a.ndim > 1 else a) @ (
        b.transpose(1, 0) if transB else b
    )
    product = product if alpha == 1 else product * alpha
    if c is None or beta == 0:
        return product
    return product + (c if beta == 1 else c * beta)


@converts("Einsum")
def _einsum(*operands: Array, equation: str) -> Array:
    return R.einsum(operands, equation)
