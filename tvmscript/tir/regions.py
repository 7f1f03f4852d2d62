"""Which elements of which buffers a block reads and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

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
Interval: TypeAlias = tuple[Expr, Expr] | None
Regions: TypeAlias = tuple[BufferRegion, ...]

_Kind: TypeAlias = type[prim.BinaryOp]
N = TypeVar("N", bound=Node)

_MIRRORED: dict[_Kind, _Kind] = {
    prim.LT: prim.GT, prim.LE: prim.GE, prim.GT: prim.LT, prim.GE: prim.LE, prim.EQ: prim.EQ,
}  # fmt: skip
_NEGATED: dict[_Kind, _Kind] = {
    prim.LT: prim.GE, prim.LE: prim.GT, prim.GT: prim.LE, prim.GE: prim.LT, prim.NE: prim.EQ,
}  # fmt: skip


def accessed_regions(block: tir.SBlock) -> tuple[Regions, Regions]:
    """The reads and the writes of `block`: for each buffer from outside, in order of first use,
    the smallest box over all accesses. With an `init`, what is written is not counted as read."""
    return _Accesses(block, opaque_apart=False).find()[:2]


def access_kinds(block: tir.SBlock) -> tuple[Regions, Regions, Regions]:
    """As `accessed_regions`, but the uses of a buffer's address come third, by themselves."""
    return _Accesses(block, opaque_apart=True).find()


