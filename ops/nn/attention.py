"""Scaled dot-product attention. Its tensors have the axes (batch, position, head, feature)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, TypedDict, TypeVar, Unpack

from tvmscript import arith, te
from tvmscript.ir.core import Condition, Expr
from tvmscript.ir.dtype import FLOAT32, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.prim import FloatImm
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import Operator, R, operator
from tvmscript.ops.nn.activation import as_shares
from tvmscript.ops.parameters import Unsuitable, as_float
from tvmscript.ops.rules import (
    require_choice,
    require_dims,
    require_float,
    require_integer,
    require_known_rank,
    require_positive,
    tensor_of,
)
from tvmscript.ops.samples import case, f16, f32, f64, i32, i64
from tvmscript.ops.sums import array_matmul, array_sum

MASKED = "masked"  # On the scores: a key that their mask hides need not be read, nor its value.
_BAD_STARTS = "the starts of the sequences must ascend from 0 to at most the total length"


class _Mask(TypedDict):
    """The attributes that decide which keys a query sees."""

    causal_mask: str | None
    window_size: int | None


_Operand = TypeVar("_Operand", "np.ndarray", te.Tensor)


def _group(heads: Dim, shared: Dim) -> Dim:
    """How many consecutive heads of the queries use each of the `shared` heads of the keys."""
    if arith.equal(heads, shared):
        return 1
    group = arith.simplify(heads // te.maximum(shared, 1))
    message = "the query's {} heads are not a multiple of the key's {}"
    arith.require(group * shared == heads, message, heads, shared)
    return group


def _infer(
    query: TensorType, key: TensorType, value: TensorType, bias: TensorType | None = None
) -> TensorType:
    for name, operand in {"query": query, "key": key, "value": value, "bias": bias}.items():
        if operand is not None:
            require_known_rank(operand, 4, name)
    if query.dims is None or key.dims is None or value.dims is None:
        return tensor_of(None, query.dtype, 4)
    (batch, length, heads, depth), (_, count, shared, _) = query.dims, key.dims
    require_dims(key.dims, (batch, count, shared, depth), "key")
    require_dims(value.dims, (batch, count, *value.dims[2:]), "value")
    _group(heads, shared)
    if bias is not None and bias.dims is not None:
        require_dims(bias.dims, (*bias.dims[:3], count), "bias")
        for dim, full in zip(bias.dims, (batch, heads, length)):
            message = "a dimension of bias must be 1 or {}, not {}"
            arith.require((dim == full) | (dim == 1), message, full, dim)
    return tensor_of((batch, length, heads, value.dims[3]), query.dtype)


def _require_runnable(
    query: _Operand,
    key: _Operand,
    value: _Operand,
    causal_mask: str | None,
    window_size: int | None,
) -> None:
    """Refuse the calls that TVM's type rule accepts but that cannot be computed."""
    require_float(tensor_of(None, DataType(query.dtype)), "query")
    require_dims(value.shape, (*key.shape[:3], value.shape[3]), "value")
    if causal_mask is not None:
        require_choice(causal_mask, ("TopLeft", "BottomRight"), "causal_mask")
    if window_size is not None:
        require_positive(window_size, "window_size")
        if causal_mask is None:
            raise IRError("bad-attribute", "window_size needs a causal_mask", None, "window_size")


def _array_mask(
    rows: int, columns: int, causal_mask: str | None, window_size: int | None
) -> np.ndarray:
    diagonal = columns - rows if causal_mask == "BottomRight" else 0
    mask = np.tri(rows, columns, diagonal if causal_mask else columns, dtype=bool)
    return mask if window_size is None else np.triu(mask, diagonal - window_size + 1)


def _attend_arrays(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    bias: np.ndarray | int,
    mask: np.ndarray,
    scale: FloatImm | None,
) -> np.ndarray:
    repeats = query.shape[2] // max(key.shape[2], 1)
    k, v = (each.astype(query.dtype).repeat(repeats, 2).swapaxes(1, 2) for each in (key, value))
    factor = max(query.shape[3], 1) ** -0.5 if scale is None else scale.value
    scores = query.swapaxes(1, 2) @ k.swapaxes(2, 3) * factor + np.asarray(bias, query.dtype)
    scores = np.where(mask, scores, -math.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(scores.dtype).min))
    weights /= np.maximum(array_sum(weights, [-1], keepdims=True), 1)
    return array_matmul(weights, v).swapaxes(1, 2)


