"""PrimFuncs that fill their last buffer from the others, and never fail, even at a size of zero."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import Any

from hypothesis import strategies as st

from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import INT32, INT64, DataType
from tvmscript.ir.tir import ForKind, IterVar, PrimFunc
from tvmscript.ir.types import TensorType, dim_expr
from tvmscript.tir.access import new_buffer, whole_range
from tvmscript.tir.builder import Builder
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.tir.unblock import strides_of

KERNEL_DTYPES = ("float32", "int32", "int64", "float64")
_NARROW_DTYPES = ("int8", "uint8", "int16", "uint32", "float16")
_HASH_DTYPES = ("int32", "int64", "int8", "int16", "uint8", "uint32")
_MULTIPLIER = 6364136223846793005  # Of Knuth's linear congruential generator.
_ARITHMETIC = (prim.Add, prim.Mul, prim.Sub, prim.Min, prim.Max)
_DIVISIONS = (prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod)
_ON_INTEGERS = (*_DIVISIONS, prim.BitwiseAnd, prim.RShift)
_COMPARISONS = (prim.LT, prim.LE, prim.GT, prim.GE, prim.EQ, prim.NE)
_BOUNDED = ("tanh", "sin", "cos", "sigmoid", "erf", "fabs", "floor")


class _Kernel:
    """Writes loop nests. `sources` are the buffers that are filled so far."""

    def __init__(self, random: Random, sources: list[Buffer], index_dtype: DataType) -> None:
        self.random, self.sources, self.dtype = random, sources, sources[0].dtype
        self.index_dtype, self.builder = index_dtype, Builder()
        self.axes: list[tuple[Var, Expr]] = []  # The variables in scope, with their extents.
        self.locals: list[Expr] = []

    def number(self, value: int) -> Expr:
        return scalars.cast(value, self.index_dtype)

    def hashed(self) -> Expr:
        """Arithmetic on the axes that overflows, and then perhaps shows that it did."""
        random = self.random
        dtype = DataType(random.choice([self.index_dtype, self.index_dtype, *_HASH_DTYPES]))
        value = scalars.cast(random.choice(self.axes)[0], dtype)
        for _ in range(random.randint(1, 2)):
            scale = _MULTIPLIER >> 64 - dtype.bits + random.randint(0, 2)
            scale = random.choice([scale | 1, scale & ~3, 1 << dtype.bits - 2])
            offset = random.choice([0, 101, dtype.limits[1]])
            value = value * scalars.cast(scale, dtype) + scalars.cast(offset, dtype)
            kind = random.choice([prim.Add, prim.Min, prim.Max, *_ON_INTEGERS])
            value = scalars.binary(kind, value, scalars.cast(random.randint(2, 7), dtype))
        return value

    def index(self, extent: Expr) -> Expr:
        """One that is in range, unless `extent` is zero."""
        if not self.axes:
            return self.number(0)
        var, own_extent = self.random.choice(self.axes)
        if self.random.randint(0, 4) == 4:
            return scalars.cast(self.hashed(), self.index_dtype) % extent
        if own_extent is extent:
            return self.random.choice([var, var, extent - 1 - var, var // 2, (var + 1) % extent])
        return self.random.choice([var % extent, scalars.minimum(var, extent - 1)])

    def choice(self, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return self.random.choice([scalars.select, scalars.if_then_else])(
            condition, then, otherwise
        )

    def literal(self) -> Expr:
        return scalars.cast(self.random.randint(-3, 3), self.dtype)

    def load(self, is_shifted: bool = False) -> Expr:
        """An element, under a guard if it `is_shifted` or the buffer may be empty."""
        source = self.random.choice(self.sources)
        indices = [self.index(extent) for extent in source.shape]
        running = [extent for _, extent in self.axes]
        tests = [n > 0 for n in source.shape if not any(n is extent for extent in running)]
        if is_shifted and indices:
            axis, shift = self.random.randint(0, len(indices) - 1), self.random.choice([-2, 1, 3])
            indices[axis] += shift
            tests.append(indices[axis] >= 0 if shift < 0 else indices[axis] < source.shape[axis])
        is_inside, element = scalars.all_of(*tests), source[tuple(indices)]
        if self.random.getrandbits(1):
            return self.choice(scalars.logical_not(is_inside), self.literal(), element)
        return self.choice(is_inside, element, self.literal())

    def quotient(self) -> Expr:
        """A division by what is zero only where it is not reached."""
        kind = self.random.choice(_DIVISIONS)
        (var, extent), (other, _) = self.random.choice(self.axes), self.random.choice(self.axes)
        if self.random.getrandbits(1):
            return scalars.binary(kind, other + 5, extent)
        return self.choice(
            scalars.literal(var != 1), scalars.binary(kind, other + 5, var - 1), self.number(0)
        )

    def condition(self) -> Expr:
        left = self.value(0)
        if self.axes:
            left = self.hashed() if self.random.getrandbits(1) else self.random.choice(self.axes)[0]
        right = scalars.cast(self.random.randint(0, 3), left.dtype)
        test = scalars.binary(self.random.choice(_COMPARISONS), left, right)
        joint = self.random.choice([None, None, prim.Not, prim.And, prim.Or])
        if joint in (prim.And, prim.Or):
            return scalars.binary(joint, test, self.value(0) < 1)
        return test if joint is None else scalars.logical_not(test)

    def value(self, depth: int = 2) -> Expr:
        random, way = self.random, self.random.randint(0, 10 if depth else 2)
        if way == 1:
            return self.literal()
        if way == 2 and (self.locals or self.axes):
            near = [*self.locals, *(var for var, _ in self.axes)]
            return scalars.cast(random.choice(near), self.dtype)
        if way == 9 and self.axes:
            return scalars.cast(self.quotient(), self.dtype)
        if way == 10 and self.axes:  # A large float would swallow what is added to it.
            hashed = self.hashed()
            small = hashed % scalars.cast(7, hashed.dtype)
            return scalars.cast(small if self.dtype.is_float else hashed, self.dtype)
        if way < 3 or way > 7:
            return self.load(is_shifted=way > 7)
        first = self.value(depth - 1)
        if way < 6:
            return scalars.binary(random.choice(_ARITHMETIC), first, self.value(depth - 1))
        if way == 6:
            return self.choice(self.condition(), first, self.value(depth - 1))
        if self.dtype.is_float:
            return INTRINSICS[random.choice(_BOUNDED)](first)
        divisor = scalars.cast(random.randint(1, 5), self.dtype)
        return scalars.binary(random.choice(_ON_INTEGERS), first, divisor)

    def open_loop(self, extent: Expr, kinds: Sequence[ForKind]) -> ForKind:
        var, kind = Var(f"i{len(self.axes)}", self.index_dtype), self.random.choice(kinds)
        self.axes.append((var, extent))
        self.builder.open_loop(var, whole_range(extent), kind)
        return kind

    def fill(self, target: Buffer, in_blocks: bool) -> None:
        """One nest, which gives every element of `target` a value."""
        builder, depth, rank = self.builder, self.builder.depth, len(target.shape)
        terms = self.random.choice([*map(self.number, (3, 1, 20)), *self.sources[0].shape])
        is_reduced, is_serial = self.random.getrandbits(1), self.random.randint(0, 2) < 2
        self.axes, self.locals, kind = [], [], ForKind.SERIAL
        for at, extent in enumerate(target.shape):
            kinds = [ForKind.SERIAL, *[ForKind.PARALLEL] * (at == 0)]
            if type(extent) is prim.IntImm:
                is_innermost = at + 1 == rank and not is_reduced
                kinds += [ForKind.UNROLLED, *[ForKind.VECTORIZED] * is_innermost]
            kind = self.open_loop(extent, kinds[:1] if is_serial else kinds)
        if in_blocks:
            if is_reduced:
                self.open_loop(terms, [ForKind.SERIAL])
            block = builder.open_block(target.name)
            for at, (var, extent) in enumerate(self.axes):
                role = IterVar.DataPar if at < rank else IterVar.CommReduce
                self.axes[at] = block.axis(f"v{at}", whole_range(extent), var, role), extent
        element = target[tuple(var for var, _ in self.axes[:rank])]
        if not is_reduced:
            self.assign(element, is_plain=kind is not ForKind.SERIAL)
        elif in_blocks:
            reduced = self.axes.pop()
            builder.begin()
            self.start(element)
            block.state("init", builder.end())
            self.axes.append(reduced)
            self.accumulate(element)
        else:
            self.start(element)
            self.open_loop(terms, [ForKind.SERIAL])
            self.accumulate(element)
        builder.close_to(depth)

    def start(self, element: Expr) -> None:
        self.builder.store(element, self.value(1) if self.random.getrandbits(1) else self.literal())

    def accumulate(self, element: Expr) -> None:
        kinds = [prim.Add, prim.Max, prim.Min]
        kinds += [] if self.dtype.is_float else [prim.Mul, prim.BitwiseOr, prim.BitwiseXor]
        operands = self.random.sample([element, self.value()], 2)
        self.builder.store(element, scalars.binary(self.random.choice(kinds), *operands))

    def assign(self, element: Expr, is_plain: bool) -> None:
        builder, way = self.builder, 0 if is_plain else self.random.randint(0, 3)
        if way == 1:
            self.locals.append(builder.bind("t", self.value()))
        elif way == 2:
            count = builder.variable("count", 0)
            with builder.repeat_while(count < self.random.randint(0, 3)):
                builder.store(count, count + 1)
            self.locals.append(count)
        elif way == 3:
            with builder.when(self.condition()):
                builder.store(element, self.value())
            with builder.otherwise():
                builder.store(element, self.value())
            return
        builder.store(element, self.value())

    def view_of(self, source: Buffer) -> Buffer:
        """`source` with its axes reversed, and perhaps only every second element of one."""
        shape, strides = list(source.shape), strides_of(source)
        if type(shape[-1]) is prim.IntImm and self.random.getrandbits(1):
            shape[-1], strides[-1] = (shape[-1] + 1) // 2, strides[-1] * 2
        steps = [scalars.cast(stride, self.index_dtype) for stride in reversed(strides)]
        view = Buffer("View", BufferType(tuple(shape[::-1]), self.dtype, strides=tuple(steps)))
        self.builder.emit(tir.DeclBuffer(view, source.data))
        return view


def prim_funcs(
    first: TensorType | None = None, private: bool = False, copier: str | None = None
) -> st.SearchStrategy[PrimFunc]:
    """A PrimFunc of buffers that writes all of the last one, in loops with or without blocks.

    `first` is the type of its first parameter: of a dtype in `KERNEL_DTYPES`, with constants and
    variables for dimensions. `copier` names a packed function that copies its first tensor into
    its second, which the PrimFunc may then call.
    """
    return st.randoms(use_true_random=False).map(lambda r: prim_func(r, first, private, copier))


def prim_func(
    random: Random, first: TensorType | None, private: bool, copier: str | None = None
) -> PrimFunc:
    index_dtype = INT64 if first else random.choice([INT32, INT64])
    if first is None:
        sizes = [Var("n", index_dtype)] * random.getrandbits(1)
        fixed = [random.randint(1, 6) for _ in range(random.randint(0, 2))]
        known = (*sizes, *(scalars.cast(dim, index_dtype) for dim in fixed))
        dtype = DataType(random.choice([*KERNEL_DTYPES, *_NARROW_DTYPES]))
    else:
        known, dtype = tuple(map(dim_expr, first.dims or ())), DataType(first.dtype or "float32")

    def shape() -> Sequence[Expr]:
        choices = [*known, *(scalars.cast(dim, index_dtype) for dim in (2, 5))]
        if random.getrandbits(1):
            return [random.choice(choices) for _ in range(random.randint(0, 3))]
        return known

    sources = [new_buffer("A", known, dtype)]
    if random.getrandbits(1):
        dims, is_strided = tuple(shape()), random.randint(0, 3) == 3
        strides = [Var(f"stride{axis}", index_dtype) for axis in range(len(dims) * is_strided)]
        sources.append(Buffer("B", BufferType(dims, dtype, strides=tuple(strides))))
    params = (*sources, new_buffer("Out", shape(), dtype))
    kernel, in_blocks = _Kernel(random, sources, index_dtype), random.getrandbits(1) == 1
    if known and type(known[0]) is Var and not in_blocks and random.getrandbits(1):
        message = StringImm("ValueError"), (StringImm("a size is negative"),)
        kernel.builder.emit(tir.AssertStmt(known[0] >= 0, *message))
    if known and not in_blocks and random.randint(0, 2) == 2:
        sources[0] = view = kernel.view_of(sources[0])
        if copier and random.getrandbits(1):
            sources[0] = kernel.builder.allocate("Copy", view.shape, dtype, "global")
            kernel.builder.emit(tir.Evaluate(INTRINSICS["call_packed"](copier, view, sources[0])))
    if random.getrandbits(1):
        if in_blocks:
            stage = kernel.builder.own(new_buffer("Stage", shape(), dtype))
        else:
            stage = kernel.builder.allocate("Stage", shape(), dtype, "global")
        kernel.fill(stage, in_blocks)
        sources.insert(0, stage)
    kernel.fill(params[-1], in_blocks)
    attrs: dict[str, Any] = {} if private else {"global_symbol": "main"}
    return PrimFunc(params, kernel.builder.finish_with_root(), attrs=attrs | {"s_tir": True})
