"""ONNX Runtime's norms, which take in the sums before them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import starmap

from tvmscript.importers import normalization, shapes
from tvmscript.importers.arrays import Array, R
from tvmscript.importers.functions import widened
from tvmscript.importers.onnx.table import MICROSOFT, converts
from tvmscript.importers.quantization import dequantize
from tvmscript.ir.dtype import INT32
from tvmscript.ir.errors import IRError
from tvmscript.ops.rules import axis_of, require_rank


def _total(x: Array, *terms: Array | None) -> Array:
    for term in terms:
        x = x if term is None else (x + term).with_shape(x.shape)
    return x


def _inverse_rms(x: Array, axis: int, epsilon: float) -> Array:
    axes = list(range(axis_of(axis, x.ndim), x.ndim))
    return R.rsqrt(R.mean(R.square(widened(x)), axes, True) + epsilon)


@converts("SimplifiedLayerNormalization")
def _simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, ...]:
    data = x if x.dtype.bits >= scale.dtype.bits else x.astype(scale.dtype)
    result = normalization.rms_norm(data, axis, scale, epsilon).astype(scale.dtype)
    return result, _inverse_rms(x, axis, epsilon)


@converts("SkipLayerNormalization", domain=MICROSOFT)
def _skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _total(x, bias, skip)
    result = normalization.layer_norm(total, -1, gamma, beta, epsilon)
    return result, *normalization.statistics(total, [-1], epsilon), total


@converts("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _total(x, bias, skip)
    result = normalization.rms_norm(total, -1, gamma, epsilon)
    inverse = _inverse_rms(total, -1, epsilon)
    return result, R.zeros_like(inverse), inverse, total


@converts("EmbedLayerNormalization", domain=MICROSOFT)
def _embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    tables = word_embedding, position_embedding, segment_embedding
    terms = _embeddings(input_ids, position_ids, segment_ids, tables)
    return _normalized_sum(terms, gamma, beta, mask, epsilon)


@converts("QEmbedLayerNormalization", domain=MICROSOFT)
def _quantized_embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    word_embedding: Array,
    position_embedding: Array,
    segment_embedding: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None,
    *parameters: Array | None,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    """`parameters` are the scales of the five weights, and then their zero points."""

    def real(at: int, x: Array) -> Array:
        if len(parameters) != 10 or (scale := parameters[at]) is None:
            raise IRError("bad-model", "it lacks the scale or the zero point of a weight")
        return dequantize(x, scale, parameters[at + 5])

    tables = word_embedding, position_embedding, segment_embedding
    terms = list(starmap(real, enumerate(_embeddings(input_ids, None, segment_ids, tables))))
    return _normalized_sum(terms, real(3, gamma), real(4, beta), mask, epsilon)


def _embeddings(
    words: Array, positions: Array | None, segments: Array | None, tables: Sequence[Array | None]
) -> list[Array]:
    require_rank(words.type, 2, "input_ids")
    if (segments is None) != (tables[2] is None):
        raise IRError("bad-model", "segment_ids and segment_embedding come together")
    ids = words, shapes.iota(words.shape[1]) if positions is None else positions, segments
    return [R.take(table, rows, 0) for table, rows in zip(tables, ids) if table is not None]


def _normalized_sum(
    terms: Sequence[Array], gamma: Array, beta: Array, mask: Array | None, epsilon: float
) -> tuple[Array, ...]:
    """With the lengths of the sequences, and the sum itself."""
    total = _total(*terms)
    result = normalization.layer_norm(total, -1, gamma, beta, epsilon)
    if mask is None:
        return result, shapes.full(total.shape[:1], 0, INT32), total
    return result, R.sum(R.equal(mask.with_shape(total.shape[:2]), 1).astype(INT32), 1), total


@converts("GroupNorm", domain=MICROSOFT)
@converts("SkipGroupNorm", domain=MICROSOFT)
def _group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> tuple[Array, ...]:
    require_rank(x.type, 4, "X")
    places = (None, None, slice(None)) if channels_last else (slice(None), None, None)
    terms = (t if t is None or t.ndim not in (1, 2) else t[(..., *places)] for t in (skip, bias))
    total, axis = _total(x, *terms), 3 if channels_last else 1
    result = normalization.group_norm(total.moveaxis(axis, 1), groups, gamma, beta, epsilon)
    return (R.nn.silu(result) if activation else result).moveaxis(1, axis), total
