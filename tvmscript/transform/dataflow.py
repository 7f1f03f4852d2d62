"""Putting the bindings that have no effects into dataflow blocks."""

from __future__ import annotations

from itertools import groupby

from tvmscript.analysis.liveness import has_effects, last_uses
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.traversal import substitute, variables
from tvmscript.transform.canonicalize import CanonicalizeBindings
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


class _BlockMaker(Rewriter):
    """Leaves every variable an output, for `CanonicalizeBindings` to choose among."""

    def __init__(self, module: IRModule, min_size: int) -> None:
        super().__init__(module)
        self.min_size = min_size

    def sequence(self, sequence: relax.SeqExpr) -> Expr:
        flowing = {
            each.var
            for block in sequence.blocks
            if type(block) is relax.DataflowBlock
            for each in block.bindings
        }
        for is_pure, run in groupby(sequence.bindings(), _is_plain):
            bindings = list(run)
            joins_a_block = any(each.var in flowing for each in bindings)
            flows = is_pure and (joins_a_block or len(bindings) >= self.min_size)
            self.block((relax.DataflowBlock if flows else relax.BindingBlock)(bindings))
        return self.updated(sequence.body)


def _is_plain(binding: relax.Binding) -> bool:
    return not (isinstance(binding.value, relax.If) or has_effects(binding.value))


def ConvertToDataflow(min_size: int = 2) -> Pass:
    """Make a dataflow block of each run of at least `min_size` bindings without effects or
    branches. A shorter run joins a block that it touches."""

    def transform(mod: IRModule) -> IRModule:
        return CanonicalizeBindings()(_BlockMaker(mod, min_size).run())

    return named_pass("ConvertToDataflow", transform)


def with_dataflow_blocks(function: relax.Function) -> relax.Function:
    """`function`, which has only ordinary blocks, with each run of pure bindings as a dataflow
    block. The variables that nothing after a block reads become its own."""
    local: dict[Var, Expr] = {}
    return substitute(function.replace(body=_sequence(function.body, local)), local)


def _may_flow(binding: relax.Binding) -> bool:
    return _is_plain(binding) and not isinstance(binding.value, relax.Function)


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
