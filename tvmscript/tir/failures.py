"""Which expressions can end in an error, and so must be evaluated only where they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, walk

# The operations that need some of their operands only if their first has a certain value.
Choice: TypeAlias = prim.Select | prim.Logical
DIVISIONS = (prim.Div, prim.Mod, prim.FloorDiv, prim.FloorMod)
_MATH = (
    "acos acosh asin asinh atan atan2 atanh ceil clz copysign cos cosh erf exp exp10 exp2 fabs "
    "floor fma fmod hypot isfinite isinf isnan ldexp log log10 log1p log2 nearbyint nextafter "
    "popcount pow reinterpret round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
MATH_CALLS = frozenset(_MATH.split())
HARMLESS_CALLS = MATH_CALLS | {"if_then_else", "likely"}
# Calls that every backend provides. They are spelled as external ones so that TVM can read them.
IN_RANGE = "tvmscript_in_range"  # (index, extent): the index, or an IndexError
CHECKED = "tvmscript_checked"  # (condition, value, message): the value, or a ValueError


def can_fail(part: Node) -> bool:
    """Whether `part` itself may fail once its operands have been evaluated."""
    if isinstance(part, DIVISIONS):
        return not (part.dtype.is_float or (isinstance(part.b, prim.IntImm) and part.b.value))
    if isinstance(part, prim.PrimCall):
        return prim.intrinsic_name(part) not in HARMLESS_CALLS
    return isinstance(part, BufferLoad)


def fallible_parts(*roots: Expr) -> Iterator[Node]:
    """The loads, the divisions whose divisor may be zero, and the calls of unknown code."""
    return filter(can_fail, walk(roots, outside_variables))


def guarded_parts(choice: Choice) -> Iterator[Node]:
    """The fallible parts of the operands that `choice` does not always need."""
    if isinstance(choice, prim.Select):
        return fallible_parts(choice.true_value, choice.false_value)
    return fallible_parts(choice.b)


def chained_operands(expr: prim.Logical) -> list[Expr]:
    """The operands of `a and b and c`, or of such a chain of `or`, in the order of evaluation."""
    operands, first = [expr.b], expr.a
    while type(first) is type(expr) and isinstance(first, prim.Logical):
        operands.append(first.b)
        first = first.a
    return [first, *reversed(operands)]


def is_safe_select(choice: Choice) -> bool:
    """Whether `choice` is a `T.Select` of which neither side can fail."""
    return isinstance(choice, prim.Select) and next(guarded_parts(choice), None) is None


def is_eager(expr: Node, speculates: Callable[[Choice], bool] = is_safe_select) -> bool:
    """Whether all operands of `expr` are evaluated before it, whatever their values.

    `T.if_then_else` evaluates only one branch, the body of a `T.Let` needs its variable first, and
    a variable has no operands. For `T.Select`, `and` and `or`, `speculates` says whether the caller
    also evaluates the operands that turn out not to be needed.
    """
    if isinstance(expr, (prim.Select, prim.Logical)):
        return speculates(expr)
    return not isinstance(expr, (Var, prim.Let)) and prim.intrinsic_name(expr) != "if_then_else"