class _Accesses:
    def __init__(self, block: tir.SBlock, opaque_apart: bool) -> None:
        self.block = block
        self.reads: dict[Buffer, list[Interval]] = {}
        self.writes: dict[Buffer, list[Interval]] = {}
        self.opaque: dict[Buffer, list[Interval]] = {}
        self._escapes = (self.opaque,) if opaque_apart else (self.reads, self.writes)
        self._analyzer = Analyzer()
        # The block's own variables and buffers: no region may mention them.
        self._inner: dict[Var, Interval] = dict.fromkeys(block.alloc_buffers)
        self._values: dict[Var, Expr] = {}
        self._matches = {match.buffer: match.source for match in block.match_buffers}
        self._inner.update(dict.fromkeys(self._matches))

    def find(self) -> tuple[Regions, Regions, Regions]:
        block, reads = self.block, self.reads
        self.expressions([axis.dom for axis in block.iter_vars if axis.dom is not None])
        for part in (block.init, block.body):
            if part is not None:
                self.statement(part)
        if block.init is not None:
            reads = {buffer: box for buffer, box in reads.items() if buffer not in self.writes}
        return self.regions(reads), self.regions(self.writes), self.regions(self.opaque)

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
        simplify = Analyzer().simplify  # A fresh one, so that min(a, b) keeps its operands' order.
        return Range(simplify(low), simplify(high + 1 - low))

    # Finding the accesses

    def statement(self, stmt: tir.Stmt) -> None:
        if type(stmt) is tir.BufferStore:
            self._record(self.writes, stmt.buffer, map(self._interval, stmt.indices))
            self.expressions([stmt.value, *stmt.indices])
        elif type(stmt) is tir.For:
            self.expressions([stmt.min, stmt.extent])
            self._inner[stmt.loop_var] = self._span(Range(stmt.min, stmt.extent))
            self.statement(stmt.body)
        elif type(stmt) is tir.IfThenElse:
            self._branches(stmt.condition, self.statement, stmt.then_case, stmt.else_case)
        elif type(stmt) is tir.SBlockRealize:
            self._block(stmt)
        elif type(stmt) is tir.Bind:
            self.expressions([stmt.value])
            self._values[stmt.var] = substitute(stmt.value, self._values)
        elif type(stmt) is tir.AllocBuffer or type(stmt) is tir.DeclBuffer:
            self.expressions([stmt.data] if type(stmt) is tir.DeclBuffer else [])
            self._inner[stmt.buffer] = None
        elif type(stmt) is tir.AttrStmt:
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

    def expressions(self, roots: list[Node]) -> None:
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
                for boxes in self._escapes:
                    self._record(boxes, expr, [None] * len(expr.shape))
            elif type(expr) is prim.PrimCall and prim.intrinsic_name(expr) == "if_then_else":
                self._branches(expr.args[0], lambda e: self.expressions([e]), *expr.args[1:])
            elif not isinstance(expr, Var):
                if type(expr) is prim.Let:
                    self._inner[expr.var] = None
                pending += reversed(children(expr))

    def _branches(self, condition: Expr, visit: Callable[[N], None], *branches: N | None) -> None:
        self.expressions([condition])
        for holds, branch in zip((True, False), branches):
            if branch is not None:
                outer, self._inner = self._inner, dict(self._inner)
                self._assume(substitute(condition, self._values), holds)
                visit(branch)
                self._inner = outer

    def _assume(self, condition: Expr, holds: bool) -> None:
        """Narrow the loop variables that a condition compares with something from outside."""
        if isinstance(condition, prim.Logical) and isinstance(condition, prim.And) == holds:
            for part in (condition.a, condition.b):
                self._assume(part, holds)
        elif isinstance(condition, prim.PrimCall) and prim.intrinsic_name(condition) == "likely":
            self._assume(condition.args[0], holds)
        elif isinstance(condition, prim.Comparison) and condition.a.dtype.kind == "int":
            kind = type(condition) if holds else _NEGATED.get(type(condition))
            inner = [var for var in variables(condition) if var in self._inner]
            if kind in _MIRRORED and len(inner) == 1 and (ends := self._inner[inner[0]]):
                self._narrow(inner[0], ends, kind, condition.a - condition.b)

    def _narrow(self, var: Var, ends: tuple[Expr, Expr], kind: _Kind, gap: Expr) -> None:
        """Tighten the `ends` of `var`, given that the comparison `kind(gap, 0)` holds."""
        base, stride = self._analyzer.linear(gap, var) or (None, None)
        if base is None or not isinstance(stride, prim.IntImm) or abs(stride.value) != 1:
            return
        kind = kind if stride.value == 1 else _MIRRORED[kind]
        bound = self._analyzer.simplify(base * -stride.value)
        if not isinstance(bound, prim.IntImm):
            return
        low, high = ends
        if kind not in (prim.LT, prim.LE):
            low = scalars.maximum(low, bound.value + (kind is prim.GT))
        if kind not in (prim.GT, prim.GE):
            high = scalars.minimum(high, bound.value - (kind is prim.LT))
        self._inner[var] = self._between(low, high)

    def _record(
        self, boxes: dict[Buffer, list[Interval]], buffer: Buffer, box: Iterable[Interval]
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
        if a[0] is b[0] and a[1] is b[1]:
            return self._between(*a)
        return self._between(
            self._extreme(prim.Min, a[0], b[0]), self._extreme(prim.Max, a[1], b[1])
        )

    def _extreme(self, kind: _Kind, a: Expr, b: Expr) -> Expr:
        if type(a) is type(b) is Var and a is not b:  # Nothing is known of their order.
            return scalars.binary(kind, a, b)
        for kept, other in ((a, b), (b, a)):
            low, high = (kept, other) if kind is prim.Min else (other, kept)
            if low is high or self._analyzer.can_prove(low <= high):
                return kept
        return scalars.binary(kind, a, b)

    def _interval(self, index: Expr) -> Interval:
        index = index.astype("int32") if index.ty == "bool" else index
        if type(index) is Var and index not in self._values:  # As most indices are.
            return self._inner.get(index, (index, index))
        return fold(substitute(index, self._values), self._bounds)

    def _bounds(self, expr: Node, of: Callable[[Node], Interval]) -> Interval:
        if not isinstance(expr, Expr):  # A type, such as that of a literal.
            return None
        if isinstance(expr, Var):
            return self._inner.get(expr, (expr, expr))
        if type(expr) is prim.PrimCall:  # As in TVM, though some calls have only one value.
            return None
        operands = [part for part in children(expr) if isinstance(part, Expr)]
        parts = [of(part) for part in operands]
        if type(expr) is prim.Broadcast:
            return parts[0]
        if type(expr) is prim.Ramp:
            last = self._interval(expr.base + expr.stride * (expr.lanes - 1))
            return self._hull(parts[0], last)
        if all(ends and ends[0] is ends[1] is part for ends, part in zip(parts, operands)):
            return expr, expr
        if type(expr) is prim.FloorMod and isinstance(expr.b, prim.IntImm) and expr.b.value > 0:
            return self._remainder(parts[0], expr.b)
        if type(expr) is prim.Select:
            return self._hull(of(expr.true_value), of(expr.false_value))
        known = [ends for ends in parts if ends is not None]
        if len(known) < len(parts):
            return None
        if type(expr) is prim.Cast and expr.dtype.kind == expr.value.dtype.kind == "int":
            return self._between(*(scalars.cast(end, expr.dtype) for end in known[0]))
        return self._arithmetic(type(expr), *known) if isinstance(expr, prim.BinaryOp) else None

    def _remainder(self, ends: Interval, divisor: Expr) -> Interval:
        if ends and self._analyzer.can_prove_equal(ends[0] // divisor, ends[1] // divisor):
            return self._between(ends[0] % divisor, ends[1] % divisor)
        return self._between(scalars.constant(0, divisor.dtype), divisor - 1)

    def _arithmetic(self, kind: _Kind, a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Interval:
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
