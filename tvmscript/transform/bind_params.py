"""Turning parameters into constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvmscript.arith.subtyping import fits, match_symbols
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, PrimType, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function, Tuple, VarKey, as_expr, const
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops.rules import type_of
from tvmscript.transform.bind_symbols import find_variable, substituted
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


def _as_value(value: Any, ty: Type | None) -> Expr:
    """`value` as an expression. Python's own numbers and sequences take their meaning from `ty`."""
    if isinstance(value, Expr):
        return value
    if isinstance(ty, PrimType):
        return scalars.constant(value, ty.dtype)
    if isinstance(value, list | tuple | int | float) and isinstance(ty, TensorType):
        return const(value, ty.dtype)
    if isinstance(value, list | tuple):
        if isinstance(ty, ShapeType):
            return ShapeExpr(value)
        if isinstance(ty, TupleType) and len(ty.fields) == len(value):
            return Tuple(map(_as_value, value, ty.fields))
        return Tuple([_as_value(field, None) for field in value])
    if hasattr(value, "numpy") or hasattr(value, "__array__"):
        return const(value)
    return const(np.from_dlpack(value)) if hasattr(value, "__dlpack__") else as_expr(value)


def bind_params(
    function: Function, binding_map: Mapping[VarKey, object], mod: IRModule | None = None
) -> Function:
    """`function` with values in place of some parameters, given by name or as variables.

    The symbolic variables that those values settle are replaced too.
    """
    if not isinstance(function, Function):
        raise IRError("not-a-function", "only a Relax function can have its parameters bound")
    by_key: dict[str | Var, list[Var]] = {}
    for param in function.params:
        by_key[param] = [param]
        by_key.setdefault(param.name, []).append(param)
    given: dict[Var, Expr] = {}
    for key, value in binding_map.items():
        param = find_variable(key, by_key.get(key) or list(function.params), "parameter")
        if param in given:
            raise IRError("duplicate-name", f"the parameter {param.name} is given two values")
        try:
            given[param] = _as_value(value, param.ty)
        except IRError as error:
            raise IRError(error.code, f"for {param.name}: {error.message}", error.hint) from None

    values = dict(given)
    for param, value in given.items():
        match_symbols(type_of(param), type_of(value), values)
    for param, value in given.items():
        wanted = substitute(type_of(param), values, True)
        if fits(type_of(value), wanted) is False:
            message = f"the parameter {param.name} must be {wanted!r}, but is given {value.ty!r}"
            raise IRError("argument-type", message)

    bound = substituted(function, values, mod)
    if "num_input" not in function.attrs:
        return bound
    inputs = function.params[: int(function.attrs["num_input"])]
    return bound.with_attr("num_input", sum(param not in values for param in inputs))


def BindParams(func_name: str, params: Mapping[VarKey, object]) -> Pass:
    """Replace parameters of `func_name` by constants: arrays, tensors or `relax.const`s."""

    def transform(mod: IRModule) -> IRModule:
        mod[func_name] = bind_params(mod[func_name], params, mod)
        # Refuses a call that still passes those parameters.
        return Rewriter(mod).run(mod.definitions.keys() - {func_name})

    return named_pass("BindParams", transform)
