"""Declaring buffers and indexing them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType, Range
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import BOOL, INT32, DataType, DTypeLike
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import IntImm, int_imm


def new_buffer(
    name: str, shape: Iterable[Scalar], dtype: DTypeLike, scope: str = "global"
) -> Buffer:
    """A packed, row-major buffer."""
    return Buffer(name, BufferType(tuple(shape), dtype, storage_scope=scope))


def reshaped(buffer: Buffer, shape: Iterable[Scalar]) -> BufferType:
    """The type of a view of `buffer` with another shape, in which one size may be -1."""
    sizes = [integer(size) for size in shape]
    if buffer.strides and len(buffer.strides) != len(sizes):
        message = f"{buffer.name} has strides, so a view of it has the same rank"
        raise IRError("bad-shape", message, "use T.decl_buffer, and state the strides")
    for at, size in enumerate(sizes):
        if type(size) is IntImm and size.value == -1:
            sizes[at] = integer(math.prod(buffer.shape) // math.prod(sizes[:at] + sizes[at + 1 :]))
    return buffer.ty.replace(shape=sizes).at_offset(buffer.elem_offset)


def load(
    buffer: Buffer, key: Scalar | slice | Sequence[Scalar | slice]
) -> BufferLoad | BufferRegion:
    """`buffer[key]`: an element, a region if there are slices, a vector if one has a step."""
    indices = tuple(key) if isinstance(key, tuple | list) else (key,)
    if slice not in map(type, indices):
        return BufferLoad(buffer, indices)
    region = BufferRegion(buffer, tuple(map(_range_of, indices, _sizes(buffer, len(indices)))))
    steps = [index.step for index in indices if type(index) is slice and index.step is not None]
    if not steps:
        return region
    if len(steps) > 1 or getattr(indices[-1], "step", None) is None:
        raise IRError("bad-index", "only the last index may have a step")
    return region.as_expr(steps[0])


def _sizes(buffer: Buffer, count: int) -> tuple[Expr, ...]:
    if count != len(buffer.shape):
        message = f"{buffer.name} has {len(buffer.shape)} dimensions, but {count} are indexed"
        raise IRError("index-count", message)
    return buffer.shape


def _range_of(index: Scalar | slice, size: Expr) -> Range:
    if not isinstance(index, slice):
        return point(integer(index))
    stop = size if index.stop is None else index.stop
    return whole_range(integer(stop)) if index.start is None else between(index.start, stop)


def integer(value: object) -> Expr:
    """`value` as one integer, such as a bound of a loop or of a region."""
    expr = scalars.scalar(value)
    if not (dtype := expr.dtype).is_integer or dtype.lanes != 1:
        raise IRError("bad-index", f"expected an integer, not {scalars.describe(expr)}")
    return expr


def point(index: Expr) -> Range:
    """The range that holds only `index`, or the lanes of a ramp."""
    if type(index) is prim.Ramp:
        return Range(index.base, (index.lanes - 1) * index.stride + 1)
    if (dtype := index.dtype) is BOOL:
        index, dtype = scalars.cast(index, INT32), INT32
    return Range(index, int_imm(dtype, 1))


def whole_range(size: Expr) -> Range:
    if type(size) is IntImm:
        return _static_range(size.dtype, size.value)
    return Range(int_imm(size.dtype, 0), size)


@lru_cache(maxsize=1 << 12)
def _static_range(dtype: DataType, size: int) -> Range:
    return Range(int_imm(dtype, 0), int_imm(dtype, size))


def between(start: Scalar, stop: Scalar) -> Range:
    """From `start` up to `stop`. Written as `start + extent`, the extent is kept as it is."""
    start, stop = integer(start), integer(stop)
    first, stop = scalars.matched(start, stop)
    if type(stop) is prim.Add and structural_equal(stop.a, first):
        return Range(start, stop.b)
    extent = stop - first
    if type(extent) is not IntImm and extent is not stop:
        from tvmscript.arith import Analyzer

        extent = Analyzer().simplify(extent)
    return Range(start, extent)


def as_region(subject: object) -> BufferRegion:
    """The region that a buffer, an element or a region stands for."""
    if type(subject) is BufferLoad:
        return BufferRegion(subject.buffer, tuple(map(point, subject.indices)))
    if isinstance(subject, Buffer):
        return BufferRegion(subject, tuple(map(whole_range, subject.shape)))
    if isinstance(subject, BufferRegion):
        return subject
    raise IRError("not-a-region", f"expected a part of a buffer, not {scalars.describe(subject)}")
