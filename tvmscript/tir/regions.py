"""Which elements of which buffers a block reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from tvmscript.arith import Analyzer
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import children, fold, substitute, variables
from tvmscript.tir.access import point, whole_range

# The least and the greatest value of an index, which are one object if it has only one value.
# None stands for any value.
Interval: TypeAlias = tuple[Any, Any] | None
Regions: TypeAlias = tuple[BufferRegion, ...]

_MIRRORED = {prim.LT: prim.GT, prim.LE: prim.GE, prim.GT: prim.LT, prim.GE: prim.LE}
_MIRRORED[prim.EQ] = prim.EQ
_NEGATED = {prim.LT: prim.GE, prim.LE: prim.GT, prim.GT: prim.LE, prim.GE: prim.LT}
_NEGATED[prim.NE] = prim.EQ


def accessed_regions(block: tir.SBlock) -> tuple[Regions, Regions]:
    """The reads and the writes of `block`: for each buffer from outside, in order of first use,
    the smallest box over all accesses. With an `init`, what is written is not counted as read."""
    finder = _Accesses(block)
    finder.expressions([axis.dom for axis in block.iter_vars])
    for part in (block.init, block.body):
        if part is not None:
            finder.statement(part)
    reads = finder.reads
    if block.init is not None:
        reads = {buffer: box for buffer, box in reads.items() if buffer not in finder.writes}
    return finder.regions(reads), finder.regions(finder.writes)


class _Accesses:
    def __init__(self, block: tir.SBlock) -> None:
        self.reads: dict[Buffer, list[Interval]] = {}
        self.writes: dict[Buffer, list[Interval]] = {}
        self._analyzer = Analyzer()
        # The block's own variables and buffers: no region may mention them.
        self._inner: dict[Var, Interval] = dict.fromkeys(block.alloc_buffers)
        self._values: dict[Var, Expr] = {}
        self._matches = {match.buffer: match.source for match in block.match_buffers}
        self._inner.update(dict.fromkeys(self._matches))

    def regions(self, boxes: dict[Buffer, list[Interval]]) -> Regions:
        return tuple(
            BufferRegion(buffer, tuple(map(self._range, box, buffer.shape)))
            for buffer, box in boxes.items()
        )

    def _range(self, interval: Interval, size: Expr) -> Range:
        if interval is None:
            return whole_range(size)
        low, high = interval
        if low is high:
            return point(low)
        simplify = Analyzer().simplify  # A used one would write min(a, b) as it first saw it.
        return Range(simplify(low), simplify(high + 1 - low))

    # Finding the accesses

    def statement(self, stmt: Any) -> None:
        kind = type(stmt)
        if kind is tir.BufferStore:
            self._record(self.writes, stmt.buffer, map(self._interval, stmt.indices))
            self.expressions([stmt.value, *stmt.indices])
        elif kind is tir.For:
            self.expressions([stmt.min, stmt.extent])
            self._inner[stmt.loop_var] = self._span(Range(stmt.min, stmt.extent))
            self.statement(stmt.body)
        elif kind is tir.IfThenElse:
            self._branches(stmt.condition, self.statement, stmt.then_case, stmt.else_case)
        elif kind is tir.SBlockRealize:
            self._block(stmt)
        elif kind is tir.Bind:
            self.expressions([stmt.value])
            self._values[stmt.var] = substitute(stmt.value, self._values)
        elif kind is tir.AllocBuffer or kind is tir.DeclBuffer:
            self.expressions([stmt.data] if kind is tir.DeclBuffer else [])
            self._inner[stmt.buffer] = None
        elif kind is tir.AttrStmt:
            if isinstance(stmt.node, tir.IterVar) and stmt.node.dom is not None:
                self._inner[stmt.node.var] = self._span(stmt.node.dom)
            self.statement(stmt.body)
        else:
            for part in children(stmt):
                if isinstance(part, tir.Stmt):
                    self.statement(part)
                else:
                    self.expressions([part])

    def _block(self, realize: tir.SBlockRealize) -> None:
        block = realize.block
        self.expressions([*realize.iter_values, realize.predicate])
        for axis, value in zip(block.iter_vars, realize.iter_values):
            self._values[axis.var] = substitute(scalars.cast(value, axis.var.dtype), self._values)
        for boxes, stated in ((self.reads, block.reads), (self.writes, block.writes)):
            for region in stated:
                self._record(boxes, region.buffer, map(self._span, region.region))

    def expressions(self, roots: list[Any]) -> None:
        pending, seen = roots[::-1], set()
        while pending:
            expr = pending.pop()
            if id(expr) in seen:
                continue
            seen.add(id(expr))
            if type(expr) is BufferLoad:
                self._record(self.reads, expr.buffer, map(self._interval, expr.indices))
                pending += reversed(expr.indices)
            elif type(expr) is Buffer:  # Its address escapes, so anything may happen to it.
                for boxes in (self.reads, self.writes):
                    self._record(boxes, expr, [None] * len(expr.shape))
            elif prim.intrinsic_name(expr) == "if_then_else":
                self._branches(expr.args[0], lambda e: self.expressions([e]), *expr.args[1:])
            elif not isinstance(expr, Var):
                if type(expr) is prim.Let:
                    self._inner[expr.var] = None
                pending += reversed(children(expr))

    def _branches(self, condition: Expr, visit: Callable[[Any], None], *branches: Any) -> None:
        self.expressions([condition])
        for holds, branch in zip((True, False), branches):
            if branch is not None:
                outer, self._inner = self._inner, dict(self._inner)
                self._assume(substitute(condition, self._values), holds)
                visit(branch)
                self._inner = outer

    def _assume(self, condition: Any, holds: bool) -> None:
        """Narrow the loop variables that a condition compares with something from outside."""
        kind = type(condition)
        if kind is (prim.And if holds else prim.Or):
            for part in (condition.a, condition.b):
                self._assume(part, holds)
        elif prim.intrinsic_name(condition) == "likely":
            self._assume(condition.args[0], holds)
        elif (kind := kind if holds else _NEGATED.get(kind)) in _MIRRORED:  # type: ignore[assignment]
            inner = [var for var in variables(condition) if var in self._inner]
            if len(inner) == 1 and self._inner[inner[0]] and condition.a.dtype.kind == "int":
                self._narrow(inner[0], kind, condition.a - condition.b)

    def _narrow(self, var: Var, kind: type, gap: Expr) -> None:
        """Given that `gap` compares with zero as `kind` says."""
        base, stride = self._analyzer.linear(gap, var) or (None, None)
        if base is None or not isinstance(stride, prim.IntImm) or abs(stride.value) != 1:
            return
        kind = kind if stride.value == 1 else _MIRRORED[kind]
        bound = self._analyzer.simplify(base * -stride.value)
        if not isinstance(bound, prim.IntImm):
            return
        low, high = self._inner[var]  # type: ignore[misc]
        if kind not in (prim.LT, prim.LE):
            low = scalars.maximum(low, bound.value + (kind is prim.GT))
        if kind not in (prim.GT, prim.GE):
            high = scalars.minimum(high, bound.value - (kind is prim.LT))
        self._inner[var] = self._between(low, high)

    def _record(
        self, boxes: dict[Buffer, list[Interval]], buffer: Buffer, box: Iterable[Any]
    ) -> None:
        box = list(box)
        while buffer in self._matches:
            source = self._matches[buffer]
            skipped = len(source.region) - len(box)
            parts = zip(source.region[skipped:], box)
            box = [*map(self._span, source.region[:skipped]), *(self._inside(*p) for p in parts)]
            buffer = source.buffer
        if buffer not in self._inner:
            boxes[buffer] = list(map(self._hull, boxes[buffer], box)) if buffer in boxes else box

    # Intervals

    def _between(self, low: Expr, high: Expr) -> Interval:
        return (low, low) if structural_equal(low, high) else (low, high)

    def _inside(self, outer: Range, part: Interval) -> Interval:
        if part is None:
            return self._span(outer)
        return self._between(outer.min + part[0], outer.min + part[1])

    def _span(self, span: Range) -> Interval:
        first = self._interval(span.min)
        if isinstance(span.extent, prim.IntImm) and span.extent.value == 1:
            return first
        last = self._interval(span.min + span.extent - 1)
        return first and last and (first[0], last[1])

    def _hull(self, a: Interval, b: Interval) -> Interval:
        if a is None or b is None:
            return None
        return self._between(
            self._extreme(prim.Min, a[0], b[0]), self._extreme(prim.Max, a[1], b[1])
        )

    def _extreme(self, kind: Any, a: Expr, b: Expr) -> Expr:
        for kept, other in ((a, b), (b, a)):
            low, high = (kept, other) if kind is prim.Min else (other, kept)
            if low is high or self._analyzer.can_prove(low <= high):
                return kept
        return scalars.binary(kind, a, b)

    def _interval(self, index: Expr) -> Interval:
        index = index.astype("int32") if index.ty == "bool" else index
        return fold(substitute(index, self._values), self._bounds)

    def _bounds(self, expr: Any, of: Callable[[Node], Interval]) -> Interval:
        kind = type(expr)
        if isinstance(expr, Var):
            return self._inner.get(expr, (expr, expr))
        if kind is prim.PrimCall:  # As in TVM, though some calls have only one value.
            return None
        parts: list[Any] = [of(part) for part in children(expr)]
        if kind is prim.Broadcast:
            return parts[0]
        if kind is prim.Ramp:
            last = self._interval(expr.base + expr.stride * (expr.lanes - 1))
            return self._hull(parts[0], last)
        if all(ends and ends[0] is ends[1] is part for ends, part in zip(parts, children(expr))):
            return expr, expr
        if kind is prim.FloorMod and isinstance(expr.b, prim.IntImm) and expr.b.value > 0:
            return self._remainder(parts[0], expr.b)
        if kind is prim.Select:
            return self._hull(of(expr.true_value), of(expr.false_value))
        if None in parts:
            return None
        if kind is prim.Cast and expr.dtype.kind == expr.value.dtype.kind == "int":
            return self._between(*(scalars.cast(end, expr.dtype) for end in parts[-1]))
        return self._arithmetic(kind, *parts) if isinstance(expr, prim.BinaryOp) else None

    def _remainder(self, ends: Interval, divisor: Any) -> Interval:
        if ends and self._analyzer.can_prove_equal(ends[0] // divisor, ends[1] // divisor):
            return self._between(ends[0] % divisor, ends[1] % divisor)
        return self._between(scalars.constant(0, divisor.dtype), divisor - 1)

    def _arithmetic(self, kind: Any, a: Any, b: Any) -> Interval:
        if kind is prim.Mul and a[0] is a[1]:
            a, b = b, a
        if kind is prim.Sub:
            b = b[::-1]
        elif kind in (prim.Mul, prim.FloorDiv, prim.Div) and b[0] is b[1]:
            sign = Analyzer(sizes=True).decide(b[0] >= 0)
            if sign is None:
                return None
            a = a if sign else a[::-1]
        elif kind not in (prim.Add, prim.Min, prim.Max):
            return None
        low, high = (scalars.binary(kind, x, y) for x, y in zip(a, b))
        if kind is prim.FloorDiv and self._analyzer.can_prove_equal(low, high):
            return low, low
        return self._between(low, high)
