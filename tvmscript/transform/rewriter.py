"""What the passes over Relax share: rebuilding functions a binding at a time, with fresh types."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tvmscript.analysis.calls import reachable
from tvmscript.arith import simplify
from tvmscript.arith.subtyping import fits
from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import Expr, GlobalVar, Op, PrimType, Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Attrs, Node, copied
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    Function,
    If,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import nodes_in, rewrite, substitute, variables
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops.rules import type_of


class Rewriter:
    """Rebuilds the Relax functions of a copy of a module, callees first.

    A pass overrides `rewrite` to change a value, or `rebind` to drop a binding or to `replace`
    its variable. It may `emit` further bindings, and add functions to `module`. Only what has
    changed is inferred again, and a variable keeps its identity as long as it keeps its type.
    """

    def __init__(self, module: IRModule | None = None) -> None:
        self.module = IRModule() if module is None else module.clone()
        self.function_name = ""
        self.reset()

    def reset(self) -> None:
        """Forget the last function of the module. A pass with state of its own extends this."""
        self.emitter = Emitter(self.module, checks=False)
        self.replacements: dict[Var, Expr] = {}
        self._reaches_types = False
        # Many bindings share a type, so each is updated once. By `id`, the old part and the new.
        self._updates: dict[int, tuple[object, object]] = {}

    def run(self, names: Iterable[str] | None = None) -> IRModule:
        """The module with its Relax functions, or those among `names`, rewritten."""
        definitions = self.module.definitions
        given = definitions if names is None else names
        chosen = {name for name in given if isinstance(self.module[name], Function)}
        kernels = {name for name, func in definitions.items() if not isinstance(func, Function)}
        for name in reachable(self.module, sorted(chosen), kernels) if len(chosen) > 1 else chosen:
            if name in chosen:
                self.function_name = name
                self.reset()
                self.module[name] = self.function(self.module[name])
        return self.module

    # What a pass overrides

    def rewrite(self, value: Expr, var: Var) -> Expr:
        """What `var` is to be bound to in place of `value`, which is up to date and typed.

        The result may hold nested calls. `var` is the variable of the input.
        """
        return value

    def rebind(self, binding: Binding, value: Expr) -> None:
        """Emit `binding` of the input, whose value has become `value`."""
        rewritten = self.rewrite(value, binding.var)
        is_match = type(binding) is MatchCast
        if rewritten is not value:
            value = (self.emitter.operand if is_match else self.emitter.normalize)(rewritten)
        old = binding.var
        before, after = type_of(binding.value), type_of(value)
        if type(binding) is MatchCast:
            before, after = binding.ty, self.updated(binding.ty)
        ty = self.updated(old.ty)
        if after is not before and after != before and _gives_way(ty, after, type_of(old), before):
            ty = after
        var = self.variable(old, ty)
        if type(value) is Function and var is not old:  # It may call itself.
            renamed = substitute(value, {old: var})
            value = value if renamed is value else self.emitter.normalize(renamed)
        if type(binding) is MatchCast:
            if not (var is old and value is binding.value and after is binding.ty):
                binding = MatchCast(var, value, after, binding.span)
        elif not (var is old and value is binding.value):
            binding = VarBinding.make(var, value, binding.span)
        self.emitter.add_binding(binding)

    def variable(self, var: Var, ty: Type) -> Var:
        """The variable that is defined in place of `var`, now that its type is `ty`."""
        if ty is var.ty or ty == var.ty:
            return var
        retyped = copied(var, ty=ty)
        self.replace(var, retyped)
        return retyped

    # What a pass calls

    def emit(self, expr: Expr, name: str = "") -> Var:
        """Bind `expr` before the binding at hand."""
        return self.emitter.bind(self.emitter.normalize(expr), name)

    def replace(self, var: Var, operand: Expr) -> None:
        """Use `operand`, as it is, wherever the input uses `var` from here on."""
        self.replacements[var] = operand
        if isinstance(var.ty, (PrimType, ShapeType)):
            self._reaches_types = True
            self._updates.clear()

    def resolved(self, operand: Expr) -> Expr:
        """What an up-to-date operand was bound to, through any number of aliases."""
        while isinstance(operand, Var):
            value = self.emitter.lookup_binding(operand)
            if value is None:
                break
            operand = value
        return operand

    def updated(self, part: Any) -> Any:
        """An operand, a type or attributes with the replacements made; `part` if none applies."""
        if isinstance(part, Var):
            return self.replacements.get(part, part)
        if type(part) is GlobalVar:
            found = self.module.definitions.get(part.name_hint)
            is_stale = found is not None and found.ty is not part.ty and found.ty != part.ty
            return self.module.get_global_var(part.name_hint) if is_stale else part
        if type(part) is Tuple:
            fields = self._all_updated(part.fields)
            return part if fields is part.fields else Tuple(fields)
        if not self._reaches_types:
            return part
        if type(part) is Attrs and not nodes_in(part.values()):
            return part
        if isinstance(part, Node) and part.is_closed:
            return part
        if id(part) not in self._updates:
            changed = part
            if any(map(self.replacements.__contains__, variables(part))):
                folded = substitute(part, self.replacements, True)
                changed = rewrite(folded, _simplified, _is_open_type)
            self._updates[id(part)] = part, changed
        return self._updates[id(part)][1]

    def _all_updated(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        for at, part in enumerate(parts):
            if (changed := self.updated(part)) is not part:
                return (*parts[:at], changed, *map(self.updated, parts[at + 1 :]))
        return parts

    # The walk

    def function(self, function: Function) -> Function:
        """`function` rebuilt, less the parameters that were replaced beforehand."""
        kept = [param for param in function.params if param not in self.replacements]
        params = [self.variable(param, self.updated(param.ty)) for param in kept]
        allows_effects = not function.is_pure or bool(function.attrs.get("relax.force_pure"))
        self.emitter.begin_body(params, allows_effects)
        result = self.emitter.operand(self.sequence(function.body))
        ret_ty = self.updated(function.ret_ty)
        if _gives_way(ret_ty, type_of(result), function.ret_ty, type_of(function.body.body)):
            ret_ty = None
        attrs = self.updated(function.attrs)
        return self.emitter.end_function(params, result, ret_ty, function.is_pure, attrs)

    def sequence(self, sequence: SeqExpr) -> Expr:
        """Emit the blocks of `sequence` here, and return its result."""
        for block in sequence.blocks:
            self.block(block)
        return self.updated(sequence.body)

    def block(self, block: BindingBlock) -> None:
        if type(block) is DataflowBlock:
            self.emitter.begin_dataflow()
        for binding in block.bindings:
            self.emitter.span = binding.span
            self.rebind(binding, self.value(binding.value))
        self.emitter.end_dataflow()

    def branch(self, branch: SeqExpr) -> SeqExpr:
        known = len(self.replacements)
        self.emitter.begin_body()
        rebuilt = self.emitter.end_body(self.sequence(branch))
        while len(self.replacements) > known:  # The other branch may name the same dimensions.
            self.replacements.popitem()
        self._updates.clear()
        return rebuilt

    def value(self, value: Expr) -> Expr:
        """The right-hand side of a binding, brought up to date."""
        if type(value) is Call:
            return self._call(value)
        if type(value) is TupleGetItem:
            whole = self.updated(value.tuple_value)
            return value if whole is value.tuple_value else TupleGetItem(whole, value.index)
        if type(value) is If:
            branches = self.branch(value.true_branch), self.branch(value.false_branch)
            return self.emitter.conditional(self.updated(value.cond), *branches)
        return self.function(value) if type(value) is Function else self.updated(value)

    def _call(self, call: Call) -> Expr:
        op = call.op if type(call.op) is Op else self.updated(call.op)
        attrs, ty_args = call.attrs, call.ty_args
        if attrs and self._reaches_types:
            attrs = self.updated(attrs)
        args = self._all_updated(call.args)
        if ty_args and self._reaches_types:
            ty_args = self._all_updated(ty_args)
        if op is call.op and attrs is call.attrs and ty_args is call.ty_args:
            if args is call.args:
                return call
            if call.ty is not None and all(map(_is_alike, call.args, args)):
                return Call.make(op, args, attrs, ty_args, call.ty)
        return self.emitter.normalize(Call.make(op, args, attrs, ty_args, None))


def _is_alike(old: Expr, new: Expr) -> bool:
    """Whether no type rule can tell two operands apart."""
    if type(old) is Tuple and type(new) is Tuple:
        return all(map(_is_alike, old.fields, new.fields))
    are_variables = isinstance(old, Var) and isinstance(new, Var)
    return old is new or (are_variables and type(old.ty) is TensorType and old.ty == new.ty)


def _gives_way(stated: Type, found: Type, was_stated: Type, was_found: Type) -> bool:
    """Whether the newly inferred type replaces the annotated one. The annotation stays only if
    it needed a run-time check before the rewrite, and still does."""
    return (
        was_stated is was_found
        or fits(found, stated) is not None
        or bool(fits(was_found, was_stated))
    )


def _is_open_type(part: Node) -> bool:
    return not (part.is_closed or isinstance(part, Var))


def _simplified(part: Node) -> Node:
    if isinstance(part, ShapeExpr):
        return ShapeExpr(map(simplify, part.ty.dims or ()))
    if isinstance(part, ShapeType) and part.dims is not None:
        return ShapeType(map(simplify, part.dims))
    return part


class _CallRewriter(Rewriter):
    def __init__(self, module: IRModule, rule: Callable[[Call, Rewriter], Expr | None]) -> None:
        super().__init__(module)
        self.rule = rule

    def rewrite(self, value: Expr, var: Var) -> Expr:
        rewritten = self.rule(value, self) if type(value) is Call else None
        return value if rewritten is None else rewritten


def rewrite_calls(
    module: IRModule,
    rule: Callable[[Call, Rewriter], Expr | None],
    names: Iterable[str] | None = None,
) -> IRModule:
    """`module` with each Relax call replaced by `rule(call, rewriter)`, unless that is None."""
    return _CallRewriter(module, rule).run(names)
