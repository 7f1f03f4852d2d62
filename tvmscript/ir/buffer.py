"""TIR's view of memory: buffers, and the elements and regions of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import NoneType
from typing import TYPE_CHECKING, Any

from tvmscript.aliases import lacks
from tvmscript.ir import late, scalars
from tvmscript.ir.core import Arithmetic, Expr, PointerType, PrimType, Scalar, Type, Var, prim_type
from tvmscript.ir.dtype import FLOAT32, INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node, derived, node
from tvmscript.ir.prim import Div, IntImm, Mul, PrimCall, PrimExpr, Ramp, int_imm, intrinsic


@node
class Range(Node):
    """The `extent` integers from `min` on."""

    min: Expr
    extent: Expr
    is_closed: bool = derived(lambda self: type(self.min) is IntImm is type(self.extent))


def _has_constant_layout(ty: BufferType) -> bool:
    return {IntImm, NoneType}.issuperset(map(type, (*ty.shape, *ty.strides, ty.elem_offset)))


@node
class BufferType(Type):
    """How indices map to memory. Without `strides` the elements are packed in row-major order.

    `layout` changes no address. TVM tells apart buffers with the "default" one, those with None,
    and the "scalar" ones that are written `x: T.int32`, so we keep it to write each as it was.
    """

    shape: tuple[Expr, ...]
    dtype: DataType = FLOAT32
    strides: tuple[Expr, ...] = ()
    elem_offset: Expr | None = None
    storage_scope: str = "global"
    data_alignment: int = 64
    offset_factor: int = 1
    layout: str | None = "default"
    # Two more notes for TVM's code generators: "auto" lets a dimension of 1 be broadcast, and
    # the separators group the axes for memory that has more than one dimension.
    buffer_type: str = ""
    axis_separators: tuple[int, ...] = ()
    is_closed: bool = derived(_has_constant_layout)

    def at_offset(self, offset: Expr) -> BufferType:
        """This type with the `elem_offset` of `offset`, which is None if it can be."""
        is_default = type(offset) is IntImm and offset.ty is self.zero_offset.ty and not offset
        return self.replace(elem_offset=None if is_default else offset)

    @property
    def zero_offset(self) -> Expr:
        """What an `elem_offset` of None stands for."""
        return int_imm(self.shape[0].dtype if self.shape else INT64, 0)


@lacks(
    "allocated_addr chunk is_scalar layout local permute rearrange sub tile view "
    "with_allocated_addr",
    "the tile primitives (use T.decl_buffer for a view)",
)
@node
class Buffer(Var):
    """A variable of a `BufferType`. Indexing it reads an element or names a region."""

    if TYPE_CHECKING:
        ty: BufferType

    def __getitem__(self, indices: Any) -> Any:
        return late.load(self, indices)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.ty.shape

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.ty.strides

    @property
    def elem_offset(self) -> Expr:
        return self.ty.zero_offset if self.ty.elem_offset is None else self.ty.elem_offset

    @property
    def data(self) -> PrimCall:
        """The address of the buffer's memory."""
        return intrinsic("buffer_data", PointerType(PrimType(self.dtype), self.scope()), self)

    def scope(self) -> str:
        return self.ty.storage_scope

    @property
    def data_alignment(self) -> int:
        return self.ty.data_alignment

    @property
    def offset_factor(self) -> int:
        return self.ty.offset_factor

    @property
    def byte_offset(self) -> Expr:
        return self._in_bytes(self.elem_offset)

    def _in_bytes(self, elements: Expr) -> Expr:
        return elements * (self.dtype.bits * self.dtype.lanes) // 8

    def offset_of(self, indices: Sequence[Scalar]) -> list[Expr]:
        """How many elements from `data` the one at `indices` lies, in a list as TVM gives it."""
        return [self.elem_offset_of(indices, inner=False)]

    def byte_offset_of(self, indices: Sequence[Scalar], inner: bool = True) -> Expr:
        """As `elem_offset_of`, in bytes."""
        return self._in_bytes(self.elem_offset_of(indices, inner))

    def elem_offset_of(self, indices: Sequence[Scalar], inner: bool = True) -> Expr:
        """How far the element at `indices` lies from the first or, unless `inner`, from `data`."""
        offset: Scalar = 0
        if self.strides:
            offset = sum(index * stride for index, stride in zip(indices, self.strides))
        else:
            for index, size in zip(indices, self.shape):
                offset = offset * size + index
        return scalars.scalar(offset) if inner else self.elem_offset + offset

    def ptr_to(self, indices: Scalar | Sequence[Scalar]) -> Expr:
        return intrinsic("address_of", self.data.ty, self[indices])

    def access_ptr(
        self,
        access_mask: str | int,
        ptr_type: object = None,
        content_lanes: int = 1,
        offset: Scalar = 0,
        extent: Scalar | None = None,
    ) -> Expr:
        """The address of the element `offset`, marked for reading ("r"), writing ("w") or both.

        With `content_lanes`, it points to vectors of that many elements. As in TVM, `ptr_type`
        changes nothing.
        """
        if isinstance(access_mask, str):
            access_mask = ("r" in access_mask) + 2 * ("w" in access_mask)
        start, dtype = self.elem_offset + offset, self.dtype
        if extent is None:
            extent = scalars.binary(Div, self._span() - offset, content_lanes)
        if content_lanes != 1:
            start = scalars.binary(Div, start, content_lanes)
            dtype = dtype.with_lanes(dtype.lanes * content_lanes)
        parts = (intrinsic("type_annotation", dtype), self.data, start, extent, int(access_mask))
        return intrinsic("tvm_access_ptr", PointerType(PrimType(dtype), self.scope()), *parts)

    def vload(self, begin: Scalar | Sequence[Scalar], dtype: DTypeLike | None = None) -> BufferLoad:
        """The element at `begin`, or the vector of `dtype` that starts there."""
        *outer, last = begin if isinstance(begin, Sequence) else [begin]
        lanes = DataType(dtype or self.dtype).lanes // self.dtype.lanes
        is_one_place = scalars.scalar(last).dtype.lanes == 1
        return self[(*outer, Ramp(last, 1, lanes) if lanes > 1 and is_one_place else last)]

    def vstore(self, begin: Scalar | Sequence[Scalar], value: Scalar) -> Node:
        """The statement that stores `value`, which may be a vector, from `begin` on."""
        stored = scalars.scalar(value)
        return late.BufferStore(self, stored, self.vload(begin, stored.dtype).indices)

    def get_flattened_buffer(self) -> Buffer:
        """A buffer of one dimension that spans the same elements."""
        return Buffer(self.name, self.ty.replace(shape=[self._span()], strides=()))

    def _span(self) -> Expr | int:
        return self.strides[0] * self.shape[0] if self.strides else math.prod(self.shape)

    def with_dtype(self, dtype: DTypeLike) -> Buffer:
        return Buffer(self.name, self.ty.replace(dtype=dtype))


