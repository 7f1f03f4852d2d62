"""Rewriting Relax code with a method for each kind of node, under TVM's names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar, cast

from tvmscript.analysis.visitor import (
    ExprFunctor,
    PyExprVisitor,
    expressions_in,
    method_name,
    visitor,
)
from tvmscript.arith.subtyping import fits
from tvmscript.builder.block_builder import BlockBuilder
from tvmscript.builder.emitter import NEEDS_A_BINDING
from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.prim import PrimExpr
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
from tvmscript.ir.traversal import children, substitute, with_children
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType

_E = TypeVar("_E", bound=Expr)
mutator = visitor
__all__ = ["ExprFunctor", "PyExprMutator", "PyExprVisitor", "mutator", "visitor"]


def _are_same(new: Sequence[Node], old: Sequence[Node]) -> bool:
    return len(new) == len(old) and all(a is b for a, b in zip(new, old))


class PyExprMutator(ExprFunctor):
    """Rebuilds what it visits. An overridden method returns the replacement, whose type is then
    inferred; it may emit further bindings with `builder_`. What is unchanged is shared."""

    _module: IRModule | None = None

    def __init__(self, mod: IRModule | None = None) -> None:
        self._module = mod

    @cached_property
    def builder_(self) -> BlockBuilder:
        return BlockBuilder(self._module)

    @cached_property
    def _remapped(self) -> dict[Var, Expr]:
        return {}

    def set_var_remap(self, old_var: Var, new_var: Expr) -> None:
        """Use `new_var` wherever `old_var` is used from here on."""
        self._remapped[old_var] = new_var

    def get_var_remap(self, var: Var) -> Expr | None:
        return self._remapped.get(var)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The value that `var` was bound to, or None for a parameter or what is no variable."""
        return self.builder_.lookup_binding(var) if isinstance(var, Var) else None

    def with_type(self, var: Var, ty: Type | None) -> Var:
        """`var` if it has the type `ty`, or else a new variable that does."""
        return var if var.ty == ty else var.replace(ty=ty)

    def visit_expr(self, expr: Expr) -> Expr:
        return self._normalized(super().visit_expr(expr), expr)

    def visit_expr_post_order(self, expr: _E) -> _E:
        """`expr` with its parts visited, whatever the method for `expr` itself has become."""
        default = getattr(PyExprMutator, method_name(expr), PyExprMutator._visit_operands)
        return cast(_E, self._normalized(default(self, expr), expr))

    def _normalized(self, result: Expr, original: Expr) -> Expr:
        is_compound = isinstance(result, (*NEEDS_A_BINDING, Tuple, SeqExpr))
        if result is original and (result.ty is not None or not is_compound):
            return result
        return self.builder_.normalize(result)

    def visit_with_new_scope(self, expr: Expr, params: Iterable[Var] | None = None) -> Expr:
        """Visit the body of a function or a branch; what is emitted meanwhile stays inside it."""
        self.builder_.begin_scope(params)
        self.builder_._begin_binding_block()
        result = self.visit_expr(expr)
        emitted = self.builder_._end_block()
        if emitted.bindings:
            result = self.builder_.normalize(SeqExpr((emitted,), result))
        self.builder_.end_scope()
        return result

    # Expressions

    def _keep(self, op: Expr) -> Expr:
        return op

    visit_generic_const_ = visit_string_imm_ = visit_op_ = _keep
    visit_global_var_ = visit_extern_func_ = _keep

    def visit_var_(self, op: Var, /) -> Expr:
        return self._remapped.get(op, op)

    visit_dataflow_var_ = visit_var_

    def _visit_operands(self, op: Expr) -> Expr:
        if not isinstance(op, PrimExpr | ShapeExpr | Tuple | TupleGetItem):
            return op

        operands = (part for part in children(op) if isinstance(part, Expr))
        return with_children(op, {id(part): self.visit_expr(part) for part in operands})

    visit_tuple_ = visit_tuple_getitem_ = visit_shape_expr_ = _visit_operands
    visit_expr_fallback_ = _visit_scalar = _visit_operands

    def visit_call_(self, op: Call, /) -> Expr:
        if type(op) is not Call:
            return self._visit_operands(op)
        callee = self.visit_expr(op.op)
        ty_args = tuple(map(self._visit_type, op.ty_args))
        args = tuple(map(self.visit_expr, op.args))
        if _are_same((callee, *ty_args, *args), (op.op, *op.ty_args, *op.args)):
            return op
        return Call(callee, args, op.attrs, ty_args)

    def visit_if_(self, op: If, /) -> Expr:
        cond = self.visit_expr(op.cond)
        then, otherwise = map(self.visit_with_new_scope, (op.true_branch, op.false_branch))
        is_same = cond is op.cond and then is op.true_branch and otherwise is op.false_branch
        return op if is_same else If(cond, then, otherwise)

    def visit_function_(self, op: Function, /) -> Expr:
        params = [self._redefined(param, self.visit_var_def(param)) for param in op.params]
        body = self.visit_with_new_scope(op.body, params)
        if body is op.body and _are_same(params, op.params):
            return op
        stated = substitute(op.ret_ty, self._remapped)
        ret_ty = stated if fits(body.ty, stated) else None
        return Function(params, body, ret_ty, op.is_pure, op.attrs)

    def visit_seq_expr_(self, op: SeqExpr, /) -> Expr:
        blocks = [self.visit_binding_block(block) for block in op.blocks]
        self.builder_._begin_binding_block()
        body = self.visit_expr(op.body)
        last = self.builder_._end_block()
        is_same = body is op.body and not last.bindings and _are_same(blocks, op.blocks)
        return op if is_same else SeqExpr((*blocks, last), body)

    def _visit_type(self, ty: Type) -> Type:
        if isinstance(ty, TupleType):
            fields = [self._visit_type(field) for field in ty.fields]
            return ty if _are_same(fields, ty.fields) else TupleType(fields)
        old = expressions_in(ty)
        new = [self.visit_expr(part) for part in old]
        if _are_same(new, old):
            return ty
        return ty.replace(shape=new[0], ndim=-1) if isinstance(ty, TensorType) else ShapeType(new)

    # Blocks and bindings

    def visit_binding_block_(self, block: BindingBlock, /) -> BindingBlock:
        if type(block) is DataflowBlock:
            self.builder_._begin_dataflow_block()
        else:
            self.builder_._begin_binding_block()
        for binding in block.bindings:
            self.visit_binding(binding)
        rebuilt = self.builder_._end_block()
        return block if _are_same(rebuilt.bindings, block.bindings) else rebuilt

    visit_dataflow_block_ = visit_binding_block_

    def visit_var_binding_(self, binding: Binding, /) -> None:
        value = self.visit_expr(binding.value)
        var = self.visit_var_def(binding.var)
        if var is not binding.var or value is not binding.value:
            var = self._redefined(binding.var, self.with_type(var, value.ty))
            binding = VarBinding(var, value, binding.span)
        self.builder_.emit_normalized(binding)

    def visit_match_cast_(self, binding: MatchCast, /) -> None:
        value = self.visit_expr(binding.value)
        ty = self._visit_type(binding.ty)
        var = self.visit_var_def(binding.var)
        if not _are_same((var, value, ty), (binding.var, binding.value, binding.ty)):
            var = self._redefined(binding.var, self.with_type(var, ty))
            binding = MatchCast(var, self.builder_.emitter.operand(value), ty, binding.span)
        self.builder_.emit_normalized(binding)

    def visit_var_def_(self, var: Var, /) -> Var:
        ty = var.ty and self._visit_type(var.ty)
        return var if ty is var.ty else var.replace(ty=ty)

    visit_dataflow_var_def_ = visit_var_def_

    def _redefined(self, old: Var, new: Var) -> Var:
        if new is not old:
            self.set_var_remap(old, new)
        return new
