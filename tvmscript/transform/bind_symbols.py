"""Giving symbolic variables their values."""

from __future__ import annotations

from collections.abc import Mapping

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, PrimType, Scalar, Var
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function, VarKey
from tvmscript.ir.types import as_dim
from tvmscript.ops.rules import type_of
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


def find_variable(key: str | Var, candidates: list[Var], kind: str) -> Var:
    """The one of `candidates` that `key` is, or names."""
    found = [var for var in candidates if var is key or (isinstance(key, str) and var.name == key)]
    name = key.name if isinstance(key, Var) else key
    if not found:
        names = [var.name for var in candidates]
        hint = "pass its name, or the function's own variable" if name in names else None
        message = f"the function has no {kind} {name!r}"
        raise IRError("unknown-name", message, hint or did_you_mean(str(name), names))
    if len(found) > 1:
        message = f"{len(found)} {kind}s are called {name!r}"
        raise IRError("ambiguous-name", message, "pass the variable, not its name")
    return found[0]


def substituted(function: Function, values: Mapping[Var, Expr], mod: IRModule | None) -> Function:
    """`function` with `values` for some of its parameters and symbolic variables."""
    rewriter = Rewriter()
    if mod is not None:  # Shared, not cloned: it is only read, and this runs for each function.
        rewriter.module = rewriter.emitter.module = mod
    for var, value in values.items():
        rewriter.replace(var, value)
    return rewriter.function(function)


def _symbols(function: Function) -> list[Var]:
    types = [param.ty or type_of(param) for param in function.params]
    numbers = [param for param in function.params if type(param.ty) is PrimType]
    dims = [var for ty in types if not ty.is_closed for var in defined_symbols(ty)]
    return list(dict.fromkeys(numbers + dims))


def bind_symbolic_vars(
    function: Function, binding_map: Mapping[VarKey, Scalar], mod: IRModule | None = None
) -> Function:
    """`function` with values for symbolic variables of its signature, given by name or as such."""
    symbols, values = _symbols(function), dict[Var, Expr]()
    for key, value in binding_map.items():
        var = find_variable(key, symbols, "symbolic variable")
        if var in values:
            raise IRError("duplicate-name", f"{var.name} is given two values")
        values[var] = scalars.cast(as_dim(value) if var.dtype.is_integer else value, var.dtype)
    return substituted(function, values, mod)


def BindSymbolicVars(binding_map: Mapping[VarKey, Scalar], func_name: str | None = None) -> Pass:
    """Replace symbolic variables by values, in one function or in all that have them."""

    def transform(mod: IRModule) -> IRModule:
        if func_name is not None:
            mod[func_name] = bind_symbolic_vars(mod[func_name], binding_map, mod)
            return Rewriter(mod).run()
        binder = _Binder(mod, binding_map)
        result = binder.run()
        for key in binding_map.keys() - binder.used:
            raise IRError("unknown-name", f"no function has a symbolic variable {key!r}")
        return result

    return named_pass("BindSymbolicVars", transform, opt_level=1)


class _Binder(Rewriter):
    def __init__(self, module: IRModule, binding_map: Mapping[VarKey, Scalar]) -> None:
        super().__init__(module)
        self.binding_map = binding_map
        self.used: set[str | Var] = set()

    def function(self, function: Function) -> Function:
        known = {key for var in _symbols(function) for key in (var, var.name)}
        own = {key: value for key, value in self.binding_map.items() if key in known}
        self.used.update(own)
        if not self.used:  # Nor has any function that this one calls changed.
            return function
        return bind_symbolic_vars(function, own, self.module)
