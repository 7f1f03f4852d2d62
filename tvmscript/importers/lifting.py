"""Making functions of the module from bodies that were traced inside another function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.builder.emitter import Emitter
from tvmscript.importers.control_flow import (
    Body,
    emitter,
)
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, GlobalVar, Type, Var
from tvmscript.ir.prim import is_prim
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import ShapeExpr, ShapeType
from tvmscript.transform.copying import copy_with_new_vars


def free_name(stem: str) -> str:
    names = (f"{stem}_{number}" if number else stem for number in count())
    return next(name for name in names if name not in emitter().module)


def _sequence(bindings: Sequence[relax.Binding], result: Expr) -> relax.SeqExpr:
    return relax.SeqExpr([relax.BindingBlock(bindings)] if bindings else [], result, result.ty)


def _captured(function: relax.Function) -> tuple[list[relax.Binding], list[Var], list[Expr]]:
    """What a function takes from around it: the bindings of weights, which it repeats so that the
    compiler still sees constants, and the parameters and arguments for the rest."""
    visible = emitter().scopes.visible
    outer = [part for part in walk(function) if isinstance(part, Var) and part in visible]
    weights, params = list[relax.Binding](), []
    for var in dict.fromkeys(outer):
        if isinstance(value := emitter().lookup_binding(var), relax.Constant):
            weights.append(relax.VarBinding(var, value))
        elif not is_prim(var):
            params.append(var)
    defined = {var for param in (*function.params, *params) for var in defined_symbols(param.ty)}
    sizes = [var for var in dict.fromkeys(outer) if is_prim(var) and var not in defined]
    if not sizes:
        return weights, params, [*params]
    return weights, [*params, Var("sizes", ShapeType(sizes))], [*params, ShapeExpr(sizes)]


def _add(name: str, function: relax.Function) -> GlobalVar:
    """With variables of its own, and the types that it has where nothing else is visible."""
    module = emitter().module
    module[name] = copy_with_new_vars(function)  # For its calls of itself.
    module[name] = Emitter(module).normalize_function(module[name])
    return module.get_global_var(name)


def pure_call(name: str, body: Body, result: Var, ty: Type) -> Expr:
    """A call of a new function with this body, whose effects nothing outside it can see."""
    attrs = {"relax.force_pure": True}
    function = relax.Function([], _sequence(body.bindings, result), ty, True, attrs)
    weights, params, args = _captured(function)
    function = function.replace(params=params, body=_sequence([*weights, *body.bindings], result))
    return emitter().normalize(relax.Call(_add(name, function), args))


@dataclass
class Recursion:
    """A function that either runs a round and calls itself, or ends."""

    name: str
    params: Sequence[Var]
    result: Type
    is_pure: bool
    captured: Sequence[Expr] = ()

    def call(self, args: Sequence[Expr]) -> Expr:
        callee = emitter().module.get_global_var(self.name)
        return emitter().normalize(relax.Call(callee, [*args, *self.captured]))

    def define(
        self, head: Body, test: Expr, body: Body, following: list[Expr], end: Body, result: Expr
    ) -> None:
        def function(weights: list[relax.Binding], params: list[Var]) -> relax.Function:
            again, either = Var("result", self.result), Var("result", self.result)
            call = relax.Call(GlobalVar(self.name), [*following, *params])
            then = _sequence([*weights, *body.bindings, relax.VarBinding(again, call)], again)
            branch = relax.If(test, then, _sequence(end.bindings, result), self.result)
            whole = _sequence([*head.bindings, relax.VarBinding(either, branch)], either)
            return relax.Function([*self.params, *params], whole, self.result, self.is_pure)

        weights, params, self.captured = _captured(function([], []))
        _add(self.name, function(weights, params))
