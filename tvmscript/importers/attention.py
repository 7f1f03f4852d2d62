"""Scaled dot-product attention and rotary embeddings.

Unless a function says otherwise, its tensors have Relax's axes: (batch, position, head, feature).
"""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

from tvmscript import arith
from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, broadcast_shape, constant, is_equal, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.functions import widened
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_positive, require_rank


class Band(NamedTuple):
    """The keys that a query sees: from `left` before its own position to `right` after it. None is
    no bound. `offset` is the first query's position; an array has one for each of the batch."""

    offset: Array | Dim = 0
    left: int | None = None
    right: int | None = None

    def as_attributes(self, queries: Dim, keys: Dim) -> dict[str, object] | None:
        """Those of `R.nn.attention`, if they can say it."""
        if self.left is None and self.right is None:
            return {}
        if self.right != 0 or isinstance(self.offset, Array):
            return None
        window = None if self.left is None else self.left + 1
        for corner, offset in (("TopLeft", 0), ("BottomRight", keys - queries)):
            if is_equal(self.offset, offset):
                return {"causal_mask": corner, "window_size": window}
        return None

    def as_mask(self, queries: Dim, keys: Dim) -> Array | None:
        if self.left is None and self.right is None:
            return None
        own, others = shapes.iota(queries)[:, None], shapes.iota(keys)
        if isinstance(self.offset, Array):
            own = own + self.offset.astype(own.dtype).reshape(-1, 1, 1, 1)
        elif not is_equal(self.offset, 0):
            own = own + scalar(self.offset)
        bounds = []
        if self.left is not None:
            bounds.append(others >= own - self.left)
        if self.right is not None:
            bounds.append(others <= (own + self.right if self.right else own))
        return reduce(R.logical_and, bounds)


EVERY_KEY, CAUSAL = Band(), Band(right=0)


def attention(
    query: Array,
    key: Array,
    value: Array,
    *masks: Array | None,
    scale: float | None = None,
    band: Band = EVERY_KEY,
    softcap: float = 0,
    sinks: Array | None = None,
) -> Array:
    """Consecutive heads may share their keys. A query that sees no key gives zeros.

    Each mask broadcasts to (batch, head, query, key): one of bools says what is seen, and any other
    is added to the scores. Before that, `softcap` squeezes them between its negative and itself.
    `sinks` has for each head the score of a further key, whose value is zero.
    """
    for name, operand in {"query": query, "key": key, "value": value}.items():
        require_rank(operand.type, 4, name)
    for a, b, axes in ((query, key, (0, 3)), (key, value, (0, 1, 2))):
        for axis in axes:
            current().note_equal(a.shape[axis], b.shape[axis])
    sizes, is_whole = (query.shape[1], key.shape[1]), not softcap and sinks is None
    attributes = band.as_attributes(*sizes) if is_whole else None
    bias = _bias([*masks, band.as_mask(*sizes) if attributes is None else None], query.dtype)
    if bias is not None:
        bias = bias[(None,) * (4 - bias.ndim)]
        require_rank(bias.type, 4, "the mask")
        bias = bias.broadcast_to([*bias.shape[:3], key.shape[1]])
    if not is_whole:
        return _step_by_step(query, key, value, bias, scale, softcap, sinks).astype(query.dtype)
    if scale is not None and _is_usual(scale, query.shape[3]):
        scale = None
    return R.nn.attention(query, key, value, bias, scale, **attributes or {})


def _is_usual(scale: float, features: Dim) -> bool:
    return isinstance(features, int) and math.isclose(scale * features**0.5, 1, rel_tol=1e-7)


def _bias(masks: list[Array | None], dtype: DataType) -> Array | None:
    given = [mask for mask in masks if mask is not None]
    terms = [mask.astype(dtype) for mask in given if mask.dtype is not BOOL]
    total = reduce(R.add, terms) if terms else None
    if seen := [mask for mask in given if mask.dtype is BOOL]:
        unseen = constant(-math.inf, dtype)
        return R.where(reduce(R.logical_and, seen), 0 if total is None else total, unseen)
    return total