def element_type(buffer: Buffer, indices: tuple[Expr, ...]) -> PrimType:
    """The type of `buffer[indices]`: a vector if the last index is one."""
    ty = buffer.ty
    if len(indices) != len(ty.shape):
        message = f"{buffer.name} has rank {len(ty.shape)}, so needs that many indices"
        message += f", not {len(indices)}"
        raise IRError("index-count", message)
    for index in indices:
        if type(index.ty) is not PrimType or index.ty.dtype.kind == "float":
            raise IRError("bad-index", f"an index is an integer, not {scalars.describe(index)}")
    last = indices[-1].dtype if indices else None
    if last is None or last.element is last:
        return prim_type(ty.dtype)
    return prim_type(ty.dtype.with_lanes(ty.dtype.lanes * last.lanes, last.scalable))


@node
class BufferLoad(PrimExpr):
    buffer: Buffer
    indices: tuple[Expr, ...]
    ty: PrimType = derived(lambda self: element_type(self.buffer, self.indices))

    @property
    def source(self) -> Buffer:
        """TVM's name for `buffer`."""
        return self.buffer


def _steps_in(extent: Expr, step: int | IntImm) -> Expr:
    if type(extent) is IntImm:
        return scalars.ceil_divide(extent, step)
    if type(extent) is Mul and getattr(extent.b, "value", 0) == int(step) > 1:
        return extent.a
    return extent // step


@node
class BufferRegion(Node, Arithmetic):
    """A box of a buffer's elements. In arithmetic it is the vector of them."""

    buffer: Buffer
    region: tuple[Range, ...]

    @property
    def source(self) -> Buffer:
        """TVM's name for `buffer`."""
        return self.buffer

    def as_expr(self, step: int | IntImm = 1) -> BufferLoad:
        """Every `step`-th element, as a load. Only the last axis may have an extent above 1."""
        indices = [span.min for span in self.region]
        thick = [at for at, span in enumerate(self.region) if getattr(span.extent, "value", 0) != 1]
        if thick not in ([], [len(indices) - 1]):
            raise IRError("bad-index", "only the last index of a value may be a slice")
        if thick:
            start, extent = scalars.matched(self.region[-1].min, self.region[-1].extent)
            lanes = _steps_in(extent, step)
            if not (type(lanes) is IntImm and lanes.value == 1):
                indices[-1] = Ramp(start, step, lanes)
        return BufferLoad(self.buffer, tuple(indices))
