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
    if len(given.strides) != len(param.strides) or given.scope() != param.scope():
        raise IRError("argument-type", f"{param.name} is {param.ty!r}, not {given.ty!r}")
    pairs = [*zip(param.shape, given.shape), *zip(param.strides, given.strides)]
    return [*pairs, (param.elem_offset, given.elem_offset)]


def _aliases(param_map: Mapping[Var, Any], params: set[Var]) -> dict[Var, Expr]:
    """The buffer parameters that are to be other parameters, each with one that stays."""
    aliases: dict[Var, Expr] = {}
    for param, given in param_map.items():
        if isinstance(param, Buffer) and given in params:
            kept = aliases.get(given, given)
            if kept is not param:
                aliases = {old: kept if new is param else new for old, new in aliases.items()}
                aliases[param] = kept
    return aliases


def specialize(func: PrimFunc, param_map: Mapping[Var, Any]) -> PrimFunc:
    """`func` with numbers for some scalar parameters, which go, and with the sizes of the given
    buffers for some buffer parameters, which stay. A buffer that is given another parameter
    becomes that one, and goes too."""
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
    aliases = _aliases(param_map, known)
    params = [param for param in func.params if param not in values and param not in aliases]
    values = {var: value for var, value in values.items() if value is not var}
    return substitute(substitute(func.replace(params=params), aliases), values, True)
