"""The relations between types, with TVM's names and argument orders."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum

from tvmscript.arith import subtyping
from tvmscript.ir.core import ANY, Expr, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.hashing import structural_hash
from tvmscript.ir.node import Node
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call, as_expr
from tvmscript.ir.traversal import rewrite, substitute, variables
from tvmscript.ir.types import Dim, FuncType, ShapeType, TensorType


class BaseCheckResult(IntEnum):
    """Whether a value of one type has another."""

    FAIL_L0 = 0  # Never.
    FAIL_L1 = 1  # It depends on a kind, a rank or a dtype that is not known.
    FAIL_L2 = 2  # It depends only on dimensions that are not known.
    PASS = 3


def get_static_type(ty: Type) -> Type:
    """`ty` without its dimensions."""

    def rule(part: Node) -> Node:
        if isinstance(part, TensorType):
            return part.replace(shape=None)
        return ShapeType(ndim=part.ndim) if isinstance(part, ShapeType) else part

    return rewrite(ty, rule, lambda part: isinstance(part, TupleType | FuncType))


def type_base_check(base: Type, derived: Type) -> BaseCheckResult:
    """Whether a value of the type `derived` has the type `base`."""
    if isinstance(base, FuncType) and isinstance(derived, FuncType) and base.params is not None:
        return _check_function(base, derived)
    verdict = subtyping.fits(derived, base)
    if verdict is not None:
        return BaseCheckResult.PASS if verdict else BaseCheckResult.FAIL_L0
    differs_in_dimensions = subtyping.fits(get_static_type(derived), get_static_type(base))
    return BaseCheckResult.FAIL_L2 if differs_in_dimensions else BaseCheckResult.FAIL_L1


def _check_function(base: FuncType, derived: FuncType) -> BaseCheckResult:
    """As in TVM, a parameter is compared as the result is, since the callee checks its own."""
    if base.purity and not derived.purity:
        return BaseCheckResult.FAIL_L0
    if base.params is None or derived.params is None:
        return BaseCheckResult.FAIL_L2
    values: dict[Var, Expr] = {}
    subtyping.match_symbols(TupleType(base.params), TupleType(derived.params), values)
    return type_base_check(substitute(_as_tuple(base), values), _as_tuple(derived))


def is_base_of(base: Type, derived: Type) -> bool:
    """Whether every value of the type `derived` has the type `base`."""
    return type_base_check(base, derived) is BaseCheckResult.PASS


def type_lca(lhs: Type, rhs: Type) -> Type:
    """The most that can be said of a value that has either type."""
    return subtyping.join(lhs, rhs)


def erase_to_well_defined(
    ty: Type,
    shape_var_map: Mapping[Var, Dim] | None = None,
    var_map: Mapping[Var, Expr] | None = None,
) -> Type:
    """`ty` at the given values of its variables, without the shapes that mention others."""
    if isinstance(ty, FuncType):  # Its variables are its own.
        return ty
    values = {
        var: as_expr(value) for var, value in {**(shape_var_map or {}), **(var_map or {})}.items()
    }
    return substitute(subtyping.erase(ty, values.__contains__), values, True)


def derive_call_ret_type(func_ty: FuncType, call: Call, ctx: object = None) -> Type:
    """The type of `call`, were its callee to have the type `func_ty`."""
    for at, (param, arg) in enumerate(zip(func_ty.params or (), call.args), start=1):
        if type_base_check(param, arg.ty or ANY) is BaseCheckResult.FAIL_L1:
            message = f"argument {at} must be known to be {param!r}, but is {arg.ty!r}"
            raise IRError("argument-type", message)
    return subtyping.call_result(func_ty, call.args, call.ty_args)


def tir_vars_in_type(ty: Type) -> list[Var]:
    """The symbolic variables that `ty` mentions."""
    return list(filter(is_prim, variables(ty)))


def definable_tir_vars_in_type(ty: Type) -> list[Var]:
    """The symbolic variables that get their values when something is matched against `ty`."""
    return list(dict.fromkeys(subtyping.defined_symbols(_as_tuple(ty))))


def _as_tuple(ty: Type) -> Type:
    """A function's type as a tuple of its parameters and its result."""
    return TupleType((*(ty.params or ()), ty.ret)) if isinstance(ty, FuncType) else ty


def _dimensions(ty: Type) -> list[Dim]:
    if isinstance(ty := _as_tuple(ty), TupleType):
        return [dim for field in ty.fields for dim in _dimensions(field)]
    return list(getattr(ty, "dims", None) or ())


def collect_non_negative_expressions(ty: Type) -> list[Expr]:
    """The symbolic dimensions of `ty`, each once."""
    symbolic = (dim for dim in _dimensions(ty) if isinstance(dim, Expr))
    return list({(structural_hash(dim), *variables(dim)): dim for dim in symbolic}.values())
