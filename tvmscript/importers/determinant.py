"""Determinants. Relax has no operator for them, so they are a PrimFunc."""

from __future__ import annotations

from tvmscript import te
from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.functions import widened
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import require_float
from tvmscript.tir.builder import Builder


def determinant(x: Array) -> Array:
    """Of each matrix in the last two axes."""
    require_float(x.type)
    if x.ndim < 2:
        raise IRError("rank-mismatch", f"a tensor of the shape {x.shape} holds no matrix")
    square, builder = checked_shape(widened(x), (*x.shape[:-1], x.shape[-2]), "the data"), current()
    call = builder.block_builder.call_te(_eliminated, square.expr, primfunc_name_hint="determinant")
    return Array.of(builder.emit(call)[0]).astype(x.dtype)


def _eliminated(matrices: te.Tensor) -> te.Tensor:
    """The product of the pivots of Gaussian elimination, each the largest of its column."""
    batch, size = matrices.shape[:-2], matrices.shape[-1]

    @te.procedure([matrices], (batch, matrices.dtype))
    def determinant(b: Builder, given: Buffer, result: Buffer) -> None:
        rows = b.allocate("rows", [size, size], matrices.dtype, "global")
        with b.grid(batch) as at:
            with b.grid((size, size)) as place:
                b.store(rows[place], given[*at, *place])
            product = b.variable("product", 1, matrices.dtype)
            with b.loop(size, "step") as step:
                best = b.variable("best", step, INT64)
                with b.loop(size, "row", start=step + 1) as row:
                    is_larger = te.abs(rows[row, step]) > te.abs(rows[best, step])
                    b.store(best, te.select(is_larger, row, best))
                with b.loop(size, "column", start=step) as column:
                    held = b.bind("held", rows[best, column])
                    b.store(rows[best, column], rows[step, column])
                    b.store(rows[step, column], held)
                pivot = b.bind("pivot", rows[step, step])
                b.store(product, product * te.select(best == step, pivot, -pivot))
                with b.when(pivot != 0), b.loop(size, "row", start=step + 1) as row:
                    factor = b.bind("factor", rows[row, step] / pivot)
                    with b.loop(size, "column", start=step + 1) as column:
                        b.store(rows[row, column], rows[row, column] - factor * rows[step, column])
            b.store(result[at], product)

    return determinant
