"""Giving bindings the new values that a rewriter chooses, until it chooses no more."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tvmscript.analysis.liveness import has_effects, remove_all_unused
from tvmscript.analysis.variables import bindings_in
from tvmscript.arith.subtyping import fits
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    DataflowBlock,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    VarBinding,
)
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ops.rules import type_of
from tvmscript.transform.canonicalize import CanonicalizeBindings
from tvmscript.transform.common_subexpressions import EliminateCommonSubexpr
from tvmscript.transform.ordering import delayed, runs
from tvmscript.transform.rewriter import Rewriter

# From bindings that may be reordered, new values for some of their variables. A variable that is
# not among them gets a new binding.
Chooser: TypeAlias = Callable[[Sequence[Binding]], Mapping[Var, Expr]]

_SPARE_ROUNDS = 64
_MOST_GROWTH = 64


class _Replacer(Rewriter):
    """One round. `choose` sees the variables of the input."""

    def __init__(self, choose: Chooser) -> None:
        super().__init__()
        self.choose = choose
        self.chosen: dict[Var, Expr] = {}
        self.results: set[Var] = set()
        # As in TVM, code outside dataflow blocks is tidied even if nothing in it matches yet.
        self.tidies = False

    def sequence(self, sequence: SeqExpr) -> Expr:
        if type(sequence.body) is not Tuple or not sequence.blocks:
            return super().sequence(sequence)
        # A pattern may end in the tuple that is returned, so that gets a binding for the round.
        *blocks, last = sequence.blocks
        result = Var("result", sequence.body.ty)
        self.results.add(result)
        last = type(last)((*last.bindings, VarBinding(result, sequence.body)))
        return super().sequence(SeqExpr((*blocks, last), result))

    def block(self, block: BindingBlock) -> None:
        if type(block) is DataflowBlock:
            self.emitter.begin_dataflow()
        else:
            self.tidies = True
        for run in runs(block.bindings):
            is_open = not (type(run[0].value) is If or has_effects(run[0].value))
            chosen = self.choose(run) if is_open else {}
            self.chosen |= chosen
            for binding in self._reordered(run, chosen) if chosen else run:
                self.emitter.span = binding.span
                self._emit(binding)
        self.emitter.end_dataflow()

    def _reordered(self, run: list[Binding], chosen: Mapping[Var, Expr]) -> list[Binding]:
        added = chosen.keys() - {binding.var for binding in run}
        bindings: list[Binding] = []
        for binding in run:
            if binding.var in chosen:
                binding = binding.replace(value=chosen[binding.var])
                for var in filter(added.__contains__, variables(binding.value)):
                    added.remove(var)
                    bindings.append(VarBinding(var, chosen[var]))
            bindings.append(binding)
        return delayed(bindings, self.emitter.scopes.visible)

    def _emit(self, binding: Binding) -> None:
        var, emitter = binding.var, self.emitter
        if var not in self.chosen:
            value = self.value(binding.value)
            return self.replace(var, value) if var in self.results else self.rebind(binding, value)
        emitter.checks = True  # The new value is the user's, and may be wrong.
        written = substitute(binding.value, self.replacements)
        if var in self.results:
            self.replace(var, emitter.operand(written))
        elif type(binding) is MatchCast:
            self.rebind(binding, emitter.operand(written))
        else:
            value, ty = emitter.normalize(written), self.updated(var.ty)
            ty = type_of(value) if fits(value.ty, ty) is False else ty
            emitter.add_binding(VarBinding(self.variable(var, ty), value, binding.span))
        emitter.checks = False


def _tidied(function: Function) -> Function:
    """Without aliases, repeats and dead bindings, which would hide the next round's matches."""
    while True:
        canonical = CanonicalizeBindings().on_function(function)
        function = remove_all_unused(EliminateCommonSubexpr().on_function(canonical))
        if structural_equal(function, canonical):
            return function


def replace_values(function: Function, choose: Chooser) -> Function:
    """`function` once `choose` changes nothing more in it."""
    size = len(bindings_in(function))
    for _ in range(size + _SPARE_ROUNDS):
        replacer = _Replacer(choose)
        changed = replacer.function(function)
        if not (replacer.chosen or replacer.tidies):
            return function
        changed = _tidied(changed)
        if structural_equal(changed, function):
            return function
        function = changed
        if len(bindings_in(function)) > _MOST_GROWTH * (size + 1):
            break
    hint = "what the rewriter returns must at some point match no more, or be the expression itself"
    raise IRError("limit", "the rewriter keeps rewriting its own results", hint)


def replace_in_module(mod: IRModule, choose_for: Callable[[IRModule], Chooser]) -> IRModule:
    """A copy of `mod` with `replace_values` applied. A chooser may add functions to that copy."""
    result, is_retyped = mod.clone(), False
    for name, function in sorted(mod.definitions.items()):
        if isinstance(function, Function):
            result[name] = replace_values(function, choose_for(result))
            is_retyped |= result[name].ty != function.ty
    return Rewriter(result).run() if is_retyped else result
