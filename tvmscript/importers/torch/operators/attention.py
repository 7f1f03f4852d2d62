"""Scaled dot-product attention, and the fused layers that PyTorch takes for inference."""

from __future__ import annotations

import math

from tvmscript.importers.arrays import Array, R
from tvmscript.importers.attention import (
    attention,
    merge_heads,
    scaled_dot_product_attention,
    split_heads,
    swap_heads,
)
from tvmscript.importers.normalization import layer_norm
from tvmscript.importers.torch.operators.linear_algebra import linear
from tvmscript.importers.torch.table import Call, Value, converts
from tvmscript.ir.dtype import BOOL


@converts("scaled_dot_product_attention")
def _attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool = False,
    call: Call,
) -> Value:
    if dropout or isinstance(scale, Array):
        return call.decomposed()
    return scaled_dot_product_attention(query, key, value, mask, is_causal, scale)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    query: Array,
    key: Array,
    value: Array,
    dropout: float,
    is_causal: bool,
    *,
    attn_mask: Array | None,
    scale: float | None,
    call: Call,
) -> Value:
    if dropout or call.wants(1):
        return call.decomposed()
    return [scaled_dot_product_attention(query, key, value, attn_mask, is_causal, scale)]


def _heads(inputs: list[Array], count: int, weight: Array, bias: Array) -> list[Array]:
    """The queries, the keys and the values, whose weights lie one after the other."""
    if inputs[0] is inputs[1] is inputs[2]:
        parts = R.split.each(linear(inputs[0], weight, bias), 3, -1)
    else:
        parts = list(map(linear, inputs, R.split.each(weight, 3), R.split.each(bias, 3)))
    return [split_heads(part, count) for part in parts]


def _seen(mask: Array | None, kind: int | None) -> Array | None:
    """Here anything but zero hides a key. A mask of the kind 1 has a row for each of the batch."""
    if mask is None:
        return None
    return ~(mask[:, None, None] if kind == 1 and mask.ndim == 2 else mask).astype(BOOL)


@converts("_native_multi_head_attention")
def _multi_head_attention(
    query: Array,
    key: Array,
    value: Array,
    width: int,
    heads: int,
    weight: Array,
    bias: Array,
    out_weight: Array,
    out_bias: Array,
    mask: Array | None,
    gives_weights: bool,
    averages: bool,
    mask_kind: int | None,
    *,
    call: Call,
) -> Value:
    query, key, value = _heads([query, key, value], heads, weight, bias)
    seen = _seen(mask, mask_kind)
    result = linear(merge_heads(attention(query, key, value, seen)), out_weight, out_bias)
    if not (gives_weights and call.wants(1)):
        return result, None
    scores = swap_heads(query) @ key.transpose(0, 2, 3, 1) / math.sqrt(width // heads)
    shares = R.nn.softmax(scores if seen is None else R.where(seen, scores, -math.inf))
    return result, R.mean(shares, [1]) if averages else shares


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(
    x: Array,
    width: int,
    heads: int,
    weight: Array,
    bias: Array,
    out_weight: Array,
    out_bias: Array,
    uses_gelu: bool,
    norms_first: bool,
    epsilon: float,
    gain_1: Array,
    shift_1: Array,
    gain_2: Array,
    shift_2: Array,
    up_weight: Array,
    up_bias: Array,
    down_weight: Array,
    down_bias: Array,
    mask: Array | None,
    mask_kind: int | None,
) -> Array:
    def attend(x: Array) -> Array:
        query, key, value = _heads([x] * 3, heads, weight, bias)
        mixed = attention(query, key, value, _seen(mask, mask_kind))
        return linear(merge_heads(mixed), out_weight, out_bias)

    def feed_forward(x: Array) -> Array:
        activation = R.nn.gelu if uses_gelu else R.nn.relu
        return linear(activation(linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, gain, shift in ((attend, gain_1, shift_1), (feed_forward, gain_2, shift_2)):
        if norms_first:
            x = x + block(layer_norm(x, 2, gain, shift, epsilon))
        else:
            x = layer_norm(x + block(x), 2, gain, shift, epsilon)
    return x
