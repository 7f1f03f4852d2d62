"""Putting the bindings that have no effects into dataflow blocks."""

from __future__ import annotations

from itertools import groupby

from tvmscript.analysis.liveness import has_effects, last_uses
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.prim import is_prim
from tvmscript.ir.traversal import substitute, variables


def with_dataflow_blocks(function: relax.Function) -> relax.Function:
    """`function`, which has only ordinary blocks, with each run of pure bindings as a dataflow
    block. The variables that nothing after a block reads become its own."""
    local: dict[Var, Expr] = {}
    return substitute(function.replace(body=_sequence(function.body, local)), local)


def _may_flow(binding: relax.Binding) -> bool:
    return not (isinstance(binding.value, relax.If | relax.Function) or has_effects(binding.value))


def _sequence(body: relax.SeqExpr, local: dict[Var, Expr]) -> relax.SeqExpr:
    last_use, end = last_uses(body), 0
    blocks: list[relax.BindingBlock] = []
    for is_dataflow, run in groupby(body.bindings(), _may_flow):
        bindings = [each.replace(value=_value(each.value, local)) for each in run]
        end += len(bindings)
        blocks.append((relax.DataflowBlock if is_dataflow else relax.BindingBlock)(bindings))
        in_types = set(variables([each.var.ty for each in bindings]))
        for var in (each.var for each in bindings if is_dataflow):
            if last_use.get(var, 0) < end and not is_prim(var) and var not in in_types:
                local[var] = relax.DataflowVar(var.name, var.ty)
    return body.replace(blocks=blocks)


def _value(value: Expr, local: dict[Var, Expr]) -> Expr:
    if isinstance(value, relax.If):
        then, otherwise = (_sequence(b, local) for b in (value.true_branch, value.false_branch))
        return value.replace(true_branch=then, false_branch=otherwise)
    if isinstance(value, relax.Function):
        return value.replace(body=_sequence(value.body, local))
    return value
