"""Scalar expressions, with only the parentheses that Python needs."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, PointerType, Var
from tvmscript.ir.dtype import BOOL, INT32, VOID, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import BinaryOp, FloatImm, IntImm
from tvmscript.printer import literals
from tvmscript.printer.core import Printer, prints
from tvmscript.tir.functions import GREATEST

_OR, _AND, _NOT, _COMPARISON, _UNARY, ATOM = 1, 2, 3, 4, 11, 13
_PRECEDENCE = {
    "or": _OR, "and": _AND, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARISON),
    "|": 5, "^": 6, "&": 7, "<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "//": 10, "%": 10,
}  # fmt: skip
_FUNCTIONS = {prim.Min: "T.min", prim.Max: "T.max", prim.Mod: "T.truncmod"}
_LITERALS = (IntImm, FloatImm)


def _reads_back(operation: BinaryOp) -> bool:
    """Whether reading the usual spelling gives this very node, with TVM's folding or with ours."""
    a, b = operation.a, operation.b
    if type(operation) is prim.Div and not a.dtype.is_float:
        return False
    if not (isinstance(a, _LITERALS) or isinstance(b, _LITERALS)):
        return True
    if isinstance(a, _LITERALS) and isinstance(b, _LITERALS):
        return False
    known = a if isinstance(a, _LITERALS) else b
    if type(known) is FloatImm and known.value == 0:
        folds_left = type(operation) in (prim.Add, prim.Mul, prim.Div)
        return not (folds_left or (known is b and type(operation) is prim.Sub))
    try:
        return scalars.folded(type(operation), a, b) is None
    except IRError:
        return False


def _infix(expr: Expr) -> int:
    """The precedence of `expr` if it prints with an operator between its operands, else 0."""
    if isinstance(expr, BinaryOp) and expr.symbol and _reads_back(expr):
        return _PRECEDENCE[expr.symbol]
    return 0


def precedence(expr: Expr) -> int:
    if type(expr) is prim.Not:
        return ATOM if isinstance(expr.a, IntImm) else _NOT
    return _UNARY if type(expr) is prim.BitwiseNot else _infix(expr) or ATOM


def _operand(p: Printer, expr: Expr, least: int) -> str:
    """`expr`, in parentheses unless it binds at least as tightly as `least`."""
    if type(expr) is Var:
        return p.named.get(expr) or p.text(expr)
    is_tight = precedence(expr) >= least or type(expr) in p.dialect.functions
    return p.text(expr) if is_tight else f"({p.text(expr)})"


def exact(p: Printer, expr: Expr) -> str:
    """`expr`, with the dtype of an integer literal stated, since a plain one reads as int32."""
    if type(expr) is IntImm and expr.ty.dtype is not INT32:
        return _typed_integer(expr.ty.dtype, expr.value)
    return p.text(expr)


def all_exact(p: Printer, exprs: Iterable[Expr]) -> list[str]:
    """`exact` of each. Most are variables, which are looked up at once."""
    texts, named = [], p.named
    for expr in exprs:
        texts.append(named[expr] if type(expr) is Var and expr in named else exact(p, expr))
    return texts


@prints(BinaryOp)
def _binary(p: Printer, operation: BinaryOp) -> str:
    if function := p.dialect.functions.get(type(operation)):
        return f"{function}({exact(p, operation.a)}, {exact(p, operation.b)})"
    level = _infix(operation)
    if not level:
        kind = type(operation)
        if kind in _FUNCTIONS and _reads_back(operation):
            return f"{_FUNCTIONS[kind]}({p.text(operation.a)}, {p.text(operation.b)})"
        return f"T.{kind.__name__}({exact(p, operation.a)}, {exact(p, operation.b)})"
    # A long sum nests to the left. A loop follows that side, since recursion could overflow.
    chain, first = [operation], operation.a
    while level != _COMPARISON and isinstance(first, BinaryOp) and _infix(first) == level:
        chain.append(first)
        first = first.a
    parts = [_operand(p, first, level + (level == _COMPARISON))]
    for link in reversed(chain):
        parts += (link.symbol, _operand(p, link.b, level + 1))
    return " ".join(parts)


for _family in (BinaryOp, prim.Comparison, prim.Logical):
    prints(*_family.__subclasses__())(_binary)


def typed_integer(literal: IntImm) -> str:
    return _typed_integer(literal.ty.dtype, literal.value)


@lru_cache(maxsize=1 << 12)
def _typed_integer(dtype: DataType, value: int) -> str:
    if value >= 1 << 63:  # TVM's `T.uint64` refuses it.
        return f'T.IntImm("{dtype}", {value})'
    return f"T.{dtype}({bool(value) if dtype is BOOL else value})"


@prints(IntImm)
def _integer(p: Printer, literal: IntImm) -> str:
    return str(literal.value) if literal.ty.dtype is p.plain_integers else typed_integer(literal)


@prints(FloatImm)
def _float(p: Printer, literal: FloatImm) -> str:
    value, dtype = literal.value, literal.dtype
    if not math.isfinite(value):
        return f'T.{dtype}("{value}")'
    if abs(value) > GREATEST.get(dtype, math.inf):
        p.unreadable(
            f"a literal of {dtype} as large as {value:g}", "write the value that it becomes"
        )
    elif value < 0 and dtype.endswith("fnuz"):  # TVM takes these types for unsigned.
        p.unreadable(f"a negative literal of {dtype}", "cast a value that is computed")
    if abs(value) > GREATEST["float32"]:  # TVM's `T.float64` refuses it.
        return f'T.FloatImm("{literal.dtype}", {literal.value!r})'
    return f"T.{literal.dtype}({literals.number(literal.value)})"


@prints(prim.Not)
def _not(p: Printer, negation: prim.Not) -> str:
    if isinstance(negation.a, IntImm):
        return f"T.Not({p.text(negation.a)})"
    return f"not {_operand(p, negation.a, _NOT)}"


@prints(prim.BitwiseNot)
def _inverted(p: Printer, inversion: prim.BitwiseNot) -> str:
    if function := p.dialect.functions.get(prim.BitwiseNot):
        return f"{function}({exact(p, inversion.a)})"
    if isinstance(inversion.a, IntImm):
        return f"T.BitwiseNot({exact(p, inversion.a)})"
    return f"~{_operand(p, inversion.a, _UNARY)}"


@prints(prim.Cast)
def _cast(p: Printer, cast: prim.Cast) -> str:
    return f'T.Cast("{cast.dtype}", {exact(p, cast.value)})'


@prints(prim.Select)
def _select(p: Printer, select: prim.Select) -> str:
    parts = (select.condition, select.true_value, select.false_value)
    return f"T.Select({', '.join([exact(p, part) for part in parts])})"


@prints(PointerType)
def _pointer_type(p: Printer, ty: PointerType) -> str:
    dtype = DataType(ty.element_type)
    if ty.is_spelled_out and not p.dialect.has_pointer_values:
        return 'T.handle("void", "global")'
    if dtype is not VOID:
        return p.call("T.handle", (dtype, ty.storage_scope))
    return (
        p.call("T.handle", (), {"storage_scope": ty.storage_scope})
        if ty.storage_scope
        else "T.handle"
    )
