"""ONNX Runtime's operators for attention, which its optimiser puts into transformers."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers import normalization, shapes
from tvmscript.importers.arrays import Array, R, constant, is_equal
from tvmscript.importers.attention import (
    EVERY_KEY,
    Band,
    attention,
    merge_heads,
    rotated,
    split_heads,
    swap_heads,
)
from tvmscript.importers.builder import current
from tvmscript.importers.checks import check
from tvmscript.importers.onnx.operators.attention import (
    after_past,
    as_heads,
    past_length,
    rotary_embedding,
)
from tvmscript.importers.onnx.operators.quantized import real_product
from tvmscript.importers.onnx.table import MICROSOFT, converts
from tvmscript.ir import scalars
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_positive, require_rank

_FILTERED = -10000.0  # What is added to the score of a key that is padding.


def _refuse(**features: Array | int | None) -> None:
    for name, given in features.items():
        if isinstance(given, Array) or given:
            raise IRError("unsupported", f"it cannot be imported with {name}")


def _padding(mask: Array | None, query: Array, keys: Dim, filtered: float) -> Array | None:
    """The bias for a mask of zeros and ones, or for one that has where each sequence ends."""
    if mask is None:
        return None
    batch, length = query.shape[:2]
    if mask.ndim == 1:
        positions, bounds = shapes.iota(keys, mask.dtype), mask.reshape(-1, 1, 1, 1)
        is_seen = positions < bounds[:batch].with_shape([batch, 1, 1, 1])
        if not is_equal(count := mask.shape[0], batch):
            # The ends may be followed by as many starts.
            has_starts = count == 2 * batch
            first = shapes.choose(has_starts, batch, 0)
            starts = bounds[first : first + batch].with_shape([batch, 1, 1, 1])
            weight = shapes.as_scalar(shapes.choose(has_starts, 1, 0), mask.dtype)
            is_seen = is_seen & (positions >= starts * weight)
    elif mask.ndim == 4:  # It is for the longest sequence.
        is_seen = mask[:, :, keys - length : keys, :keys].with_shape([batch, 1, length, keys]) > 0
    else:
        is_seen = R.expand_dims(mask > 0, [1, 2] if mask.ndim == 2 else [1])
    return R.where(is_seen, 0, constant(filtered, query.dtype))


@converts("Attention", domain=MICROSOFT)
def _attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _FILTERED,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Array, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = x @ weights if bias is None else x @ weights + bias
    options = num_heads, unidirectional, scale, mask_filter_value, qkv_hidden_sizes
    return _self_attention(projected, mask_index, past, attention_bias, *options)


@converts("QAttention", domain=MICROSOFT)
def _quantized_attention(
    x: Array,
    weights: Array,
    bias: Array,
    x_scale: Array,
    weights_scale: Array,
    mask_index: Array | None = None,
    x_zero_point: Array | None = None,
    weights_zero_point: Array | None = None,
    past: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _FILTERED,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Array, ...]:
    _refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    parameters = x_scale, weights_scale, x_zero_point, weights_zero_point
    options = num_heads, unidirectional, scale, mask_filter_value, qkv_hidden_sizes
    return _self_attention(
        real_product(x, weights, *parameters, bias), mask_index, past, None, *options
    )


def _self_attention(
    projected: Array,
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    heads: int,
    unidirectional: int,
    scale: float,
    filtered: float,
    sizes: Sequence[Dim],
) -> tuple[Array, ...]:
    require_rank(projected.type, 3, "the input")
    if len(sizes := sizes or [projected.shape[2] // 3] * 3) != 3:
        raise IRError("bad-attribute", f"qkv_hidden_sizes has three sizes, not {len(sizes)}")
    query, key, value = (split_heads(x, heads) for x in shapes.split(projected, sizes, 2))
    present = after_past(key, value, *((None, None) if past is None else (past[0], past[1])))
    if past is not None:
        key, value = map(swap_heads, present)
    band = Band(key.shape[1] - query.shape[1], right=0) if unidirectional else EVERY_KEY
    padding = _padding(mask, query, key.shape[1], filtered)
    result = merge_heads(
        attention(query, key, value, padding, bias, scale=scale or None, band=band)
    )
    return (result, R.stack(present, 0)) if is_equal(sizes[1], sizes[2]) else (result,)


@converts("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0,
    mask_filter_value: float = _FILTERED,
) -> tuple[Array, ...]:
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    is_cached = key is not None and key.ndim == 4  # Such keys and values already have their bias.
    if key is None:
        require_rank(query.type, 5, "a query without keys")
        operands = [query[:, :, :, at] for at in range(3)]
    elif value is None:
        require_rank(key.type, 5, "keys without values")
        operands = [split_heads(query, num_heads), key[:, :, :, 0], key[:, :, :, 1]]
    else:
        operands = [split_heads(query, num_heads), *(as_heads(x, num_heads) for x in (key, value))]
    if bias is not None:
        parts = shapes.split(bias, [num_heads * x.shape[3] for x in operands], 0)
        for at in range(1 if is_cached else 3):
            operands[at] += parts[at].reshape(num_heads, -1)
    query, key, value = operands
    present = after_past(key, value, past_key, past_value)
    if unidirectional:  # Nothing says how other lengths would line up.
        is_aligned = (query.shape[1] == 1) | (query.shape[1] == key.shape[1])
        check(is_aligned, "causal_queries_are_one_or_as_many_as_the_new_keys")
    if past_key is not None:
        key, value = map(swap_heads, present)
    band = Band(key.shape[1] - query.shape[1], right=0) if unidirectional else EVERY_KEY
    padding = _padding(key_padding_mask, query, key.shape[1], mask_filter_value)
    result = attention(query, key, value, padding, attention_bias, scale=scale or None, band=band)
    return merge_heads(result), *present


@converts("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Array,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0,
    k_norm_epsilon: float = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",  # These three mean nothing without the cache's scales.
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
) -> tuple[Array, ...]:
    _refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    _refuse(sliding_window_cache=sliding_window_cache)
    if key is None or value is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        query, key, value = shapes.split(split_heads(query, sum(counts)), counts, 2)
    else:
        query = split_heads(query, num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if q_norm_weight is not None or k_norm_weight is not None:
        query = normalization.rms_norm(query, 3, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
        key = normalization.rms_norm(key, 3, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)

    # Each sequence has its own length. A prompt is padded at its end, and so has nothing before it.
    batch, length = query.shape[:2]
    total = shapes.integer(total_sequence_length, is_size=True)
    # Looking the last positions up makes one that is beyond the total an error.
    ends = R.take(shapes.iota(total), seqlens_k.reshape(batch, 1), 0) + 1
    starts = R.maximum(ends - shapes.as_scalar(length, INT64), 0)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise IRError("bad-model", "do_rotary needs cos_cache and sin_cache")
        positions = starts + shapes.iota(length) if position_ids is None else position_ids
        cos, sin = (R.take(cache, positions, 0)[:, :, None] for cache in (cos_cache, sin_cache))
        query, key = (rotated(x, cos, sin, bool(rotary_interleaved)) for x in (query, key))

    capacity = current().size(scalars.maximum(total, past_length(past_key, past_value)))
    key, value = (
        _cache(key, past_key, starts, capacity),
        _cache(value, past_value, starts, capacity),
    )
    present = swap_heads(key), swap_heads(value)
    key, value = (x[:, :total].with_shape([batch, total, *x.shape[2:]]) for x in (key, value))
    is_real = shapes.iota(total) < ends[:, None, None]
    window = None if local_window_size < 0 else local_window_size - 1
    band = Band(starts, window, 0) if causal else EVERY_KEY
    if head_sink is None and smooth_softmax == 1:
        head_sink = constant(0, query.dtype)
    masks, given = (is_real, attention_bias), scale or None
    result = attention(
        query, key, value, *masks, scale=given, band=band, softcap=softcap, sinks=head_sink
    )
    return merge_heads(result), *present


def _cache(new: Array, past: Array | None, starts: Array, capacity: Dim) -> Array:
    """For each sequence, what `past` has before its start, then `new`, then zeros."""
    length, positions = shapes.as_scalar(new.shape[1], INT64), shapes.iota(capacity)
    both = new if past is None else shapes.concat([new, swap_heads(past)], 1)
    is_used = positions < starts + length
    sources = R.where(positions < starts, positions + length, positions - starts)
    gathered = R.gather_nd(both, R.where(is_used, sources, 0)[..., None], 1)
    return R.where(is_used[..., None, None], gathered, 0)


@converts("RotaryEmbedding", domain=MICROSOFT)
def _rotary_embedding(
    x: Array,
    position_ids: Array,
    cos_cache: Array,
    sin_cache: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1,
) -> Array:
    _refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    require_rank(cos_cache.type, 2, "cos_cache")
    arith.require(x.ndim in (3, 4), "the input must have 3 or 4 dimensions, not {}", x.ndim)
    if x.ndim == 3 and not rotary_embedding_dim:  # The angles then span a whole head.
        features, angles = shapes.constants([x.shape[2], cos_cache.shape[1]], "a head's size")
        require_positive(angles, "the width of cos_cache")
        num_heads = features // (2 * angles)
    if position_ids.ndim < 2:  # It is the first position.
        position_ids = (position_ids.reshape() + shapes.iota(x.shape[-2]))[None]
    return rotary_embedding(
        x,
        cos_cache,
        sin_cache,
        position_ids,
        interleaved=interleaved,
        rotary_embedding_dim=rotary_embedding_dim,
        num_heads=num_heads,
    )