def _step_by_step(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    scale: float | None,
    softcap: float,
    sinks: Array | None,
) -> Array:
    query = widened(query)
    (batch, length, heads, features), (_, count, shared, _) = query.shape, key.shape
    arith.require(shared > 0, "the keys have no head")
    arith.require(heads % shared == 0, "{} heads cannot share {} heads of keys", heads, shared)
    # The heads that share their keys are further rows of one product.
    rows = (batch, shared, heads // shared * length)
    products = swap_heads(query).reshape(*rows, features) @ key.astype(query.dtype).moveaxis(1, 3)
    factor = R.rsqrt(shapes.as_scalar(features, query.dtype)) if scale is None else scale
    scores = products.reshape(batch, heads, length, count) * factor
    if softcap:
        scores = R.tanh(scores / softcap) * softcap
    if bias is not None:
        scores = scores + bias.astype(query.dtype)
    if sinks is not None:
        column = sinks.astype(query.dtype).reshape(-1, 1, 1).broadcast_to([batch, heads, length, 1])
        weights = R.nn.softmax(R.concat([scores, column], 3))[..., :-1]
    elif bias is None:
        weights = R.nn.softmax(scores)
    else:
        weights = R.where(R.equal(scores, -math.inf), 0, R.nn.softmax(scores))
    mixed = weights.reshape(*rows, count) @ swap_heads(value.astype(query.dtype))
    return swap_heads(mixed.reshape(batch, heads, length, value.shape[3]))


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """`attention` for the axes (..., head, position, feature), of which the first broadcast."""
    operands = [query, key, value]
    ndim = max(x.ndim for x in operands)
    if min(x.ndim for x in operands) < 2:
        raise IRError("rank-mismatch", "queries, keys and values need at least two axes")
    operands = [x[(None,) * (max(ndim, 4) - x.ndim)] for x in operands]
    batch = broadcast_shape(*(x.shape[:-3] for x in operands))
    (shared,) = broadcast_shape(*(x.shape[-3:-2] for x in operands[1:]))
    heads = shared if is_equal(operands[0].shape[-3], 1) else operands[0].shape[-3]

    def merged(x: Array, heads: Dim) -> Array:
        full = x.broadcast_to([*batch, heads, *x.shape[-2:]])
        return full.reshape(arith.product(batch), *full.shape[-3:])

    if mask is not None and mask.ndim > 3 and len(batch) > 1:
        mask = merged(mask, mask.shape[-3])
    q, k, v = (swap_heads(merged(*each)) for each in zip(operands, (heads, shared, shared)))
    band = CAUSAL if is_causal else EVERY_KEY
    result = swap_heads(attention(q, k, v, mask, scale=scale, band=band))
    return result.reshape(*(*batch, *result.shape[1:])[-ndim:])


def swap_heads(x: Array) -> Array:
    """From the axes (batch, head, position, feature) to Relax's, or back."""
    require_rank(x.type, 4, "a tensor of heads")
    return x.transpose(0, 2, 1, 3)


def split_heads(x: Array, heads: int) -> Array:
    """From the axes (batch, position, feature)."""
    require_rank(x.type, 3, "a tensor of merged heads")
    require_positive(heads, "the number of heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads)


def merge_heads(x: Array) -> Array:
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3])


def rotated(x: Array, cos: Array, sin: Array, interleaved: bool) -> Array:
    """Pairs of features turned by angles, whose last axis has one for each pair; any further
    features stay. A pair is two neighbours if `interleaved`, and else one from each half."""
    half, features = cos.shape[-1], x.shape[-1]
    arith.require(2 * half <= features, "{} angles are too many for {} features", half, features)
    wide, cos, sin = widened(x[..., : 2 * half]), widened(cos), widened(sin)
    a, b = (wide[..., ::2], wide[..., 1::2]) if interleaved else shapes.split(wide, [half] * 2, -1)
    turned = [(a * cos - b * sin).astype(x.dtype), (a * sin + b * cos).astype(x.dtype)]
    if interleaved:
        turned = [R.stack(turned, -1).reshape(*wide.shape)]
    rest = [] if is_equal(2 * half, features) else [x[..., 2 * half :]]
    return shapes.concat([*turned, *rest], -1).with_shape(x.shape)
