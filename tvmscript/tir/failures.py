"""Which expressions can end in an error, and so must be evaluated only where they are needed."""

from __future__ import annotations

from collections.abc import Iterator

from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, walk

_DIVISIONS = (prim.Div, prim.Mod, prim.FloorDiv, prim.FloorMod)
_MATH = (
    "acos acosh asin asinh atan atan2 atanh ceil clz copysign cos cosh erf exp exp10 exp2 fabs "
    "floor fma fmod hypot isfinite isinf isnan ldexp log log10 log1p log2 nearbyint nextafter "
    "popcount pow reinterpret round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
MATH_CALLS = frozenset(_MATH.split())
_HARMLESS_CALLS = MATH_CALLS | {"if_then_else", "likely"}


def _can_fail(part: Node) -> bool:
    if isinstance(part, _DIVISIONS):
        return not (part.dtype.is_float or (isinstance(part.b, prim.IntImm) and part.b.value))
    if isinstance(part, prim.PrimCall):
        return prim.intrinsic_name(part) not in _HARMLESS_CALLS
    return isinstance(part, BufferLoad)


def fallible_parts(*roots: Expr) -> Iterator[Node]:
    """The loads, the divisions whose divisor may be zero, and the calls of unknown code."""
    return filter(_can_fail, walk(roots, outside_variables))


def is_guard(expr: Node) -> bool:
    """Whether `expr` is a `T.Select` with a side that could fail where it is not chosen."""
    if not isinstance(expr, prim.Select):
        return False
    return next(fallible_parts(expr.true_value, expr.false_value), None) is not None
