"""Removing the bindings that only give a value another name."""

from __future__ import annotations

from tvmscript.arith.subtyping import fits, match_symbols
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Constant,
    DataflowBlock,
    DataflowVar,
    DataTypeImm,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import variables
from tvmscript.ops.rules import type_of
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


class _AliasRemover(Rewriter):
    """Leaves dataflow variables in use outside their blocks, for `_OutputChooser` to put right."""

    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self.output_names: dict[Var, str] = {}
        self.known_values: dict[Var, Expr] = {}

    def rebind(self, binding: Binding, value: Expr) -> None:
        var = binding.var
        if type(binding) is MatchCast:
            self._name_known_dimensions(binding.ty, type_of(value))
            found, wanted = type_of(value), self.updated(binding.ty)
            if not (fits(found, wanted) and fits(wanted, found)):  # It checks, or it forgets.
                return super().rebind(binding, value)
        known = self._seen_through(value)
        if isinstance(known, Var) and fits(type_of(known), self.updated(type_of(var))):
            if type(known) is DataflowVar and type(var) is Var:
                self.output_names.setdefault(known, var.name)
            return self.replace(var, known)
        super().rebind(VarBinding(var, binding.value, binding.span), value)
        self.known_values[self.updated(var)] = known

    def resolved(self, operand: Expr) -> Expr:
        return self.known_values.get(operand, operand) if isinstance(operand, Var) else operand

    def _name_known_dimensions(self, pattern: Type, found: Type) -> None:
        """A dimension that a match would introduce is replaced by what it is known to be."""
        values: dict[Var, Expr] = {}
        match_symbols(pattern, found, values)
        for symbol, value in values.items():
            if symbol not in self.emitter.scopes.visible and symbol not in self.replacements:
                self.replace(symbol, value)

    def _seen_through(self, value: Expr) -> Expr:
        """The field that is taken from a known tuple, or the tuple that is put together again."""
        if type(value) is TupleGetItem:
            whole = self.resolved(value.tuple_value)
            return whole.fields[value.index] if type(whole) is Tuple else value
        if type(value) is Tuple and value.fields:
            items = [self.resolved(field) for field in value.fields]
            source = getattr(items[0], "tuple_value", None)
            taken = [i.index for i in items if type(i) is TupleGetItem and i.tuple_value is source]
            if source is not None and taken == [*range(max(len(items), len(source.ty.fields)))]:
                return source
        return value


class _OutputChooser(Rewriter):
    """Makes a dataflow block's outputs the very variables that are used outside it, and writes
    constants where they are used."""

    def __init__(self, remover: _AliasRemover) -> None:
        super().__init__(remover.run())
        self.output_names, self.known_values = remover.output_names, remover.known_values

    def rebind(self, binding: Binding, value: Expr) -> None:
        super().rebind(binding, value)
        known = self.known_values.get(binding.var)
        if isinstance(known, Constant | DataTypeImm) and binding.var not in self.output_names:
            self.replace(binding.var, known)

    def reset(self) -> None:
        super().reset()
        self.homes: dict[Var, BindingBlock] = {}
        self.outputs: set[Var] = set()
        if self.function_name:
            self._note_uses(self.module[self.function_name], None)

    def _note_uses(self, expr: Expr | Type | None, place: BindingBlock | None) -> None:
        if isinstance(expr, Function):
            self._note_uses(expr.body, None)
        elif isinstance(expr, If):
            for part in (expr.cond, expr.true_branch, expr.false_branch):
                self._note_uses(part, None)
        elif isinstance(expr, SeqExpr):
            for block in expr.blocks:
                for binding in block.bindings:
                    if type(block) is DataflowBlock:
                        self.homes[binding.var] = block
                    self._note_uses(binding.value, block)
                    self._note_uses(binding.var.ty, block)
            self._note_uses(expr.body, None)
        else:
            used = variables(expr)
            self.outputs.update(var for var in used if self.homes.get(var, place) is not place)

    def variable(self, var: Var, ty: Type) -> Var:
        kind = DataflowVar if var in self.homes and var not in self.outputs else Var
        if type(var) is kind:
            return super().variable(var, ty)
        chosen = kind(self.output_names.get(var, var.name), ty)
        self.replace(var, chosen)
        return chosen


def canonicalized(mod: IRModule) -> IRModule:
    return _OutputChooser(_AliasRemover(mod)).run()


def CanonicalizeBindings() -> Pass:
    """See through aliases, constants, known tuples and matches that cannot fail, and keep as
    outputs of a dataflow block only the variables that are used outside it."""
    return named_pass("CanonicalizeBindings", canonicalized)
