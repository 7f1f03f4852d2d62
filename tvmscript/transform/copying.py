"""Copying a function, or its body, with variables of its own."""

from __future__ import annotations

from collections.abc import Mapping

from tvmscript.analysis.variables import bound_vars
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Binding, Function, MatchCast
from tvmscript.ir.traversal import rewrite
from tvmscript.transform.rewriter import Rewriter


class Instantiator(Rewriter):
    """Copies a function's body with `values` for its parameters and sizes, and new variables."""

    def __init__(self, values: Mapping[Var, Expr]) -> None:
        super().__init__()
        for var, value in values.items():
            self.replace(var, value)

    def rebind(self, binding: Binding, value: Expr) -> None:
        for symbol in defined_symbols(binding.ty) if type(binding) is MatchCast else ():
            if symbol not in self.replacements:
                self.replace(symbol, symbol.replace())
        super().rebind(binding, value)

    def variable(self, var: Var, ty: Type) -> Var:
        fresh = var.replace(ty=ty)
        self.replace(var, fresh)
        return fresh


def copy_with_new_vars(func: Function) -> Function:
    """An equal function, none of whose own variables is one of `func`'s."""
    own = set(bound_vars(func))

    def rule(part: Node) -> Node:
        return part.replace() if isinstance(part, Var) and part in own else part

    return rewrite(func, rule, lambda part: not part.is_closed)
