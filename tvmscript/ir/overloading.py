"""What Python's operators mean on expressions, in a script and in Python alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from tvmscript.ir import late, prim, scalars
from tvmscript.ir.core import Expr, PrimType, Scalar

_ON_SCALARS: dict[str, Callable[..., Expr]] = {
    kind.symbol: partial(scalars.binary, kind)
    for family in (prim.BinaryOp, prim.Comparison, prim.Logical)
    for kind in family.__subclasses__()
    if kind.symbol
}


def _on_bools(logical: Callable[..., Expr], bitwise: Callable[..., Expr]) -> Callable[..., Expr]:
    """Python cannot overload `and`, `or` and `not`, so &, | and ~ on conditions stand in."""

    def apply(*operands: Scalar) -> Expr:
        exprs = [scalars.scalar(operand) for operand in operands]
        return (logical if all(e.dtype.kind == "bool" for e in exprs) else bitwise)(*exprs)

    return apply


SCALAR_OPERATORS: dict[str, Callable[..., Expr]] = _ON_SCALARS | {
    "/": scalars.divide,
    "**": scalars.power,
    "negate": scalars.negate,
    "not": scalars.logical_not,
    "~": prim.BitwiseNot,
    "astype": scalars.cast,
}
_IN_PYTHON = SCALAR_OPERATORS | {
    "&": _on_bools(_ON_SCALARS["and"], _ON_SCALARS["&"]),
    "|": _on_bools(_ON_SCALARS["or"], _ON_SCALARS["|"]),
    "~": _on_bools(scalars.logical_not, prim.BitwiseNot),
}


def is_scalar_operand(value: object) -> bool:
    if isinstance(value, Expr):
        return type(value.ty) is PrimType
    return isinstance(value, (int, float, Real)) or hasattr(value, "as_expr")


def apply_operator(symbol: str, *operands: object) -> Any:
    """Apply an operator of which at least one operand is an expression."""
    values = operands[:1] if symbol == "astype" else operands
    if symbol in _IN_PYTHON and all(map(is_scalar_operand, values)):
        return _IN_PYTHON[symbol](*operands)
    if symbol in ("==", "!="):
        return (operands[0] is operands[1]) == (symbol == "==")
    if any(hasattr(value, "broadcasts_scalars") for value in values):
        return NotImplemented  # A tensor expression, whose own operator takes over.
    return late.tensor_operator(symbol, *operands)
