"""Relax's expressions."""

from __future__ import annotations

import keyword
import math
from collections.abc import Mapping, Sequence

from tvmscript.ir.core import Expr, GlobalVar, Op, StringImm, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.distributed import DTensorType
from tvmscript.ir.dtype import BOOL, INT32
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.prim import IntImm, PrimExpr, is_prim
from tvmscript.ir.relax import Call, Constant, DataTypeImm, ExternFunc, Tuple, TupleGetItem
from tvmscript.ir.types import PACKED_FUNC, ShapeExpr, TensorType
from tvmscript.metadata.omitted import TENSOR
from tvmscript.ops import DECLARED
from tvmscript.ops.system.calls import call_tir, fields_of
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.printer.definitions import attribute_map
from tvmscript.printer.literals import Parenthesized, Verbatim
from tvmscript.printer.names import identifier
from tvmscript.printer.releases import limits, proofs
from tvmscript.printer.releases.calls import respelled, with_integer_flags
from tvmscript.printer.scalars import typed_integer
from tvmscript.printer.types import dimensions, inner_type

_INLINE_DTYPES = ("bool", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_WITH_FLAGS = ("assert_op", "unique")
_INPLACE_PACKED = Op.get("relax.call_inplace_packed")  # TVM asks for its `ty_args`, even if none.

prints(DataTypeImm)(lambda p, dtype: f'R.dtype("{dtype.value}")')
prints(ShapeExpr)(lambda p, shape: f"R.shape([{', '.join(dimensions(p, shape.ty.dims))}])")


@prints(Op)
def _operator(p: Printer, op: Op) -> str:
    """A name that no operator declares may be any text."""
    if op in DECLARED:
        return f"R.{op.name.removeprefix('relax.')}"
    return p.call("tvm.ir.Op.get", (op.name,))


@prints(TupleGetItem)
def _field(p: Printer, item: TupleGetItem) -> str:
    whole = item.tuple_value
    if type(whole) is Tuple:  # Python would index `(a, b)[0]` itself.
        return f"R.TupleGetItem(R.tuple({', '.join([operand(p, f) for f in whole])}), {item.index})"
    return f"{p.text(whole)}[{item.index}]"


def is_wrapped(p: Printer, value: object) -> bool:
    """Whether `value` is a symbolic scalar that the dialect must wrap in `R.prim_value`."""
    if not (p.dialect.keeps_scalars_apart and isinstance(value, PrimExpr | Var)):
        return False
    return is_prim(value) and not (isinstance(value, Var) and value in p.scalars)


def operand(p: Printer, value: object) -> str:
    """`value` where Relax reads Python's literals: an int as int64, a string as itself."""
    if p.dialect.keeps_scalars_apart and is_wrapped(p, value):
        return f"R.prim_value({p.text(value)})"
    return (p.named.get(value) if isinstance(value, Var) else None) or p.text(value)


def flag(p: Printer, value: object) -> str:
    """`value` where a bool is expected. Anywhere else, TVM reads a plain `True` as an integer."""
    is_literal = type(value) is IntImm and value.ty.dtype is BOOL
    if is_literal and not is_wrapped(p, value):
        return str(bool(value))
    return operand(p, value)


@prints(StringImm)
def _string(p: Printer, text: StringImm) -> str:
    literal = literals.string(text.value)
    return literal if p.plain_integers is INT32 else f"R.str({literal})"


@prints(GlobalVar)
def _global(p: Printer, var: GlobalVar) -> str:
    name = p.function_names.get(var.name_hint)
    return f"{p.module_alias}.{name}" if name else identifier(var.name_hint)


@prints(Tuple)
def _tuple(p: Printer, expr: Tuple) -> str:
    return (
        literals.parenthesized([operand(p, f) for f in expr.fields]) if expr.fields else "R.tuple()"
    )


def scalar_text(data: TensorData) -> str | None:
    """The literal for a tensor of rank 0, if one gives back the very same bits."""
    if data.shape or data.dtype not in _INLINE_DTYPES:
        return None
    value = data.item()
    if not data.dtype.is_float:
        return str(value)
    is_faithful = not math.isnan(value) or data == TensorData.of_scalar(math.nan, data.dtype)
    return literals.number(value) if is_faithful else None


@prints(Constant)
def _constant(p: Printer, constant: Constant) -> str:
    scalar = scalar_text(constant.value)
    if type(constant.ty) is DTensorType:
        return p.call("R.dist.const", (Verbatim(scalar) if scalar else constant.value, constant.ty))
    if scalar and constant.ty == TensorType((), constant.value.dtype):
        return f'R.const({scalar}, "{constant.value.dtype}")'
    return p.metadata.reference(constant)


@prints(Omitted)
def _omitted(p: Printer, entry: Omitted) -> str:
    if type(entry.ty) is DTensorType and entry.key == TENSOR:
        return p.call("R.dist.const", (Verbatim(p.metadata.reference(entry)), entry.ty))
    return p.metadata.reference(entry)


@prints(ExternFunc)
def _extern(p: Printer, function: ExternFunc) -> str:
    stated = () if function.ty == PACKED_FUNC else (function.ty,)
    return p.call("R.ExternFunc", (function.global_symbol, *stated))


@prints(Call)
def _call(p: Printer, call: Call) -> str:
    args: Sequence[object] = call.args
    keywords: Mapping[str, object] = call.attrs
    declared = DECLARED.get(call.op) if type(call.op) is Op else None
    if declared is None:
        limits.check_function_call(p, call.op.ty)
    elif declared.name in limits.NOT_IN_TVM:
        p.unreadable(
            f"R.{declared.name}, an operator of tvmscript's own", "apply LegalizeOps first"
        )
    elif declared.name in limits.MISTYPED_BY_TVM:
        limits.check_operator_call(p, declared.name, call)
    elif declared.name in proofs.EQUAL_SIZES:
        proofs.check_sizes(p, declared.name, call)
    if declared and declared.spell:
        args, keywords = declared.spell(call)
    if (call.ty_args or call.op is _INPLACE_PACKED) and "out_ty" not in keywords:
        keywords = {**keywords, "ty_args": Parenthesized(map(inner_type, call.ty_args))}
    if keywords or p.dialect.missing_operators:
        keywords = respelled(p, declared, keywords)
    if declared and declared.op.name in p.dialect.with_integer_flags:
        args = with_integer_flags(args)
    callee: Expr | Verbatim = call.op
    if callee is call_tir.op and DTensorType in map(type, fields_of(call.ty_args[0])):
        callee = Verbatim("R.dist.call_tir")
    if type(callee) is ExternFunc and callee.ty == PACKED_FUNC:
        args, callee = (callee.global_symbol, *args), Verbatim("R.call_packed")
        if call.attrs:
            keywords = {"attrs_type_key": "ir.DictAttrs", **keywords}
    spelled = flag if declared and declared.name in _WITH_FLAGS else operand
    parts = [spelled(p, arg) for arg in args]
    if not declared and isinstance(callee, Var | GlobalVar) and not p.dialect.keeps_scalars_apart:
        # TVM reads a plain integer as int32 in the call of a function.
        parts = [typed_integer(a) if type(a) is IntImm else text for a, text in zip(args, parts)]
    for name, value in keywords.items():
        if declared and name.isidentifier():
            parts.append(f"{name}={attribute(p, value)}")
        else:
            parts.append(_free_keyword(p, name, value))
    return f"{p.text(callee)}({', '.join(parts)})"


def _free_keyword(p: Printer, name: str, value: object) -> str:
    """An attribute that no operator declares. It may have any name and any value."""
    if isinstance(value, Parenthesized):
        return f"{name}={p.text(value)}"
    if identifier(name) == name and not keyword.iskeyword(name) and name != "__debug__":
        return f"{name}={attribute_map(p, value)}"
    return f"**{attribute_map(p, {name: value})}"


def attribute(p: Printer, value: object) -> str:
    """The value of a keyword. Unlike an operand, it would not read a plain integer as a node."""
    if value is None or type(value) is int:
        return str(value)
    if type(value) is tuple and {int}.issuperset(map(type, value)):
        return str(list(value))
    is_operand = isinstance(value, Expr) and not is_wrapped(p, value)
    return operand(p, value) if is_operand else p.text(value)
