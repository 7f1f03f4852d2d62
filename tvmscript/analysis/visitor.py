"""Walking Relax code with a method for each kind of node, in TVM's order and under its names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

from tvmscript.ir.core import Expr, TupleType, Type, Var
from tvmscript.ir.errors import IRError, Span
from tvmscript.ir.node import Node
from tvmscript.ir.prim import PrimExpr
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Function,
    If,
    SeqExpr,
    Tuple,
    TupleGetItem,
)
from tvmscript.ir.traversal import children
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType

C = TypeVar("C", bound=type)

_IRREGULAR_NAMES = {
    "Constant": "generic_const",
    "DataTypeImm": "generic_const",
    "TupleGetItem": "tuple_getitem",
    "PrimCall": "call",
    "Buffer": "var",
}


def method_name(node: object) -> str:
    """The method that visits a node: `visit_seq_expr_` for a SeqExpr."""
    return _method_for(type(node).__name__)


@cache
def _method_for(kind: str) -> str:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", kind).lower()
    return f"visit_{_IRREGULAR_NAMES.get(kind, snake_case)}_"


def visitor(cls: C) -> C:
    """TVM needs this decorator on a visitor's class. Here it changes nothing."""
    return cls


class ExprFunctor:
    """Calls the method for a node's class, such as `visit_call_` or `visit_add_`."""

    def visit_expr(self, expr: Expr) -> Any:
        if not isinstance(expr, Expr):
            raise IRError("not-an-expression", f"expected an expression, not {expr!r}")
        default = self._visit_scalar if isinstance(expr, PrimExpr) else self.visit_expr_fallback_
        return getattr(self, method_name(expr), default)(expr)

    def _visit_scalar(self, op: Expr) -> Any:
        return self.visit_expr_fallback_(op)

    def visit_binding(self, binding: Binding) -> Any:
        return getattr(self, method_name(binding))(binding)

    def visit_binding_block(self, block: BindingBlock) -> Any:
        return getattr(self, method_name(block))(block)

    def visit_var_def(self, var: Var) -> Any:
        return getattr(self, f"{method_name(var)}def_")(var)

    def visit_expr_fallback_(self, op: Expr, /) -> Any:
        """Visits what has no method of its own."""
        raise NotImplementedError(f"{type(self).__name__} has no {method_name(op)}")

    def visit_span(self, span: Span | None) -> Span | None:
        return span


def expressions_in(ty: Type | None) -> list[Expr]:
    """The shapes and dimensions that a type holds."""
    if isinstance(ty, TupleType):
        return [expr for field in ty.fields for expr in expressions_in(field)]
    if isinstance(ty, TensorType):
        return [] if ty.shape is None else [ty.shape]
    return list(ty.values or ()) if isinstance(ty, ShapeType) else []


def _parts(current: Node) -> list[Node]:
    """What is visited inside an expression, a block or a binding."""
    parts: list[Node]
    match current:
        case Function():
            return [current.body]
        case BindingBlock():
            return list(current.bindings)
        case Binding():
            return [current.value, *expressions_in(getattr(current, "ty", None))]
        case ShapeExpr() | PrimExpr():
            return [part for part in children(current) if isinstance(part, Expr)]
        case Call():
            parts = [current.op, *expressions_in(TupleType(current.ty_args)), *current.args]
        case SeqExpr():
            parts = [*current.blocks, current.body]
        case Tuple() | TupleGetItem() | If() | Var():
            parts = [part for part in children(current) if isinstance(part, Expr)]
        case _:
            return []
    return parts + expressions_in(current.ty)


def post_order_visit(expr: Expr, fvisit: Callable[[Expr], object]) -> None:
    """Call `fvisit` on each expression after those inside it, and on each use of a variable."""
    stack: list[tuple[Node, Iterator[Node]]] = [(expr, iter(_parts(expr)))]
    while stack:
        part = next(stack[-1][1], None)
        if part is not None:
            stack.append((part, iter(_parts(part))))
        elif isinstance(finished := stack.pop()[0], Expr):
            fvisit(finished)


class PyExprVisitor(ExprFunctor):
    """Visits everything, the shapes in types included. Override the methods that matter, and call
    the inherited one to go on inside the node."""

    def _visit_parts(self, op: Node) -> None:
        for part in _parts(op):
            if isinstance(part, Expr):
                self.visit_expr(part)
            elif isinstance(part, Binding):
                self.visit_binding(part)
            elif isinstance(part, BindingBlock):
                self.visit_binding_block(part)

    visit_var_ = visit_dataflow_var_ = visit_global_var_ = visit_extern_func_ = _visit_parts
    visit_generic_const_ = visit_string_imm_ = visit_shape_expr_ = visit_op_ = _visit_parts
    visit_tuple_ = visit_tuple_getitem_ = visit_call_ = visit_if_ = visit_seq_expr_ = _visit_parts
    visit_binding_block_ = visit_dataflow_block_ = visit_expr_fallback_ = _visit_parts
    _visit_scalar = _visit_parts

    def visit_function_(self, op: Function, /) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self._visit_parts(op)

    def visit_var_binding_(self, binding: Binding, /) -> None:
        self._visit_parts(binding)
        self.visit_var_def(binding.var)

    visit_match_cast_ = visit_var_binding_

    def visit_var_def_(self, var: Var, /) -> None:
        pass

    visit_dataflow_var_def_ = visit_var_def_
