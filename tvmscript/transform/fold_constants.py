"""Computing at compile time, on the numpy target, what depends on constants alone."""

from __future__ import annotations

import math
from typing import Any, TypeGuard

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.variables import outer_vars
from tvmscript.arith.subtyping import fits
from tvmscript.ir import prim
from tvmscript.ir.core import BaseFunc, Expr, Op, PrimType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.omitted import require_values
from tvmscript.ir.relax import Binding, Call, Constant, Function, Tuple, TupleGetItem, VarBinding
from tvmscript.ir.scalars import constant
from tvmscript.ir.tir import PrimFunc, While
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import ShapeExpr, ShapeType, TensorType
from tvmscript.ops import DECLARED
from tvmscript.ops.lowering import has_lowering
from tvmscript.ops.rules import type_of
from tvmscript.transform.fuse_ops import is_kernel_call, kernel_of
from tvmscript.transform.legalize import REGISTERED
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter

# A result may have this many elements, or twice as many as its operands.
_SMALL = 4096
_SMALL_FROM_NOTHING = 1024  # For `zeros` and its like, as in TVM.
_RUN_TIME_ERRORS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    MemoryError,
    TypeError,
    ValueError,
)


def _is_constant(operand: Expr) -> bool:
    if isinstance(operand, Tuple):
        return all(map(_is_constant, operand.fields))
    return not isinstance(operand, Call | Function) and not variables(operand)


def _elements(ty: Type | None) -> float:
    """How many elements a value has. Infinite if no constant can stand for it."""
    if isinstance(ty, TupleType):
        return sum(map(_elements, ty.fields))
    if isinstance(ty, TensorType):
        is_known = ty.is_closed and ty.dims is not None and ty.dtype and ty.vdevice is None
        return math.prod(dim for dim in ty.dims or () if type(dim) is int) if is_known else math.inf
    return 0 if isinstance(ty, ShapeType | PrimType) else math.inf


def _as_constant(value: Any, ty: Type) -> Expr:
    if isinstance(ty, TupleType):
        return Tuple(map(_as_constant, value, ty.fields))
    if isinstance(ty, TensorType):
        return Constant(TensorData.of_array(value, copy=True))
    return constant(value.item(), ty.dtype) if isinstance(ty, PrimType) else ShapeExpr(value)


def _is_pure_call(value: Expr) -> TypeGuard[Call]:
    """Whether `value` is a call that only reads its operands."""
    if not (isinstance(value, Call) and isinstance(value.op, Op)):
        return False
    declared = DECLARED[value.op]
    return is_kernel_call(value) or (declared.is_pure and declared.evaluate is not None)


class _Folder(Rewriter):
    def reset(self) -> None:
        super().reset()
        self._mutable: set[Var] = set()
        self._has_folded = False

    def function(self, function: Function) -> Function:
        # Other calls may write to their operands, so those must stay memory of their own.
        bindings = [part for part in walk(function, outside_variables) if isinstance(part, Binding)]
        for binding in reversed(bindings):
            value = binding.value
            is_fresh = has_lowering(value) or is_kernel_call(value)
            is_exposed = binding.var in self._mutable and not is_fresh
            if is_exposed or (isinstance(value, Call) and not _is_pure_call(value)):
                self._mutable.update(variables(value))
        result = super().function(function)
        return remove_all_unused(result) if self._has_folded else result

    def rebind(self, binding: Binding, value: Expr) -> None:
        is_free = type(binding) is VarBinding and binding.var not in self._mutable
        folded = self._folded(value) if is_free else None
        self._has_folded |= folded is not None
        if folded is None:
            super().rebind(binding, value)
        elif isinstance(folded, Constant | ShapeExpr) and fits(folded.ty, type_of(binding.var)):
            self.replace(binding.var, folded)
        else:
            super().rebind(binding, folded)

    def _folded(self, value: Expr) -> Expr | None:
        whole = self.resolved(value.tuple_value) if isinstance(value, TupleGetItem) else None
        if isinstance(value, TupleGetItem) and isinstance(whole, Tuple):
            value = whole.fields[value.index]
        if isinstance(value, Constant | Tuple | ShapeExpr):
            return value if _is_constant(value) else None
        if not _is_pure_call(value) or getattr(value.op, "name", "") in REGISTERED:
            return None  # The reference does not know what a registered legalizer computes.
        if isinstance(value.ty, ShapeType) and value.op is Op("relax.shape_of"):
            known = value.args[0].ty
            return (
                known.shape
                if isinstance(known, TensorType) and known.is_closed and known.dims
                else None
            )
        args = tuple(map(self.resolved, value.args))
        if not all(map(_is_constant, args)) or outer_vars((value.attrs, value.ty_args)):
            return None
        require_values(args)
        given = sum(_elements(part.ty) for part in walk(args) if isinstance(part, Constant))
        most = max(_SMALL, 2 * given) if given else _SMALL_FROM_NOTHING
        if _elements(value.ty) > most or given == math.inf:
            return None
        if is_kernel_call(value) and not _is_self_contained(kernel_of(self.module, args[0])):
            return None
        return self._evaluated(value.replace(args=args))

    def _evaluated(self, call: Call) -> Expr | None:
        from tvmscript.interpreter.relax import Frame, Interpreter

        frame, ty = Frame(Interpreter(self.module), {}), type_of(call)
        try:
            return _as_constant(frame.checked(frame.evaluate(call), ty, "a result"), ty)
        except _RUN_TIME_ERRORS:  # Left unfolded, so that it fails at run time, if it is reached.
            return None


def _is_self_contained(func: BaseFunc | None) -> bool:
    """Whether running `func` surely ends, and calls no other code."""
    from tvmscript.interpreter.calls import is_elementwise

    return isinstance(func, PrimFunc) and not any(
        isinstance(part, While) or (isinstance(part, prim.PrimCall) and not is_elementwise(part))
        for part in walk(func.body)
    )


def FoldConstant() -> Pass:
    """Replace calls on constants by their results, unless they fail or are much larger."""
    return named_pass("FoldConstant", lambda mod: _Folder(mod).run())
