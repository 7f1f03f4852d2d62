"""Relax values as tensor expressions. LegalizeOps, FuseTIR, `emit_te` and the backend all start
here, and differ only in what they do with the values that come from outside."""

from __future__ import annotations

from tvmscript import te
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, GlobalVar, PrimType, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops.lowering import Lowered, lower_call, lower_data
from tvmscript.te.raising import tensors_of


def has_known_rank(ty: Type | None) -> bool:
    """Whether a value of this type is a scalar, a shape or a tensor, of a known rank and dtype."""
    if isinstance(ty, TensorType):
        return ty.ndim != -1 and ty.dtype is not None
    return ty.ndim != -1 if isinstance(ty, ShapeType) else isinstance(ty, PrimType)


class Translator:
    """`values` has what each translated variable is. Any other tensor becomes a placeholder, and
    `inputs` has the expression that it stands for."""

    def __init__(self) -> None:
        self.values: dict[Var, Lowered] = {}
        self.inputs: dict[te.Tensor, Expr] = {}

    def operand(self, expr: Expr) -> Lowered:
        if isinstance(expr, Var) and expr in self.values:
            return self.values[expr]
        if isinstance(expr, relax.Constant):
            return self.constant(expr)
        if isinstance(expr, relax.Tuple):
            return tuple(map(self.operand, expr.fields))
        if isinstance(expr, relax.TupleGetItem) and isinstance(expr.tuple_value, Var):
            fields = self.values.get(expr.tuple_value)
            return fields[expr.index] if isinstance(fields, tuple) else self.input(expr)
        if is_prim(expr) or isinstance(expr, ShapeExpr):
            found = ((var, self.values.get(var)) for var in variables(expr))
            scalars = {var: value for var, value in found if isinstance(value, Expr)}
            return substitute(expr, scalars, fold_constants=True)
        return self.input(expr)

    def operator(self, call: relax.Call) -> Lowered:
        """The result of an operator that has a lowering."""
        return lower_call(call, tuple(map(self.operand, call.args)))

    def raised(self, call: relax.Call, module: IRModule) -> Lowered | None:
        """The result of a `call_tir`, if its PrimFunc is only tensor expressions."""
        if getattr(call.op, "name", None) != "relax.call_tir" or len(call.args) != 2:
            return None
        (callee, given), (ty,) = call.args, call.ty_args
        if not (isinstance(callee, GlobalVar) and isinstance(function := module[callee], PrimFunc)):
            return None
        if not isinstance(given.ty, TupleType) or not all(map(has_known_rank, given.ty.fields)):
            return None
        fields = ty.fields if isinstance(ty, TupleType) else (ty,)
        wanted = [
            (field.dims, field.dtype)
            for field in fields
            if isinstance(field, TensorType) and field.dims is not None and field.dtype
        ]
        if len(wanted) < len(fields):
            return None
        inputs = self.operand(given)
        assert isinstance(inputs, tuple)
        args = [each for each in inputs if not isinstance(each, tuple)]  # A tuple has no rank.
        outputs = tensors_of(function, [*args, *wanted], callee.name_hint)
        if not outputs:
            return None
        return tuple(outputs) if isinstance(ty, TupleType) else outputs[0]

    def constant(self, constant: relax.Constant) -> Lowered:
        return lower_data(constant.value)

    def input(self, expr: Expr) -> Lowered:
        """What stands for a value from outside."""
        ty = expr.ty
        if isinstance(ty, TupleType):
            return tuple(self.input(self.field(expr, at)) for at in range(len(ty.fields)))
        if not isinstance(ty, TensorType | ShapeType):
            return expr
        if ty.dims is None or not has_known_rank(ty):
            message = f"a tensor expression needs the shape and the dtype, but the type is {ty!r}"
            raise IRError("unknown-shape", message, "state them with match_cast")
        if isinstance(ty, ShapeType):
            return ShapeExpr(ty.dims)
        tensor = te.placeholder(ty.dims, ty.dtype, expr.name if isinstance(expr, Var) else "data")
        self.inputs[tensor] = expr
        return tensor

    def field(self, whole: Expr, index: int) -> Expr:
        return relax.TupleGetItem(whole, index)
