"""Making nested functions into functions of the module."""

from __future__ import annotations

from itertools import chain, count
from typing import Any

from tvmscript.analysis.variables import free_vars
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import Expr, GlobalVar, Op, Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Binding, Call, Function
from tvmscript.ir.traversal import substitute, walk
from tvmscript.ir.types import FuncType
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import invoke_closure, invoke_pure_closure, make_closure
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


class _ClosureCaller(Rewriter):
    """Invokes what was a function and has become a closure."""

    def value(self, value: Expr) -> Expr:
        if type(value) is Call and type(value.op) is not Op:
            callee = self.updated(value.op)
            if not isinstance(callee.ty, FuncType):
                is_pure = isinstance(value.op.ty, FuncType) and value.op.ty.purity
                invoke = invoke_pure_closure if is_pure else invoke_closure
                args = [self.updated(arg) for arg in value.args]
                return self.emitter.normalize(invoke(callee, args, self.updated(value.ty)))
        return super().value(value)


class _Detacher(_ClosureCaller):
    """Gives a lifted function variables of its own, and has it call itself by its new name."""

    def __init__(
        self, module: IRModule, own_name: Var, lifted: GlobalVar, captured: list[Var]
    ) -> None:
        super().__init__()
        self.module = self.emitter.module = module
        self.own_name, self.lifted, self.captured = own_name, lifted, captured

    def variable(self, var: Var, ty: Type) -> Var:
        if var not in self.captured:
            return super().variable(var, ty)
        self.replace(var, Var(var.name, ty))
        return self.updated(var)

    def value(self, value: Expr) -> Expr:
        if type(value) is Call and value.op is self.own_name:
            value = Call(self.lifted, (*value.args, *self.captured))
            return self.emitter.normalize(super().value(value))
        return super().value(value)

    def updated(self, part: Any) -> Any:
        if part is not self.own_name:
            return super().updated(part)
        return self.emitter.operand(_reference(self.lifted, list(map(self.updated, self.captured))))


def _reference(lifted: GlobalVar, captured: list[Var]) -> Expr:
    return make_closure(lifted, captured) if captured else lifted


class _Lifter(_ClosureCaller):
    def rebind(self, binding: Binding, value: Expr) -> None:
        if type(value) is not Function:
            return super().rebind(binding, value)
        reference = self._lift(binding.var, value)
        if type(reference) is GlobalVar:
            self.replace(binding.var, reference)
        else:
            super().rebind(binding, self.emitter.normalize(reference))

    def _lift(self, var: Var, function: Function) -> Expr:
        visible = self.emitter.scopes.visible
        free = set(free_vars(function)) - {var}  # With the enclosing functions, if they recurse.
        used = (part for part in walk(function) if isinstance(part, Var))
        outer = [each for each in used if each in visible or each in free]
        dims = {
            dim for each in (*function.params, *outer) for dim in defined_symbols(type_of(each))
        }
        captured = [each for each in outer if each not in dims]
        stem = f"{self.function_name}_{var.name}"
        names = chain([stem], (f"{stem}_{number}" for number in count()))
        name = next(name for name in names if name not in self.module)
        self.module[name] = function = function.replace(params=(*function.params, *captured))

        detacher = _Detacher(self.module, var, self.module.get_global_var(name), captured)
        for dim in dims.intersection(outer):
            detacher.replace(dim, Var(dim.name, dim.ty))
        lifted = detacher.function(function).without_attr("global_symbol")
        # The type of a parameter may compute with a scalar that comes after it.
        scalars = {each: detacher.updated(each) for each in filter(is_prim, captured)}
        self.module[name] = substitute(lifted, scalars)
        return _reference(self.module.get_global_var(name), captured)


def LambdaLift() -> Pass:
    """Move each nested function to the module. What it captures becomes its last parameters, and
    is supplied by `R.make_closure`."""
    return named_pass("LambdaLift", lambda mod: _Lifter(mod).run(), opt_level=1)