def _is_unmasked(
    i: Expr, j: Expr, surplus: Dim, causal_mask: str | None, window_size: int | None
) -> Condition:
    """Whether query `i` sees key `j`, where there are `surplus` more keys than queries."""
    if causal_mask is None:
        return True
    last = i + surplus if causal_mask == "BottomRight" else i
    return te.all(j <= last, window_size is None or j > last - window_size)


def softmax_or_zeros(scores: te.Tensor) -> te.Tensor:
    """Along the last axis. A row of only minus infinity gives zeros, where softmax gives NaN."""
    least = te.const(np.finfo(scores.dtype.numpy()).min.item(), scores.dtype)
    peaks = te.reduce(te.max, scores, [-1], keepdims=True)
    weights = te.exp(scores - te.elementwise(partial(te.maximum, least), peaks))
    # In any other row the maximum contributes exp(0), so its sum is at least one.
    totals = te.reduce(te.sum, weights, [-1], keepdims=True)
    return as_shares(weights, te.elementwise(partial(te.maximum, 1.0), totals))


def _attend(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None,
    sees: Callable[[Expr, Expr], Condition],
    scale: FloatImm | None,
) -> te.Tensor:
    """A query head is split into a key head `h` and an index `g` in its group, to stay affine."""
    (batch, length, heads, depth), (_, count, shared, _) = query.shape, key.shape
    dtype, group = query.dtype, _group(heads, shared)
    key, value = key.astype(dtype), value.astype(dtype)
    d, k = te.reduce_axis(depth, "d"), te.reduce_axis(count, "j")
    shape: Dims = (batch, shared, group, length, count)
    products = te.compute(
        shape,
        lambda b, h, g, i, j: te.sum(query[b, i, h * group + g, d] * key[b, j, h, d], d),
        "qk",
    )
    factor = te.rsqrt(te.cast(te.maximum(depth, 1), dtype)) if scale is None else scale.value

    def score(b: Expr, h: Expr, g: Expr, i: Expr, j: Expr) -> Expr:
        total = products[b, h, g, i, j] * factor
        if bias is not None:
            at = te.broadcast_indices(bias.shape[:3], (batch, heads, length), (b, h * group + g, i))
            total += te.cast(bias[*at, j], dtype)
        return te.select(sees(i, j), total, te.lowest(dtype))

    weights = softmax_or_zeros(te.compute(shape, score, "scores", attrs={MASKED: True}))
    mixed = te.compute(
        (batch, length, shared, group, value.shape[3]),
        lambda b, i, h, g, e: te.sum(weights[b, h, g, i, k] * value[b, k, h, e], k),
        "attention",
    )
    return te.compute(
        (batch, length, heads, value.shape[3]),
        lambda b, i, h, e: mixed[b, i, *te.unflatten_index(h, (shared, group)), e],
        "heads",
    )


def _typed_scale(attrs: dict[str, Any]) -> None:
    """TVM keeps the scale as a literal with a dtype."""
    if attrs["scale"] is not None and not isinstance(attrs["scale"], FloatImm):
        try:
            attrs["scale"] = te.const(as_float(attrs["scale"]), FLOAT32)
        except Unsuitable:
            raise IRError("argument-type", "scale must be a number", argument="scale") from None


@operator(
    "nn.attention",
    samples=[
        case(f32(1, 2, 4, 3), f32(1, "n", 2, 3), f32(1, "n", 2, 2), causal_mask="BottomRight"),
        case(*[f16(2, 4, 1, 2)] * 3, scale=0.3, causal_mask="TopLeft", window_size=2),
    ],
)
def attention(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    *,
    scale: Any,
    causal_mask: str | None,
    window_size: int | None,
) -> TensorType:
    """`softmax(query @ key.T * scale) @ value` for each head; consecutive heads may share keys.

    `scale` defaults to one over the root of the number of features. With a `causal_mask` a query
    sees the keys up to its own position, counted from the start ("TopLeft") or from the end
    ("BottomRight"), and of those the last `window_size`. One that sees none gives zeros.
    """
    return _infer(query, key, value)


