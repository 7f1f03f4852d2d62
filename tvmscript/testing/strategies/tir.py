"""PrimFuncs that fill their last buffer from the others, and never leave their bounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.tir import ForKind, IterVar, PrimFunc
from tvmscript.ir.types import TensorType, dim_expr
from tvmscript.testing.strategies.types import pick, shapes
from tvmscript.tir.access import new_buffer, whole_range
from tvmscript.tir.builder import Builder
from tvmscript.tir.intrinsics import INTRINSICS

KERNEL_DTYPES = ("float32", "int32", "int64", "float64")
_ARITHMETIC = (prim.Add, prim.Mul, prim.Sub, prim.Min, prim.Max)
_ON_INTEGERS = (prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod, prim.BitwiseAnd, prim.RShift)
_COMPARISONS = (prim.LT, prim.LE, prim.GT, prim.GE, prim.EQ, prim.NE)
_BOUNDED = ("tanh", "sin", "cos", "sigmoid", "erf", "fabs", "floor")


class _Kernel:
    """Writes loop nests. `sources` are the buffers that are filled so far."""

    def __init__(self, draw: st.DrawFn, sources: list[Buffer]) -> None:
        self.draw, self.sources, self.dtype = draw, sources, sources[0].dtype
        self.builder = Builder()
        self.axes: list[tuple[Var, Expr]] = []  # The variables in scope, with their extents.
        self.locals: list[Expr] = []

    def index(self, extent: Expr) -> Expr:
        if not self.axes:
            return scalars.cast(0, INT64)
        var, own_extent = pick(self.draw, self.axes)
        if own_extent is extent:
            return pick(self.draw, [var, extent - 1 - var, var // 2, (var + 1) % extent])
        return pick(self.draw, [var % extent, scalars.minimum(var, extent - 1)])

    def condition(self) -> Expr:
        left = pick(self.draw, self.axes)[0] if self.axes else self.value(0)
        test = scalars.binary(pick(self.draw, _COMPARISONS), left, self.draw(st.integers(0, 3)))
        joint = pick(self.draw, [None, None, prim.Not, prim.And, prim.Or])
        if joint in (prim.And, prim.Or):
            return scalars.binary(joint, test, self.value(0) < 1)
        return test if joint is None else scalars.logical_not(test)

    def value(self, depth: int = 2) -> Expr:
        draw, way = self.draw, self.draw(st.integers(0, 7 if depth else 2))
        if way == 1:
            return scalars.constant(draw(st.integers(-3, 3)), self.dtype)
        if way == 2 and (self.locals or self.axes):
            near = [*self.locals, *(var for var, _ in self.axes)]
            return scalars.cast(pick(draw, near), self.dtype)
        if way < 3:
            source = pick(draw, self.sources)
            return source[tuple(self.index(extent) for extent in source.shape)]
        first = self.value(depth - 1)
        if way < 6:
            return scalars.binary(pick(draw, _ARITHMETIC), first, self.value(depth - 1))
        if way == 6:
            choose = pick(draw, [scalars.select, scalars.if_then_else])
            return choose(self.condition(), first, self.value(depth - 1))
        if self.dtype.is_float:
            return INTRINSICS[pick(draw, _BOUNDED)](first)
        return scalars.binary(pick(draw, _ON_INTEGERS), first, draw(st.integers(1, 5)))

    def fill(self, target: Buffer, in_blocks: bool) -> None:
        """One nest, which gives every element of `target` a value."""
        builder, depth, rank = self.builder, self.builder.depth, len(target.shape)
        extents = list(target.shape)
        if in_blocks and self.draw(st.booleans()):
            extents.append(pick(self.draw, [dim_expr(3), *self.sources[0].shape]))
        self.axes, self.locals = [], []
        for at, extent in enumerate(extents):
            kinds = [ForKind.SERIAL, *[ForKind.PARALLEL] * (at == 0 < rank)]
            if type(extent) is prim.IntImm:
                kinds += [
                    ForKind.UNROLLED,
                    *[ForKind.VECTORIZED] * (at + 1 == rank == len(extents)),
                ]
            self.axes.append((Var(f"i{at}", INT64), extent))
            kind = pick(self.draw, kinds)
            builder.open_loop(self.axes[-1][0], whole_range(extent), kind)
        if in_blocks:
            block = builder.open_block(target.name)
            for at, (var, extent) in enumerate(self.axes):
                role = IterVar.DataPar if at < rank else IterVar.CommReduce
                self.axes[at] = block.axis(f"v{at}", whole_range(extent), var, role), extent
        element = target[tuple(var for var, _ in self.axes[:rank])]
        if len(extents) > rank:
            builder.begin()
            builder.store(element, 0)
            block.state("init", builder.end())
            combine = pick(self.draw, [prim.Add, prim.Max])
            builder.store(element, scalars.binary(combine, element, self.value()))
        else:
            self.assign(element, is_plain=bool(extents) and kind is not ForKind.SERIAL)
        builder.close_to(depth)

    def assign(self, element: Expr, is_plain: bool) -> None:
        builder, way = self.builder, 0 if is_plain else self.draw(st.integers(0, 3))
        if way == 1:
            self.locals.append(builder.bind("t", self.value()))
        elif way == 2:
            count = builder.variable("count", 0)
            with builder.repeat_while(count < self.draw(st.integers(0, 3))):
                builder.store(count, count + 1)
            self.locals.append(count)
        elif way == 3:
            with builder.when(self.condition()):
                builder.store(element, self.value())
            with builder.otherwise():
                builder.store(element, self.value())
            return
        builder.store(element, self.value())


@st.composite
def prim_funcs(draw: st.DrawFn, first: TensorType | None = None, private: bool = False) -> PrimFunc:
    """A PrimFunc of buffers that writes all of the last one, in loops with or without blocks.

    `first` is the type of its first parameter: of a dtype in `KERNEL_DTYPES`, with constants and
    variables for dimensions.
    """
    if first is None:
        sizes = [Var("n", INT64)] * draw(st.booleans())
        first = TensorType((*sizes, *draw(shapes(max_rank=2))), pick(draw, KERNEL_DTYPES))
    known = first.shape.values

    def shape() -> Sequence[Any]:
        extents = st.integers(0, len(known)).map([*known, dim_expr(2)].__getitem__)
        return draw(st.lists(extents, max_size=3)) if draw(st.booleans()) else known

    sources = [new_buffer("A", known, first.dtype)]
    sources += [new_buffer("B", shape(), first.dtype)] if draw(st.booleans()) else []
    params = (*sources, new_buffer("Out", shape(), first.dtype))
    kernel, in_blocks = _Kernel(draw, sources), draw(st.booleans())
    if known and type(known[0]) is Var and not in_blocks and draw(st.booleans()):
        message = StringImm("ValueError"), (StringImm("a size is negative"),)
        kernel.builder.emit(tir.AssertStmt(known[0] >= 0, *message))
    if draw(st.booleans()):
        if in_blocks:
            stage = kernel.builder.own(new_buffer("Stage", shape(), first.dtype))
        else:
            stage = kernel.builder.allocate("Stage", shape(), first.dtype, "global")
        kernel.fill(stage, in_blocks)
        sources.insert(0, stage)
    kernel.fill(params[-1], in_blocks)
    attrs: dict[str, Any] = {} if private else {"global_symbol": "main"}
    return PrimFunc(params, kernel.builder.finish_with_root(), attrs=attrs | {"s_tir": True})
