"""TIR's view of memory: buffers, and the elements and regions of them."""

from __future__ import annotations

from typing import Any

from tvmscript.ir import late, scalars
from tvmscript.ir.core import Expr, PointerType, PrimType, Type, Var, prim_type
from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node, derived, node
from tvmscript.ir.prim import PrimExpr, intrinsic


@node
class Range(Node):
    """The `extent` integers from `min` on."""

    min: Expr
    extent: Expr


@node
class BufferType(Type):
    """How indices map to memory. Without `strides` the elements are packed in row-major order."""

    shape: tuple[Expr, ...]
    dtype: DataType = FLOAT32
    strides: tuple[Expr, ...] = ()
    elem_offset: Expr | None = None
    storage_scope: str = "global"
    data_alignment: int = 64
    offset_factor: int = 1


@node
class Buffer(Var):
    """A variable of a `BufferType`. Indexing it reads an element or names a region."""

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
        offset = self.ty.elem_offset
        if offset is None:
            return scalars.cast(0, self.shape[0].dtype) if self.shape else scalars.literal(0)
        return offset

    @property
    def data(self) -> Expr:
        """The address of the buffer's memory."""
        return intrinsic("buffer_data", PointerType(PrimType(self.dtype), self.scope()), self)

    def scope(self) -> str:
        return self.ty.storage_scope


def element_type(buffer: Buffer, indices: tuple[Expr, ...]) -> PrimType:
    """The type of `buffer[indices]`: a vector if the last index is one."""
    ty = buffer.ty
    if len(indices) != len(ty.shape):
        message = f"{buffer.name} has {len(ty.shape)} dimensions, but {len(indices)} are indexed"
        raise IRError("index-count", message)
    for index in indices:
        if type(index.ty) is not PrimType or index.ty.dtype.kind == "float":
            raise IRError("bad-index", f"an index is an integer, not {scalars.describe(index)}")
    last = indices[-1].ty.dtype if indices else None
    if last is None or last.element is last:
        return prim_type(ty.dtype)
    return prim_type(ty.dtype.with_lanes(ty.dtype.lanes * last.lanes, last.scalable))


@node
class BufferLoad(PrimExpr):
    buffer: Buffer
    indices: tuple[Expr, ...]
    ty: PrimType = derived(lambda self: element_type(self.buffer, self.indices))


@node
class BufferRegion(Node):
    """A box of a buffer's elements."""

    buffer: Buffer
    region: tuple[Range, ...]