@operator(
    "nn.attention_bias",
    samples=[case(f64(2, "n", 2, 3), f64(2, 3, 2, 3), f64(2, 3, 2, 1), f64(1, 2, "n", 3))],
)
def attention_bias(
    query: TensorType,
    key: TensorType,
    value: TensorType,
    bias: TensorType,
    *,
    scale: Any,
    causal_mask: str | None,
    window_size: int | None,
) -> TensorType:
    """`attention` with `bias`, of the axes (batch, head, query, key), added to the scores.

    A query whose bias is minus infinity for every key gives zeros.
    """
    return _infer(query, key, value, bias)


def _with_any_bias(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    scale: Expr | float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Call:
    if bias is None:
        return attention.call(query, key, value, scale, causal_mask, window_size)
    return attention_bias.call(query, key, value, bias, scale, causal_mask, window_size)


def _evaluate(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    bias: np.ndarray | int = 0,
    *,
    scale: FloatImm | None,
    **masking: Unpack[_Mask],
) -> np.ndarray:
    _require_runnable(query, key, value, **masking)
    mask = _array_mask(query.shape[1], key.shape[1], **masking)
    return _attend_arrays(query, key, value, bias, mask, scale)


def _lower(
    _: TensorType,
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None = None,
    *,
    scale: FloatImm | None,
    **masking: Unpack[_Mask],
) -> te.Tensor:
    _require_runnable(query, key, value, **masking)
    sees = partial(_is_unmasked, surplus=key.shape[1] - query.shape[1], **masking)
    return _attend(query, key, value, bias, sees, scale)


def _decompose(
    query: Expr,
    key: Expr,
    value: Expr,
    bias: Expr | None = None,
    *,
    scale: FloatImm | None,
    causal_mask: str | None,
    window_size: int | None,
) -> Expr:
    (batch, length, heads, depth), (_, count, shared, _) = query.shape, key.shape

    def by_head(x: Expr) -> Expr:
        x = R.permute_dims(calculus.converted(x, query.dtype), [0, 2, 1, 3])
        if arith.equal(x.shape[1], heads):
            return x
        grouped = R.broadcast_to(
            R.expand_dims(x, 2), (batch, shared, _group(heads, shared), *x.shape[2:])
        )
        return calculus.reshaped(grouped, (batch, heads, *x.shape[2:]))

    zero, lowest = calculus.number(0, query), calculus.number(-math.inf, query)
    factor = R.rsqrt(calculus.number(depth, query)) if scale is None else scale.value
    scores = by_head(query) @ calculus.transposed(by_head(key)) * factor
    if bias is not None:
        scores += R.broadcast_to(calculus.converted(bias, query.dtype), scores.shape)
    if causal_mask is not None:
        diagonal = count - length if causal_mask == "BottomRight" else 0
        mask = R.tril(R.ones((length, count), "bool"), diagonal)
        mask = mask if window_size is None else R.triu(mask, diagonal - window_size + 1)
        scores = R.where(mask, scores, lowest)
    sees_none = R.equal(R.max(scores, -1, True), lowest)
    weights = R.where(sees_none, zero, R.nn.softmax(R.where(sees_none, zero, scores)))
    return R.permute_dims(weights @ by_head(value), [0, 2, 1, 3])


def _implement(declared: Operator) -> None:
    declared.constructor(_with_any_bias)
    declared.canonical(_typed_scale)
    declared.reference(_evaluate)
    declared.lowering(_lower)
    declared.decomposition(_decompose)


_implement(attention)
_implement(attention_bias)


@operator(
    "nn.attention_var_len",
    samples=[
        case(*[f32(1, 5, 2, 2)] * 3, i32(3, values=[0, 2, 5]), i32(values=3)),
        case(
            *(f32(1, 3, 1, 2), f32(1, 6, 1, 2), f32(1, 6, 1, 3)),
            *(i64(3, values=[0, 1, 3]), i64(values=2), i64(3, values=[0, 2, 6]), i64(values=4)),
            causal_mask="BottomRight",
        ),
    ],
)
def attention_var_len(
    queries: TensorType,
    keys: TensorType,
    values: TensorType,
    seqstart_q: TensorType,
    max_seqlen_q: TensorType,
    seqstart_k: TensorType,
    max_seqlen_k: TensorType,
    *,
    scale: Any,
    causal_mask: str | None,
    window_size: int | None,
) -> TensorType:
    """`attention` within each of several sequences that are laid end to end.

    `seqstart_q` and `seqstart_k` hold where each starts, and lastly the total length. The
    greatest lengths are hints, which change no value.
    """
    return _infer(queries, keys, values)


attention_var_len.canonical(_typed_scale)


@attention_var_len.constructor
def _(
    queries: Expr,
    keys: Expr,
    values: Expr,
    seqstart_q: Expr,
    max_seqlen_q: Expr,
    seqstart_k: Expr | None = None,
    max_seqlen_k: Expr | None = None,
    scale: Expr | float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Call:
    of_queries = seqstart_q, max_seqlen_q
    of_keys = (a if b is None else b for a, b in zip(of_queries, (seqstart_k, max_seqlen_k)))
    attrs = scale, causal_mask, window_size
    return attention_var_len.call(queries, keys, values, *of_queries, *of_keys, *attrs)


def _starts(
    seqstart_q: _Operand, max_seqlen_q: _Operand, seqstart_k: _Operand, _: _Operand
) -> tuple[_Operand, _Operand]:
    """TVM prints `seqstart_k` before `max_seqlen_q`, so a dump has the two swapped. A length is a
    single number, which tells them apart."""
    if arith.equal(arith.product(seqstart_k.shape), 1):
        seqstart_k = max_seqlen_q
    count = arith.product(seqstart_q.shape)
    arith.require(count > 0, "seqstart_q must not be empty")
    for name, starts in (("seqstart_q", seqstart_q), ("seqstart_k", seqstart_k)):
        require_dims(starts.shape, (count,), name)
        require_integer(tensor_of(None, DataType(starts.dtype)), name)
    return seqstart_q, seqstart_k


@attention_var_len.reference
def _(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    *lengths: np.ndarray,
    scale: FloatImm | None,
    **masking: Unpack[_Mask],
) -> np.ndarray:
    _require_runnable(query, key, value, **masking)
    mask = np.zeros((query.shape[1], key.shape[1]), bool)
    starts = [each.tolist() for each in _starts(*lengths)]
    for each, total in zip(starts, mask.shape):
        if any(not 0 <= start <= stop <= total for start, stop in pairwise(each)):
            raise ValueError(_BAD_STARTS)
    for (top, bottom), (left, right) in zip(*map(pairwise, starts)):
        mask[top:bottom, left:right] = _array_mask(bottom - top, right - left, **masking)
    return _attend_arrays(query, key, value, 0, mask, scale)


@attention_var_len.lowering
def _(
    _: TensorType,
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    *lengths: te.Tensor,
    scale: FloatImm | None,
    **masking: Unpack[_Mask],
) -> te.Tensor:
    _require_runnable(query, key, value, **masking)
    rows, columns = (each.astype(INT64) for each in _starts(*lengths))

    def of_own_sequence(starts: te.Tensor, total: Dim, end: int) -> te.Tensor:
        """For each query, where its sequence starts or, with `end`, stops. Zero if it has none."""
        s = te.reduce_axis(rows.shape[0] - 1, "s")
        start, stop = starts[s], starts[s.var + 1]
        is_sound = te.all(start >= 0, start <= stop, stop <= total)
        bound = te.checked(is_sound, stop if end else start, _BAD_STARTS)

        def element(i: Expr) -> Expr:
            return te.sum(bound * te.cast((rows[s] <= i) & (i < rows[s.var + 1]), INT64), s)

        return te.compute(query.shape[1], element, "bound")

    top, bottom = (of_own_sequence(rows, query.shape[1], end) for end in (0, 1))
    left, right = (of_own_sequence(columns, key.shape[1], end) for end in (0, 1))

    def sees(i: Expr, j: Expr) -> Expr:
        surplus = (right[i] - left[i]) - (bottom[i] - top[i])
        is_unmasked = _is_unmasked(i - top[i], j - left[i], surplus, **masking)
        return te.all(left[i] <= j, j < right[i], is_unmasked)

    return _attend(query, key, value, None, sees, scale)
