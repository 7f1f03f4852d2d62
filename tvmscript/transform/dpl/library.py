"""Common patterns with their annotations, and a registry of patterns by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from tvmscript.aliases import late_attributes
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import DataflowVar
from tvmscript.transform.composites import FusionPattern, PatternCheckContext, as_fusion_pattern
from tvmscript.transform.dpl.pattern import (
    DFPattern,
    GlobalVarPattern,
    TuplePattern,
    is_const,
    is_op,
    is_tuple_get_item,
    wildcard,
    with_epilogue,
)

Annotated: TypeAlias = tuple[DFPattern, dict[str, DFPattern]]
_REGISTERED: list[FusionPattern] = []  # The latest first.


def register_patterns(patterns: Iterable[FusionPattern | Sequence[object]]) -> None:
    """Add patterns to the registry. A later one has the first pick."""
    _REGISTERED[:0] = [as_fusion_pattern(entry) for entry in patterns][::-1]


def get_patterns_with_prefix(prefix: str) -> list[FusionPattern]:
    """The registered patterns whose names start so, in the order for `FuseOpsByPattern`."""
    return [each for each in _REGISTERED if each.name.startswith(prefix)]


def get_pattern(name: str) -> FusionPattern | None:
    return next((each for each in _REGISTERED if each.name == name), None)


def has_leaking_intermediate_variables(context: PatternCheckContext) -> bool:
    """Whether anything but the match's result is used outside it."""
    inside, result = context.matched_bindings, context.value_to_bound_var[context.matched_expr]
    return any(
        type(var) is not DataflowVar or any(user not in inside for user in context.var_usages[var])
        for var in inside
        if var is not result
    )


def _wildcards(names: str) -> dict[str, DFPattern]:
    return {name: wildcard() for name in names.split()}


def _finished(
    parts: dict[str, DFPattern],
    with_bias: bool,
    activation: str | None,
    allow_reshape: bool = False,
) -> Annotated:
    parts |= _wildcards("bias") if with_bias else {}
    return with_epilogue(parts["root"], parts.get("bias"), activation, allow_reshape), parts


def _product(op_name: str, names: str, is_transposed: bool = False) -> dict[str, DFPattern]:
    parts = _wildcards(names)
    lhs, rhs = parts.values()
    rhs = is_op("relax.permute_dims")(rhs) if is_transposed else rhs
    return parts | {"root": is_op(op_name)(lhs, rhs)}


def make_fused_bias_activation_pattern(
    op_name: str,
    with_bias: bool = False,
    activation: str | None = None,
    allow_reshape: bool = False,
) -> Annotated:
    return _finished(_product(op_name, "lhs rhs"), with_bias, activation, allow_reshape)


def make_conv2d_pattern(with_bias: bool = False, activation: str | None = None) -> Annotated:
    return _finished(_product("relax.nn.conv2d", "input weight"), with_bias, activation)


def make_matmul_pattern(
    with_bias: bool = False, activation: str | None = None, transposed_rhs: bool = False
) -> Annotated:
    return _finished(_product("relax.matmul", "lhs rhs", transposed_rhs), with_bias, activation)


def make_matmul_dequantize_pattern(transposed_rhs: bool = False) -> Annotated:
    parts = _product("relax.matmul", "lhs rhs", transposed_rhs)
    parts |= {"scale": is_const(), "zp": is_const()}
    return is_op("relax.dequantize")(parts["root"], parts["scale"], parts["zp"]), parts


def make_matmul_multiply_pattern(transposed_rhs: bool = False) -> Annotated:
    """A product, times two scales of one element each, cast to another dtype."""
    parts = _product("relax.matmul", "lhs rhs", transposed_rhs) | _wildcards("scaleA scaleB")
    multiply = is_op("relax.multiply")
    scale = multiply(parts["scaleA"].has_shape((1,)), parts["scaleB"].has_shape((1,)))
    return is_op("relax.astype")(multiply(parts["root"], scale)), parts


def make_residual_block_pattern(
    node_output: DFPattern | tuple[DFPattern, Mapping[str, DFPattern]],
    binary_op: str = "relax.add",
    activation: str | None = None,
) -> Annotated:
    """`node_output` joined with any other value, on either side."""
    branch, parts = node_output if isinstance(node_output, tuple) else (node_output, {})
    op, residual = is_op(binary_op), wildcard()
    joined = op(branch, residual) | op(residual, branch)
    return with_epilogue(joined, None, activation), {**parts, "residual": residual}


def make_attention_pattern(with_bias: bool = False, var_len: bool = False) -> Annotated:
    lengths = " seqstart_q seqstart_k max_seqlen_q max_seqlen_k"
    suffix, more = (
        ("_bias", " bias") if with_bias else ("_var_len", lengths) if var_len else ("", "")
    )
    parts = _wildcards(f"query key value{more}")
    return is_op(f"relax.nn.attention{suffix}")(*parts.values()), parts


def make_stacked_attention_pattern(
    start_op: str, with_bias: bool = False, layout: str = "BS3NH"
) -> Annotated:
    """Attention on three parts of one tensor, which a "split" or "strided_slice"s take apart."""
    if start_op not in ("split", "strided_slice") or layout not in ("BS3NH", "SBN3H"):
        raise IRError("bad-pattern", f"there is no stacked attention by {start_op!r} in {layout!r}")
    parts = _wildcards("stacked_qkv query_reshape_list key_reshape_list value_reshape_list")
    stacked, operands = parts["stacked_qkv"], list[DFPattern]()
    for at, name in enumerate(("query", "key", "value")):
        piece: DFPattern
        if start_op == "split":
            piece = is_tuple_get_item(parts.setdefault("split", is_op("relax.split")(stacked)), at)
        else:
            piece = is_op("relax.strided_slice")(stacked, varg_default_wildcard=True)
            parts[f"strided_slice_{name}"] = piece
        if layout == "BS3NH":
            piece = is_op("relax.reshape")(piece, parts[f"{name}_reshape_list"])
        else:
            piece = parts[f"{name[0]}_transpose"] = is_op("relax.permute_dims")(piece)
        operands.append(piece)
    operands += [parts.setdefault("bias", wildcard())] if with_bias else []
    result = parts["attention"] = is_op("relax.nn.attention" + "_bias" * with_bias)(*operands)
    return result if layout == "BS3NH" else is_op("relax.permute_dims")(result), parts


def make_layer_norm_pattern() -> Annotated:
    return is_op("relax.nn.layer_norm")(wildcard(), wildcard(), wildcard()), {}


def make_rms_norm_pattern() -> Annotated:
    """Any `R.call_tir` of two operands: a check must tell by "gv" whether it is a norm."""
    callee, data = GlobalVarPattern(), wildcard()
    call = is_op("relax.call_tir")(callee, TuplePattern([data, wildcard()]))
    return call, {"gv": callee, "inp": data, "rms_norm": call}


__getattr__ = late_attributes(__name__, {})
