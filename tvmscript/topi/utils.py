"""Python's numbers from constant expressions."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript import arith
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim, Dims, as_dim, dim_expr
from tvmscript.topi.operators import refusal

__getattr__ = refusal(__name__)


def get_const_tuple(in_tuple: Iterable[Dim]) -> Dims:
    """The dimensions, with an int for each that is constant."""
    return tuple(as_dim(arith.simplify(as_dim(each))) for each in in_tuple)


def prod(x: Iterable[Dim]) -> Expr:
    return dim_expr(arith.product(x))


def get_const_int(expr: Dim) -> int:
    (value,) = get_const_tuple([expr])
    if type(value) is not int:
        raise IRError("not-constant", f"{expr} is not a constant integer")
    return value
