"""Rotary position embeddings.

A `rope_freq_` function gives the cosine and the sine for feature `d` of `d_range` at position `s`.
They are written in variables, whose values come third, each before those that it uses.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NoReturn, TypeAlias

from tvmscript import te, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.scalars import cast
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import Dim
from tvmscript.nn.calls import tensor_expr_op
from tvmscript.nn.tensor import Tensor

Rotation: TypeAlias = tuple[Expr, Expr, dict[Var, Expr]]


def _real(value: Scalar) -> Expr:
    return cast(value, "float32")


def _period(exponent: Scalar, d_range: int, theta: Scalar) -> Expr:
    """How many positions turn a pair of features by one radian."""
    return tir.power(_real(theta), _real(exponent) / _real(d_range))


def _rotation(
    angle: Expr, dtype: str, gain: float = 1, uses: Mapping[Var, Expr] | None = None
) -> Rotation:
    var = Var("freq", "float32")
    cos, sin = (wave(var) * gain if gain != 1 else wave(var) for wave in (tir.cos, tir.sin))
    return cast(cos, dtype), cast(sin, dtype), {var: angle, **(uses or {})}


def rope_freq_default(s: Expr, d: Expr, d_range: int, theta: Scalar, dtype: str) -> Rotation:
    """Feature `d` of the first half is paired with the same of the second."""
    return _rotation(s / _period(d * 2 % d_range, d_range, theta), dtype)


def rope_freq_gptj(s: Expr, d: Expr, d_range: int, theta: Scalar, dtype: str) -> Rotation:
    """Neighbouring features are paired."""
    return _rotation(s / _period(2 * (d // 2) % d_range, d_range, theta), dtype)


def _stretching(exponent: Callable[[Expr, int], Expr]) -> Callable[..., Rotation]:
    def rope_freq(
        s: Expr,
        d: Expr,
        d_range: int,
        theta: Scalar,
        dtype: str,
        factor: float,
        low_freq_factor: float,
        high_freq_factor: float,
        original_max_position_embeddings: float,
    ) -> Rotation:
        """Slow waves are stretched by `factor`, fast ones are kept, and those between blended."""
        rate, context = Var("orig_freq", "float32"), original_max_position_embeddings
        if band := high_freq_factor - low_freq_factor:
            ramp = context / (2 * math.pi) / band * rate - low_freq_factor / band
            kept = tir.max(0.0, tir.min(1.0, ramp))
            scaled = (1.0 - kept) * rate * (1 / factor) + kept * rate
        else:
            is_slow = 2 * math.pi / rate > context / low_freq_factor
            scaled = tir.if_then_else(is_slow, rate / factor, rate)
        uses = {rate: 1.0 / _period(exponent(d, d_range), d_range, theta)}
        return _rotation(s * scaled, dtype, uses=uses)

    return rope_freq


rope_freq_llama3 = _stretching(lambda d, d_range: d * 2 % d_range)
rope_freq_llama4 = _stretching(lambda d, _: 2 * (d // 2))


def rope_freq_longrope(
    s: Expr,
    d: Expr,
    d_range: int,
    theta: Scalar,
    dtype: str,
    max_position_embeddings: int,
    original_max_position_embeddings: int,
    ext_factors: Buffer | te.Tensor | None = None,
) -> Rotation:
    """Each wave is stretched by its own factor, and all are amplified for a longer context."""
    growth = max(max_position_embeddings / original_max_position_embeddings, 1)
    gain = math.sqrt(1 + math.log(growth) / math.log(original_max_position_embeddings))
    period = _period(d * 2 % d_range, d_range, theta)
    if ext_factors is not None:
        period = ext_factors[d % (d_range // 2)] * period
    return _rotation(s / period, dtype, gain)


def yarn_find_correction_dim(
    num_rotations: float, d: int, max_position_embeddings: int, inv_theta_log_scale: float
) -> float:
    """Which pair turns `num_rotations` times in the context. The scale is 1 / (2 log theta)."""
    positions = max_position_embeddings / (num_rotations * 2 * math.pi)
    return d * math.log(positions) * inv_theta_log_scale


def yarn_find_correction_range(
    low_rot: float,
    high_rot: float,
    d: int,
    max_position_embeddings: int,
    inv_theta_log_scale: float,
) -> tuple[float, float]:
    low, high = (
        yarn_find_correction_dim(turns, d, max_position_embeddings, inv_theta_log_scale)
        for turns in (low_rot, high_rot)
    )
    return max(low, 0), min(high, d - 1)


def rope_freq_yarn(
    s: Expr,
    d: Expr,
    d_range: int,
    theta: float,
    dtype: str,
    original_max_position_embeddings: int,
    scaling_factor: float,
    beta_fast: float,
    beta_slow: float,
    inv_theta_log_scale: float | None = None,
) -> Rotation:
    """Waves are stretched the more, the fewer times they turn within the original context."""
    scale = inv_theta_log_scale or 1 / (2 * math.log(theta))
    context = original_max_position_embeddings
    low, high = yarn_find_correction_range(beta_fast, beta_slow, d_range, context, scale)
    # The ramp is over pairs. TVM's is over features, which turns a pair's two by different angles.
    ramp = (_real(d % (d_range // 2)) - low) / ((high - low) or 1e-3)
    stretched = tir.max(tir.min(ramp, 1.0), 0.0)
    angle = s / _period(d * 2 % d_range, d_range, theta)
    return _rotation(angle * (1.0 - stretched * (1 - 1 / scaling_factor)), dtype)


def switch_rope_freq_func(rope_scaling: Mapping[str, object]) -> Callable[..., Rotation]:
    """The function that a model's configuration asks for, with its options filled in."""
    kind, context = rope_scaling.get("rope_type", "default"), "original_max_position_embeddings"

    def filled(function: Callable[..., Rotation], *names: str) -> partial[Rotation]:
        return partial(function, **{name: rope_scaling[name] for name in (*names, context)})

    match kind:
        case "default" | "gptj":
            return rope_freq_gptj if kind == "gptj" else rope_freq_default
        case "llama3" | "llama4":
            function = rope_freq_llama3 if kind == "llama3" else rope_freq_llama4
            return filled(function, "factor", "low_freq_factor", "high_freq_factor")
        case "longrope":
            return filled(rope_freq_longrope, "max_position_embeddings")
        case "yarn":
            return partial(
                filled(rope_freq_yarn, "beta_fast", "beta_slow"),
                scaling_factor=rope_scaling["factor"],
                inv_theta_log_scale=rope_scaling.get("inv_theta_log_scale"),
            )
    raise ValueError(f"a rope_type is gptj, llama3, llama4, longrope or yarn, not {kind!r}")


