"""Specialising a PrimFunc for given scalars and buffer sizes."""

from __future__ import annotations

from collections.abc import Mapping

from tvmscript.arith import decide
from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute


def _paired_sizes(param: Buffer, given: Scalar) -> list[tuple[Expr, Expr]]:
    if (
        not isinstance(given, Buffer)
        or len(given.shape) != len(param.shape)
        or given.dtype != param.dtype
    ):
        raise IRError("argument-type", f"{param.name} is {param.ty!r}, not {given!r}")
    if len(given.strides) != len(param.strides) or given.scope() != param.scope():
        raise IRError("argument-type", f"{param.name} is {param.ty!r}, not {given.ty!r}")
    pairs = [*zip(param.shape, given.shape), *zip(param.strides, given.strides)]
    return [*pairs, (param.elem_offset, given.elem_offset)]


def _aliases(param_map: Mapping[Var, Scalar], params: set[Var]) -> dict[Var, Var]:
    """The buffer parameters that alias other parameters, each with the one that is kept."""
    aliases: dict[Var, Var] = {}
    for param, given in param_map.items():
        if isinstance(param, Buffer) and isinstance(given, Buffer) and given in params:
            kept = aliases.get(given, given)
            if kept is not param:
                aliases = {old: kept if new is param else new for old, new in aliases.items()}
                aliases[param] = kept
    return aliases


def specialize(func: PrimFunc, param_map: Mapping[Var, Scalar]) -> PrimFunc:
    """`func` with values for some parameters. A scalar is replaced by its number. A buffer stays,
    and takes the sizes of the given one; if that is another parameter, it replaces the buffer."""
    pairs: list[tuple[Expr, Scalar]] = []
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
