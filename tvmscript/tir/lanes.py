"""One lane of a vector expression, as a scalar expression."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var, prim_type
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, fold
from tvmscript.tir.failures import MATH_CALLS


def _is_lanewise(part: Node) -> bool:
    """Whether each lane of `part` depends only on that lane of its operands."""
    if not isinstance(part, prim.PrimExpr) or isinstance(part, Var) or part.dtype.lanes == 1:
        return False
    if isinstance(part, BufferLoad):
        return part.buffer.dtype.lanes == 1
    if isinstance(part, prim.PrimCall):
        is_pure = prim.intrinsic_name(part) in (*MATH_CALLS, "if_then_else")
        return is_pure and part.args[-1].dtype.lanes == part.dtype.lanes
    return isinstance(part, prim.BinaryOp | prim.Not | prim.BitwiseNot | prim.Cast | prim.Select)


def lane_of(vector: Expr, lane: int) -> Expr:
    """Where it can, the result reads and divides nothing for the other lanes."""

    def combine(part: Node, of: Callable[[Node], Node]) -> Node:
        if not (isinstance(part, Expr) and prim.is_prim(part)) or part.dtype.lanes == 1:
            return part
        if isinstance(part, prim.Ramp):
            return part.base + part.stride * scalars.cast(lane, part.stride.dtype)
        if isinstance(part, prim.Broadcast):
            return part.value
        if not _is_lanewise(part):
            return prim.Shuffle((part,), (lane,))
        if isinstance(part, BufferLoad):
            return BufferLoad(part.buffer, tuple(map(of, part.indices)))
        if isinstance(part, prim.PrimCall):
            return part.replace(ty=prim_type(part.dtype.element), args=tuple(map(of, part.args)))
        if isinstance(part, prim.Cast):
            return scalars.cast(scalars.scalar(of(part.value)), part.dtype.element)
        return type(part)(*map(of, children(part)))

    return scalars.literal(fold(vector, combine, _is_lanewise))
