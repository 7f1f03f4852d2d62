"""Fixing some of what a PrimFunc leaves open."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvmscript.arith import decide
from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute


def _paired_sizes(param: Buffer, given: Any) -> list[tuple[Expr, Expr]]:
    is_alike = isinstance(given, Buffer) and len(given.shape) == len(param.shape)
    if not is_alike or given.dtype != param.dtype:
        raise IRError("argument-type", f"{param.name} is {param.ty!r}, not {given!r}")
    pairs = [*zip(param.shape, given.shape), *zip(param.strides, given.strides)]
    return [*pairs, (param.elem_offset, given.elem_offset)]


def specialize(func: PrimFunc, param_map: Mapping[Var, Any]) -> PrimFunc:
    """`func` with numbers for some scalar parameters, which go, and with the sizes of the given
    buffers for some buffer parameters, which stay."""
    pairs: list[tuple[Expr, Any]] = []
    known = set(func.params)
    for param, given in param_map.items():
        if param not in known:
            raise IRError("unknown-name", f"the function has no parameter {param!r}")
        pairs += _paired_sizes(param, given) if isinstance(param, Buffer) else [(param, given)]
    values: dict[Var, Expr] = {}
    for wanted, given in pairs:
        if isinstance(wanted, Var):
            values.setdefault(wanted, scalars.cast(given, wanted.dtype))
    for wanted, given in pairs:
        if decide(substitute(wanted, values, True) == given) is False:
            raise IRError("argument-type", f"{wanted!r} cannot be {given!r}")
    params = [param for param in func.params if param not in values]
    return substitute(func.replace(params=params), values, True)
