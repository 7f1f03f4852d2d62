"""Drawing tokens from probabilities. Each row of `prob` is a distribution; the other operands are
columns, and `sample_indices` says which row each sample is drawn from."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.ir import relax
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.late import np
from tvmscript.nn.tensor import Tensor, apply, bind
from tvmscript.parser.namespaces import OPERATORS as R


def _rows(prob: Tensor, uniform_sample: Tensor, sample_indices: Tensor | None) -> Expr:
    if sample_indices is not None:
        return sample_indices._expr
    rows, count = prob.shape[0], uniform_sample.shape[0]
    if arith.equal(rows, count) is False:
        raise ValueError(f"{count} samples from {rows} distributions need sample_indices")
    if type(count) is int:
        return relax.const(np.arange(count).reshape(count, 1), "int32")
    return R.reshape(R.arange(count, dtype="int32"), (count, 1))


def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: DTypeLike = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    """For each number from [0, 1), the position at which its row's running sum exceeds it."""
    rows = _rows(prob, uniform_sample, sample_indices)
    return apply(name, R.multinomial_from_uniform, prob, uniform_sample, rows, dtype)


def _count(conditions: Expr) -> Expr:
    return R.sum(R.astype(conditions, "int64"), axis=1, keepdims=True)


def _nucleus(sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> tuple[Expr, Expr]:
    """The running sums, and in each row the position of the last token that is kept: the first
    with which the sum reaches `top_p` or the count `top_k`."""
    sums = bind(R.cumsum(sorted_prob._expr, axis=1), "cumsum")
    one, size = relax.const(1, "int64"), sorted_prob.shape[1]
    # Rounding may leave a row's whole sum below `top_p`, so the last token is never passed.
    by_mass = _count(R.less(R.strided_slice(sums, [1], [0], [size - 1]), top_p._expr))
    by_count = R.subtract(R.maximum(R.astype(top_k._expr, "int64"), one), one)
    return sums, bind(R.minimum(by_mass, by_count), "last")


def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    """Tokens drawn from the likeliest ones. `sorted_prob` falls along each row, and
    `sorted_index` has the token at each position."""
    rows = bind(R.squeeze(_rows(sorted_prob, uniform_sample, sample_indices), 1), "rows")
    wholes = *_nucleus(sorted_prob, top_p, top_k), sorted_index._expr
    sums, last, tokens = (bind(R.take(whole, rows, axis=0)) for whole in wholes)
    shares = R.divide(sums, R.gather_elements(sums, last, axis=1))
    drawn = R.minimum(_count(R.less_equal(shares, uniform_sample._expr)), last)
    return apply("sample", R.gather_elements, tokens, drawn, axis=1)


def renormalize_top_p_top_k_prob(
    prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor
) -> Tensor:
    """`prob` with zeros for the tokens that are less likely than all that are kept, and with each
    row scaled to sum to one."""
    _, last = _nucleus(sorted_prob, top_p, top_k)
    is_kept = prob >= apply("cutoff", R.gather_elements, sorted_prob, last, axis=1)
    kept = apply("kept", R.where, is_kept, prob, relax.const(0, prob.dtype))
    return kept / apply("sum", R.sum, kept, axis=1, keepdims=True)
