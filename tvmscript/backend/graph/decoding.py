"""Formulas that make wide numbers of narrow ones, such as `(quants - zero) * scale`."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.indexing import has_checks, typical
from tvmscript.backend.graph.storage import is_direct
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import walk
from tvmscript.te.tensor import ProducerLoad, loads

_BITWISE = (prim.BitwiseAnd, prim.BitwiseOr, prim.BitwiseXor, prim.LShift, prim.RShift)
_CHEAP = (prim.Cast, prim.Add, prim.Sub, prim.Mul, *_BITWISE)
_MOST_PARTS = 32
MOST_TERMS = (1 << 31) // (383 * 383)  # Whose sum fits an int32, whatever the zero points.


def typical_bytes(tensor: te.Tensor) -> int:
    return typical(tensor.shape) * tensor.dtype.itemsize


def is_cheap(formula: Expr) -> bool:
    """Whether `formula` is a few steps, each of one instruction, on elements and indices."""

    def is_on_data(part: Node) -> bool:
        return (
            isinstance(part, prim.PrimExpr) and type(part) is not ProducerLoad and bool(loads(part))
        )

    for count, part in enumerate(walk(formula, is_on_data)):
        if count > _MOST_PARTS:
            return False
        is_step = isinstance(part, _CHEAP) or not is_on_data(part)
        if not (is_direct(part) if isinstance(part, ProducerLoad) else is_step):
            return False
    return not has_checks(formula)


def stored_element(formula: Expr) -> ProducerLoad | None:
    """The element of a narrow or bit-packed tensor that `formula` decodes. What else it reads,
    such as scales, is in much smaller tensors."""
    found = loads(formula)
    if not (found and is_cheap(formula)):
        return None
    main = max(found, key=lambda load: typical_bytes(load.tensor))
    if main.dtype.bits >= 32 and not (main.dtype.is_integer and formula.dtype.is_float):
        return None
    rest = sum(map(typical_bytes, {load.tensor for load in found} - {main.tensor}))
    is_once = sum(load.tensor is main.tensor for load in found) == 1
    return main if is_once and rest < typical_bytes(main.tensor) else None


class Affine(NamedTuple):
    """`(quants - zero) * scale`, where the integers `quants` lie within `limits`, at most 256 of
    them. `zero` is an int32, and the `scales` to multiply by are float32."""

    quants: Expr
    limits: tuple[int, int]
    zero: Expr
    scales: tuple[Expr, ...] = ()


def as_affine(formula: Expr, element: Expr) -> Affine | None:
    """`formula` of `element` in that form, if nothing in it rounds but the scaling."""

    def has_element(part: Expr) -> bool:
        return any(load is element for load in loads(part))

    if formula.dtype.is_integer and (limits := _limits(formula)):
        return Affine(formula, limits, scalars.constant(0, INT32))
    if formula.dtype not in (FLOAT32, INT32, INT64):
        return None
    if isinstance(formula, prim.Cast):
        inner = as_affine(formula.value, element)
        return inner if inner and not inner.scales else None
    if isinstance(formula, prim.Mul) and formula.dtype is FLOAT32:
        own, scale = (formula.a, formula.b) if has_element(formula.a) else (formula.b, formula.a)
        inner = as_affine(own, element)
        return inner and inner._replace(scales=(*inner.scales, scale))
    if isinstance(formula, prim.Sub) and not has_element(formula.b):
        inner, zero = as_affine(formula.a, element), _small_integer(formula.b)
        if inner and zero is not None and not inner.scales and is_zero(inner.zero):
            return inner._replace(zero=zero)
    return None


def is_byte(part: Node) -> bool:
    return isinstance(part, prim.PrimExpr) and part.dtype in ("int8", "uint8")


def is_zero(number: Expr) -> bool:
    return isinstance(number, prim.IntImm | prim.FloatImm) and number.value == 0


def _limits(integer: Expr) -> tuple[int, int] | None:
    """The least and the greatest value, if they are those of a byte or less."""
    mask = integer.b if isinstance(integer, prim.BitwiseAnd) else None
    if isinstance(mask, prim.IntImm) and 0 <= mask.value < 256:
        return 0, mask.value
    return integer.dtype.limits if integer.dtype.bits <= 8 else None


def _small_integer(number: Expr) -> Expr | None:
    """`number` as an int32, if it is an integer that a byte can hold."""
    if isinstance(number, prim.IntImm | prim.FloatImm):
        is_small = -128 <= number.value < 256 and number.value % 1 == 0
        return scalars.constant(int(number.value), INT32) if is_small else None
    if number.dtype.is_integer and _limits(number):
        return scalars.cast(number, INT32)
    is_exact = isinstance(number, prim.Cast) and number.dtype in (FLOAT32, INT32, INT64)
    return _small_integer(number.value) if isinstance(number, prim.Cast) and is_exact else None
