"""Calls of TVM's paged key/value cache, so that models which use it export the same IR.

The cache itself belongs to TVM's runtime. Its functions take the tokens of all sequences along one
axis, where these methods have two: batch and sequence.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import ClassVar, Self

from tvmscript.ir import relax
from tvmscript.ir.core import ANY, Expr, Scalar, TupleType
from tvmscript.ir.types import Dim, TensorType
from tvmscript.nn.effects import CACHE
from tvmscript.nn.tensor import Object, Tensor, as_expr, bind
from tvmscript.parser.namespaces import OPERATORS as R


class AttnKind(IntEnum):
    MHA, MLA, MHA_SLIDING = 0, 1, 3


class RopeMode(IntEnum):
    """Whether keys are rotated never, before they are stored, or each time that they are read."""

    NONE, NORMAL, INLINE = 0, 1, 2


def _tokens(x: Tensor) -> Tensor:
    batch, length, *rest = x.shape
    return x.reshape(batch * length, *rest)


def _by_sequence(value: Expr, like: Tensor) -> Tensor:
    x = Tensor(_expr=bind(value))
    return x.reshape(*like.shape[:2], *x.shape[1:])


def _pair(call: Expr, like: Tensor) -> tuple[Tensor, Tensor]:
    both = bind(call)
    first, second = (_by_sequence(relax.TupleGetItem(both, at), like) for at in range(2))
    return first, second


class PagedKVCache(Object):
    """Where attention returns a pair, the second is the logarithm of each softmax's sum."""

    extern_mods: ClassVar[list[object]] = []

    def _attention(
        self,
        kind: str,
        layer_id: int,
        sm_scale: Scalar,
        operands: Sequence[Tensor],
        head_shape: Sequence[Dim],
        has_sums: bool = False,
    ) -> Expr:
        flat = [*map(_tokens, operands)]
        shape = [flat[0].shape[0], *head_shape]
        types = [TensorType(shape, flat[0].dtype), TensorType(shape[:2], "float32")]
        args = as_expr([self, layer_id, sm_scale, *flat])
        return R.call_dps_packed(CACHE + kind, args, types if has_sums else types[0])

    def attention_with_fused_qkv(
        self, layer_id: int, qkv: Tensor, num_qo_heads: int, sm_scale: Scalar
    ) -> Tensor:
        heads = num_qo_heads, qkv.shape[3]
        call = self._attention("attention_with_fused_qkv", layer_id, sm_scale, [qkv], heads)
        return _by_sequence(call, qkv)

    def attention_with_shared_kv(
        self,
        source_layer_id: int,
        q: Tensor,
        current_k: Tensor,
        current_v: Tensor,
        sm_scale: Scalar,
    ) -> Tensor:
        kind, operands = "attention_with_shared_kv", [q, current_k, current_v]
        call = self._attention(kind, source_layer_id, sm_scale, operands, q.shape[2:])
        return _by_sequence(call, q)

    def self_attention(
        self, layer_id: int, q: Tensor, k: Tensor, v: Tensor, sm_scale: Scalar
    ) -> tuple[Tensor, Tensor]:
        heads = q.shape[2], v.shape[3]
        call = self._attention("self_attention", layer_id, sm_scale, [q, k, v], heads, True)
        return _pair(call, q)

    def cross_attention(
        self, layer_id: int, q: Tensor, v_head_dim: int, sm_scale: Scalar
    ) -> tuple[Tensor, Tensor]:
        heads = q.shape[2], v_head_dim
        return _pair(self._attention("cross_attention", layer_id, sm_scale, [q], heads, True), q)

    def append_mla_kv(self, layer_id: int, kv: Tensor) -> PagedKVCache:
        batch, length, _, width = kv.shape
        args = self._expr, layer_id, kv.reshape(batch * length, width)._expr
        call = R.call_pure_packed(f"{CACHE}append_mla_kv", *args, ty_args=ANY)
        return PagedKVCache(_expr=call, _name="paged_kv_cache")

    def merge_attn_output_inplace(
        self,
        o_self_attn: Tensor,
        lse_self_attn: Tensor,
        o_cross_attn: Tensor,
        lse_cross_attn: Tensor,
    ) -> tuple[Tensor, Tensor]:
        flat = [*map(_tokens, (o_self_attn, lse_self_attn, o_cross_attn, lse_cross_attn))]
        name, ty = f"{CACHE}merge_attn_output_inplace", TupleType([x._ty for x in flat[:2]])
        call = R.call_pure_packed(name, *map(as_expr, [self, *flat]), ty_args=ty)
        return _pair(call, o_self_attn)

    def get_query_positions(self, total_length: Dim) -> Tensor:
        name, ty = f"{CACHE}get_query_positions", TensorType([total_length], "int32")
        return Tensor(_expr=bind(R.call_pure_packed(name, self._expr, ty_args=ty)))


class TIRPagedKVCache(PagedKVCache):
    def __new__(cls, *_: object, **__: object) -> Self:
        raise NotImplementedError(
            f"{cls.__name__} is not available: tvmscript leaves out the paged cache's kernels "
            "(use nn.KVCache and op.scaled_dot_product_attention)"
        )


class FlashInferPagedKVCache(TIRPagedKVCache):
    pass
