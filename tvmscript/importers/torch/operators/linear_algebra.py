"""Products of matrices."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers.arrays import Array, R
from tvmscript.importers.determinant import determinant
from tvmscript.importers.shapes import iota
from tvmscript.importers.torch.operators.reductions import vector_norm
from tvmscript.importers.torch.table import Call, Scalar, Value, converts, tensor


@converts("matmul mm.default bmm.default mv dot vdot")
def _matmul(a: Array, b: Array, *, call: Call) -> Array:
    return a.astype(call.dtype) @ b.astype(call.dtype)


@converts("linear")
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    product = x @ weight.transpose(*reversed(range(weight.ndim)))
    return product if bias is None else product + bias.astype(x.dtype)


def _added(c: Array, product: Array, beta: Scalar, alpha: Scalar) -> Array:
    def scaled(x: Array, factor: Scalar) -> Array:
        return x if isinstance(factor, int | float) and factor == 1 else x * tensor(factor, x.dtype)

    is_ignored = isinstance(beta, int | float) and beta == 0  # Even its NaNs.
    return scaled(product, alpha) if is_ignored else scaled(product, alpha) + scaled(c, beta)


@converts("addmm.default baddbmm.default addmv")
def _add_product(c: Array, a: Array, b: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    return _added(c, a @ b, beta, alpha)


@converts("addbmm")
def _add_products(c: Array, a: Array, b: Array, *, beta: Scalar, alpha: Scalar) -> Array:
    return _added(c, R.sum(a @ b, [0]), beta, alpha)


@converts("bilinear")
def _bilinear(a: Array, b: Array, weight: Array, bias: Array | None) -> Array:
    product = R.sum(R.einsum([a, weight], "...i,oij->...oj") * b[..., None, :], [-1])
    return product if bias is None else product + bias


@converts("einsum")
def _einsum(
    equation: str, operands: Sequence[Array], *, path: Sequence[int] | None, call: Call
) -> Value:
    """PyTorch multiplies many operands two at a time, which is far less work."""
    if len(operands) > 2:
        return call.decomposed()
    return R.einsum([each.astype(call.dtype) for each in operands], equation.replace(" ", ""))


@converts("_cdist_forward")
def _distances(a: Array, b: Array, order: float, _: int | None) -> Array:
    return vector_norm(a[..., None, :] - b[..., None, :, :], order, [-1], False)


converts("linalg_det det")(determinant)


@converts("_pdist_forward")
def _pairwise_distances(x: Array, order: float) -> Array:
    rows = iota(x.shape[0])
    pairs = R.nonzero(rows[:, None] < rows)
    first, second = pairs[0], pairs[1]
    return vector_norm(R.take(x, first, 0) - R.take(x, second, 0), order, [-1], False)
