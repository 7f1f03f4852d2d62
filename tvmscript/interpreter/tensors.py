"""Tensor expressions, evaluated with NumPy a block of elements at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tvmscript.interpreter.scalars import Mask, Operands, ScalarEvaluator, in_range
from tvmscript.ir import prim
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.tir import IterVar
from tvmscript.ir.types import Dim, dim_expr
from tvmscript.runtime import numerics
from tvmscript.te.tensor import ProducerLoad, Reduce, Tensor

_BLOCK = 1 << 20  # Points evaluated at once.


class TensorEvaluator(ScalarEvaluator):
    """`arrays` has the elements of the tensors that formulas read, `sizes` the symbolic values."""

    def __init__(
        self, arrays: Mapping[Tensor, np.ndarray], sizes: Mapping[Var, object] = {}
    ) -> None:
        super().__init__(dict(sizes))
        self.arrays = arrays

    def size(self, dim: Dim) -> int:
        return int(self.evaluate(dim_expr(dim)))

    def compute(self, axes: Sequence[IterVar], body: Expr) -> np.ndarray:
        """The tensor that has `body` at each point of `axes`."""
        reduced = body.axis if isinstance(body, Reduce) else ()
        ranges = [self._range(axis) for axis in (*axes, *reduced)]
        shape = [len(each) for each in ranges[: len(axes)]]
        result = np.empty(shape, body.dtype.numpy())
        depth = math.prod(len(each) for each in ranges[len(axes) :])
        # A sum of products is a matrix product, which never holds all its points.
        cost = max(1, depth // 256 if _is_sum_of_products(body) else depth)
        with np.errstate(all="ignore"):
            for block in _blocks(shape, max(1, _BLOCK // cost)):
                grid = [each[part] for each, part in zip(ranges, block)] + ranges[len(axes) :]
                self.values.update(zip((axis.var for axis in (*axes, *reduced)), np.ix_(*grid)))
                if isinstance(body, Reduce):
                    result[block] = self._reduce(body, grid, len(axes))
                else:
                    result[block] = self.evaluate(body)
        return result

    def _range(self, axis: IterVar) -> np.ndarray:
        assert axis.dom is not None
        start = self.size(axis.dom.min)
        return np.arange(start, start + self.size(axis.dom.extent), dtype=axis.var.dtype.numpy())

    def _reduce(self, body: Reduce, grid: list[np.ndarray], kept: int) -> np.ndarray:
        shape = [len(each) for each in grid]
        if 0 in shape:
            return self.evaluate(body.identity)
        if _is_sum_of_products(body) and isinstance(body.source, prim.BinaryOp):
            return self._contract(body.source, shape, kept)
        terms = np.broadcast_to(self.evaluate(body.source), shape).reshape(*shape[:kept], -1)
        (lhs,), (rhs,), (formula,) = body.combiner.lhs, body.combiner.rhs, body.combiner.result
        while terms.shape[-1] > 1:
            half = terms.shape[-1] // 2
            self.values[lhs], self.values[rhs] = terms[..., :half], terms[..., half : 2 * half]
            terms = np.concatenate([self.evaluate(formula), terms[..., 2 * half :]], axis=-1)
        self.values[lhs], self.values[rhs] = self.evaluate(body.identity), terms[..., 0]
        return self.evaluate(formula)

    def _contract(self, product: prim.BinaryOp, shape: list[int], kept: int) -> np.ndarray:
        factors = [self.evaluate(factor) for factor in (product.a, product.b)]
        factors = [f.reshape(f.shape or [1] * len(shape)) for f in factors]
        spanned = np.broadcast_shapes(*(factor.shape for factor in factors))
        # An axis that neither factor depends on still counts its points.
        factors[0] = np.broadcast_to(
            factors[0], [n if s == 1 else f for n, s, f in zip(shape, spanned, factors[0].shape)]
        )
        operands: list[Any] = []
        for factor in factors:
            operands += [factor.squeeze(), [at for at, n in enumerate(factor.shape) if n != 1]]
        output = [at for at in range(kept) if shape[at] != 1]
        return np.einsum(*operands, output, optimize=True).reshape(shape[:kept])

    def other(self, expr: Expr, of: Operands, active: Mask) -> np.ndarray | None:
        if not isinstance(expr, ProducerLoad):
            return super().other(expr, of, active)
        array = self.arrays[expr.tensor]
        indices = [in_range(of(i), n, active) for i, n in zip(expr.indices, array.shape)]
        return np.asarray(array[tuple(indices)] if array.size else np.zeros((), array.dtype))


def _is_sum_of_products(body: Expr) -> bool:
    return (
        isinstance(body, Reduce)
        and body.is_sum
        and isinstance(body.source, prim.Mul)
        and body.dtype.is_float
        and not numerics.is_narrow_float(body.dtype)
    )


def _blocks(shape: list[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `most` points that cover `shape`, whole in the last axes."""
    steps = []
    for extent in reversed(shape):
        steps.append(max(1, min(extent, most)))
        most //= steps[-1]
    cuts = [
        [slice(at, at + step) for at in range(0, n, step)] for n, step in zip(shape, steps[::-1])
    ]
    return itertools.product(*cuts)
