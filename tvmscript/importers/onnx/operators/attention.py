"""Attention and rotary embeddings, as the standard has them."""

from __future__ import annotations

import math

from tvmscript.importers import shapes
from tvmscript.importers.arrays import Array, R, is_equal
from tvmscript.importers.attention import (
    Band,
    attention,
    merge_heads,
    rotated,
    split_heads,
    swap_heads,
)
from tvmscript.importers.builder import current
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import Node, Results, converts
from tvmscript.ir.dtype import BOOL
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_dims, require_rank


def as_heads(x: Array, heads: int) -> Array:
    """From (batch, position, feature) or (batch, head, position, feature) to Relax's axes."""
    return swap_heads(x) if x.ndim == 4 else split_heads(x, heads)


def past_length(past_key: Array | None, past_value: Array | None) -> Dim:
    """The positions in a cache, whose axes are (batch, head, position, feature)."""
    if past_key is None and past_value is None:
        return 0
    if past_key is None or past_value is None:
        raise IRError("bad-model", "past_key and past_value come together")
    require_rank(past_key.type, 4, "past_key")
    require_rank(past_value.type, 4, "past_value")
    current().note_equal(past_key.shape[2], past_value.shape[2])
    return past_key.shape[2]


def after_past(
    key: Array, value: Array, past_key: Array | None, past_value: Array | None
) -> tuple[Array, Array]:
    """The cache with the new keys and values."""

    def appended(new: Array, past: Array | None) -> Array:
        return swap_heads(new) if past is None else shapes.concat([past, swap_heads(new)], 2)

    past_length(past_key, past_value)
    return appended(key, past_key), appended(value, past_value)


@converts("Attention")
def _attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    node: Node,
    is_causal: int,
    softcap: float,
    qk_matmul_output_mode: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    softmax_precision: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> Results:
    # Relax's operator keeps its scores to itself, and has them in float32 or the queries' dtype.
    bits = max(q.dtype.bits, 32)
    if node.wants(3) or (softmax_precision and dtype_of(softmax_precision).bits != bits):
        return node.expanded()
    query, key, value = as_heads(q, q_num_heads), *(as_heads(x, kv_num_heads) for x in (k, v))
    present = after_past(key, value, past_key, past_value)
    offset: Array | Dim = 0
    if past_key is not None:
        offset, (key, value) = past_key.shape[2], map(swap_heads, present)
    masks = [] if attn_mask is None else [_padded(attn_mask, key.shape[1], q)]
    if nonpad_kv_seqlen is not None:
        masks.append(shapes.iota(key.shape[1]) < nonpad_kv_seqlen.reshape(-1, 1, 1, 1))
        if past_key is None:
            offset = nonpad_kv_seqlen - shapes.as_scalar(query.shape[1], nonpad_kv_seqlen.dtype)
    left, right = (None if size < 0 else size for size in (left_window_size, right_window_size))
    band = Band(offset, left, 0 if is_causal else right)
    result = attention(query, key, value, *masks, scale=scale, band=band, softcap=softcap)
    return swap_heads(result) if q.ndim == 4 else merge_heads(result), *present


def _padded(mask: Array, keys: Dim, query: Array) -> Array:
    """The keys that a short mask leaves out are not seen."""
    if not mask.ndim or is_equal(mask.shape[-1], keys):
        return mask
    mask = mask if mask.dtype is BOOL else mask.astype(query.dtype)
    dims, unseen = mask.shape[:-1], False if mask.dtype is BOOL else -math.inf
    rest = shapes.full([*dims, keys - mask.shape[-1]], unseen, mask.dtype)
    return R.concat([mask, rest], -1).with_shape([*dims, keys])


@converts("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Array:
    if position_ids is not None:
        cos, sin = R.take(cos, position_ids, 0), R.take(sin, position_ids, 0)
    heads = x if x.ndim == 4 else split_heads(x, num_heads)
    require_rank(cos.type, 3, "the cosines at the positions")
    require_dims(sin.shape, cos.shape, "the sines at the positions")
    wanted = (*cos.shape[:2], (rotary_embedding_dim or heads.shape[3]) // 2)
    cos, sin = (R.expand_dims(t.with_shape(wanted), [1 if x.ndim == 4 else 2]) for t in (cos, sin))
    return rotated(heads, cos, sin, bool(interleaved)).reshape(*x.shape)
