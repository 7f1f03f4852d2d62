"""A rewrite that is stated as two Relax functions, `pattern` and `replacement`."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count

from tvmscript.analysis.calls import all_global_vars, reachable
from tvmscript.arith.subtyping import defined_symbols, fits, match_symbols
from tvmscript.ir.core import ANY, Expr, GlobalVar, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Call, Function, If, MatchCast, SeqExpr, Tuple, TupleGetItem
from tvmscript.ir.traversal import outside_variables, rewrite, variables
from tvmscript.ops.rules import type_of
from tvmscript.transform.copying import Instantiator
from tvmscript.transform.dpl.matching import exact_type
from tvmscript.transform.dpl.pattern import (
    CallPattern,
    DFPattern,
    ExprPattern,
    TupleGetItemPattern,
    TuplePattern,
    wildcard,
)


def _function(mod: IRModule, name: str) -> Function:
    function = mod[name]
    if not isinstance(function, Function):
        message = f"a rewriter's {name} must be a Relax function, not a {type(function).__name__}"
        raise IRError("not-a-function", message)
    return function


class Template:
    def __init__(self, mod: IRModule) -> None:
        source, self.replacement = _function(mod, "pattern"), _function(mod, "replacement")
        signatures = source.ty, self.replacement.ty
        first, second = (ty.replace(ret=ANY, purity=True) for ty in signatures)
        if first != second or fits(*signatures) is False:
            message = "pattern and replacement must have one signature, not {!r} and {!r}"
            raise IRError("signature-mismatch", message.format(*signatures))
        self._parts: dict[Var, DFPattern] = {}
        self.inputs: list[DFPattern] = [wildcard() for _ in source.params]
        for param, anything in zip(source.params, self.inputs):
            self._parts[param] = anything.has_ty(exact_type(param))
        for binding in source.body.bindings():
            part = self._pattern_of(binding.value)
            self._parts[binding.var] = (
                part.has_ty(binding.ty) if type(binding) is MatchCast else part
            )
        self.pattern = self._pattern_of(source.body.body)
        callees = [callee.name_hint for callee in all_global_vars(self.replacement)]
        names = reachable(mod, filter(mod.__contains__, callees))
        self.subroutines = {name: mod[name] for name in names}

    def _pattern_of(self, expr: Expr) -> DFPattern:
        if isinstance(expr, Var) and expr in self._parts:
            return self._parts[expr]
        if isinstance(expr, Call):
            op, *args = map(self._pattern_of, (expr.op, *expr.args))
            call: DFPattern = CallPattern(op, args, add_constraint=False)
            call = call.has_attr(expr.attrs) if expr.attrs else call
            return call.has_ty(type_of(expr)) if expr.ty_args else call
        if isinstance(expr, Tuple):
            return TuplePattern([self._pattern_of(field) for field in expr.fields])
        if isinstance(expr, TupleGetItem):
            return TupleGetItemPattern(self._pattern_of(expr.tuple_value), expr.index)
        if isinstance(expr, If | Function):
            raise IRError("bad-pattern", "a pattern cannot hold a branch or a function")
        return wildcard().has_ty(exact_type(expr)) if variables(expr) else ExprPattern(expr)

    def __call__(self, _: Expr, matches: Mapping[DFPattern, Expr]) -> SeqExpr:
        """The replacement's body, on the matched operands."""
        pairs = zip(self.replacement.params, self.inputs)
        operands = {param: matches[anything] for param, anything in pairs if anything in matches}
        values: dict[Var, Expr] = {}
        for param, operand in operands.items():
            match_symbols(type_of(param), exact_type(operand), values)
        values |= operands
        inputs = {v for p in self.replacement.params for v in (p, *defined_symbols(p.ty))}
        for var in inputs.intersection(variables(self.replacement.body)) - values.keys():
            message = f"the replacement uses {var.name}, which the pattern's result does not"
            raise IRError("bad-pattern", message)
        return Instantiator(values).branch(self.replacement.body)

    def linked(self, body: Expr, mod: IRModule | None) -> Expr:
        """`body`, once `mod` has the functions that it calls, under names that are free there."""
        if not self.subroutines:
            return body
        if mod is None:
            message = f"the replacement calls {', '.join(self.subroutines)}, which needs a module"
            raise IRError("not-a-module", message, "apply the rewriter to an IRModule")
        for number in count():
            suffix = f"_{number}" if number else ""

            def rule(part: Node, suffix: str = suffix) -> Node:
                if type(part) is GlobalVar and part.name_hint in self.subroutines:
                    return GlobalVar(part.name_hint + suffix, part.ty)
                return part

            renamed = rewrite(self.subroutines, rule, outside_variables)
            added = {name + suffix: f.without_attr("global_symbol") for name, f in renamed.items()}
            if all(name not in mod or structural_equal(mod[name], f) for name, f in added.items()):
                break
        mod.update(added)
        return rewrite(body, rule, outside_variables)
