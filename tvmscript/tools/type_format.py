"""Types in short, for tables and pictures: `float32[2, n]`."""

from __future__ import annotations

from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import PrimType, TupleType, Type
from tvmscript.ir.types import FuncType, ShapeType, TensorType, as_dim


def short_type(ty: Type | None) -> str:
    if isinstance(ty, BufferType):
        return f"{ty.dtype}[{', '.join(repr(as_dim(dim)) for dim in ty.shape)}]"
    if isinstance(ty, TensorType | ShapeType):
        unknown = ["..."] if ty.ndim == -1 else ["?"] * ty.ndim
        kind = "shape" if isinstance(ty, ShapeType) else ty.dtype or "tensor"
        return f"{kind}[{', '.join(unknown if ty.dims is None else map(repr, ty.dims))}]"
    if isinstance(ty, TupleType):
        return f"({', '.join(map(short_type, ty.fields))})"
    if isinstance(ty, PrimType):
        return str(ty.dtype)
    return "function" if isinstance(ty, FuncType) else repr(ty)