def llama_rope(
    qkv: Tensor,
    total_seq_len: Dim,
    theta: float,
    scale: float,
    num_q_heads: int,
    num_kv_heads: int,
    rope_scaling: Mapping[str, object],
    rotary_dim: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The queries, keys and values in `qkv`, whose tokens are the last of `total_seq_len`. The
    first `rotary_dim` features of the queries and the keys are rotated."""
    batch, length, _, width = qkv.shape
    rotated, frequencies = rotary_dim or width, switch_rope_freq_func(rope_scaling)
    is_interleaved = rope_scaling.get("rope_type") in ("gptj", "llama4")
    gap = 1 if is_interleaved else rotated // 2

    def split(x: te.Tensor, total: Dim) -> list[te.Tensor]:
        def turned(b: Expr, s: Expr, h: Expr, d: Expr) -> Expr:
            position = _real(s + total - length) * scale
            cos, sin, values = frequencies(position, d, rotated, theta, "float32")
            is_first = d // gap % 2 == 0
            partner = _real(x[b, s, h, tir.min(tir.Select(is_first, d + gap, d - gap), width - 1)])
            result = cos * _real(x[b, s, h, d]) + sin * tir.Select(is_first, -partner, partner)
            for var, value in values.items():
                result = substitute(result, {var: value})
            return tir.Select(d < rotated, cast(result, qkv.dtype), x[b, s, h, d])

        def heads(read: Callable[..., Expr], first: int, count: int) -> te.Tensor:
            shape = batch, length, count, width
            return te.compute(shape, lambda b, s, h, d: read(b, s, h + first, d))

        keys = heads(turned, num_q_heads, num_kv_heads)
        values = heads(x, num_q_heads + num_kv_heads, num_kv_heads)
        return [heads(turned, 0, num_q_heads), keys, values]

    return tensor_expr_op(split, "llama_rope", [qkv, total_seq_len])


def llama_rope_with_position_map(*_: object, **__: object) -> NoReturn:
    message = "tvmscript leaves out the paged cache's kernels"
    raise NotImplementedError(f"{message} (use llama_rope, or rope_freq_* in op.tensor_expr_op)")


llama4_rope_with_position_map = llama_rope_with_position_map
