"""Passes that change how bindings are arranged, not what they compute."""

from __future__ import annotations

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import BindingBlock, DataflowVar, Function
from tvmscript.transform.passes import Pass, function_pass, named_pass
from tvmscript.transform.rewriter import Rewriter


def Normalize() -> Pass:
    """Bind nested calls to variables and infer all types, in functions put together by hand."""

    def transform(function: Function, mod: IRModule, _: object) -> object:
        return Emitter(mod, checks=False).normalize(function)

    return function_pass(transform, opt_level=1, name="Normalize")


class _DataflowRemover(Rewriter):
    def block(self, block: BindingBlock) -> None:
        super().block(BindingBlock(block.bindings))

    def variable(self, var: Var, ty: Type) -> Var:
        if type(var) is not DataflowVar:
            return super().variable(var, ty)
        ordinary = Var.make(var.name, ty)
        self.replace(var, ordinary)
        return ordinary


def ToNonDataflow() -> Pass:
    """Turn dataflow blocks into ordinary ones."""
    return named_pass("ToNonDataflow", lambda mod: _DataflowRemover(mod).run())
