"""Copying a function, so that both can be in one module."""

from __future__ import annotations

from tvmscript.analysis.variables import bound_vars
from tvmscript.ir.core import Var
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Function
from tvmscript.ir.traversal import rewrite


def copy_with_new_vars(func: Function) -> Function:
    """An equal function, none of whose own variables is one of `func`'s."""
    own = set(bound_vars(func))

    def rule(part: Node) -> Node:
        return part.replace() if isinstance(part, Var) and part in own else part

    return rewrite(func, rule, lambda part: not part.is_closed)
