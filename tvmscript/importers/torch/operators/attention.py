"""Scaled dot-product attention."""

from __future__ import annotations

from tvmscript.importers.arrays import Array
from tvmscript.importers.attention import scaled_dot_product_attention
from tvmscript.importers.torch.table import Call, Value, converts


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
