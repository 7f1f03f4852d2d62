"""The types of `T`. Those of scalars also make literals and variables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import starmap
from operator import index
from typing import Any, TypeAlias

from tvmscript.ir import scalars
from tvmscript.ir.buffer import Buffer, BufferType
from tvmscript.ir.core import (
    OPAQUE_POINTER,
    Expr,
    PointerType,
    PrimType,
    Scalar,
    TupleType,
    Type,
    Var,
)
from tvmscript.ir.dtype import INT32, SMALL_FLOATS, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import node
from tvmscript.ir.prim import IntImm, int_imm
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import MAX_RANK
from tvmscript.parser.functions import TypeConstructor, active_parser, as_type
from tvmscript.parser.namespaces import T, in_tir
from tvmscript.parser.relax_names import Dimensions, DimLike, dimension
from tvmscript.tir.access import integer

ShapeLike: TypeAlias = Dimensions | DimLike


class Unnamed(str):
    """The name of a variable that takes the one to which it is first assigned."""


UNNAMED, UNNAMED_BUFFER = Unnamed("v"), Unnamed("buffer")


class ScalarType(TypeConstructor[Expr]):
    """Such as `T.int32`. With a shape in brackets it is a local buffer."""

    __iter__ = None  # Python would otherwise iterate by `__getitem__`, without end.

    def __init__(self, dtype: DataType) -> None:
        super().__init__(partial(_scalar, dtype), PrimType(dtype))
        self._dtype, self.__doc__ = dtype, _scalar.__doc__

    def __getitem__(self, shape: ShapeLike) -> BufferType:
        return buffer_type(shape, self._dtype, scope="local")


def _scalar(
    dtype: DataType, expr: Scalar | str | None = None, *, is_size_var: bool = False
) -> Expr:
    """`expr` as a scalar of this dtype or, without one, a new variable."""
    if expr is None:
        return Var("", dtype, is_size=bool(is_size_var))
    if isinstance(expr, str):
        try:
            expr = float(expr) if dtype.is_float else int(expr)
        except ValueError:
            raise IRError("argument-type", f"{expr!r:.40} is not a value of {dtype}") from None
    if not isinstance(expr, int | float):
        return scalars.cast(expr, dtype)
    if type(expr) is float and not (dtype.is_float or math.isfinite(expr)):
        raise IRError("argument-type", f"{expr} is not a value of {dtype}")
    return scalars.constant(expr if dtype.is_float else int(expr), dtype)


class _ScalarTypes(dict[str, object]):
    """Any dtype is a member of `T`. Those that TVM has are listed."""

    def get(self, name: str, default: object = None) -> object:
        name = _SHORT_NAMES.get(name, name)
        if not name.startswith(("int", "uint", "float", "bfloat", "bool", "void")):
            return default
        try:
            return ScalarType(DataType(name))
        except IRError:
            return default


_NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NUMBERS += ["float16", "float32", "float64"]
_SHORT_NAMES = {name[0] + name.lstrip("uintfloa"): name for name in _NUMBERS}
_SHORT_NAMES |= {"bf16": "bfloat16", "boolean": "bool"}
_VECTORS = [f"{name}x{1 << n}" for name in (*_NUMBERS, *SMALL_FLOATS) for n in range(1, 7)]
T._shared = _ScalarTypes.fromkeys(
    (*_NUMBERS, *SMALL_FLOATS, *_SHORT_NAMES, *_VECTORS, "bfloat16", "bool", "void")
)


def _handle(dtype: DTypeLike | None = None, storage_scope: str = "global") -> Var:
    """A pointer to elements of `dtype`, or to anything."""
    if not isinstance(storage_scope, str):
        raise IRError("argument-type", "a scope is a string", argument="storage_scope")
    dtype = dtype if dtype in (None, "") else DataType(dtype)
    if dtype in (None, "", "void") and storage_scope in ("global", ""):
        return Var("", OPAQUE_POINTER.replace(is_spelled_out=True) if dtype else OPAQUE_POINTER)
    return Var("", PointerType(PrimType(dtype or "void"), storage_scope))


class _PointerConstructor:
    """`T.Ptr("int8", "local")`, or as up to TVM 0.11 `T.Ptr[T.int8, "local"]`."""

    __iter__ = None  # As for `ScalarType`.

    def __call__(
        self, dtype: DTypeLike | ScalarType | None = None, storage_scope: str = "global"
    ) -> Var:
        return _handle(dtype._dtype if isinstance(dtype, ScalarType) else dtype, storage_scope)

    def __getitem__(self, key: DTypeLike | ScalarType | tuple[ScalarType, str]) -> Var:
        return self(*key) if isinstance(key, tuple) and len(key) == 2 else self(key)


in_tir("handle")(TypeConstructor(_handle, OPAQUE_POINTER))
in_tir("ptr", "buffer_var")(_handle)
in_tir("Ptr")(_PointerConstructor())
in_tir("var")(lambda dtype, name="": Var("", dtype))
in_tir("Tuple")(lambda *fields: TupleType(tuple(map(as_type, fields))))


class LetAnnotation:
    """`x: T.let = value` and `x: T.let[T.int32] = value` make a binding, which never changes."""

    def __init__(self, ty: Type | None = None) -> None:
        self.ty = ty

    def __getitem__(self, written: object) -> LetAnnotation:
        return LetAnnotation(as_type(written))


in_tir("let")(LetAnnotation())


@node
class _Implicit(Var):
    """A stride or an offset of which each buffer that has this type gets its own."""


@lru_cache(maxsize=1 << 12)
def _static_buffer_type(sizes: tuple[tuple[DataType, int], ...], *fields: object) -> BufferType:
    """Equal types are one object, which equality, hashing and printing deal with once."""
    return BufferType(starmap(int_imm, sizes), *fields)


def buffer_type(
    shape: ShapeLike,
    dtype: DTypeLike = "float32",
    data: object = None,
    strides: Sequence[DimLike] | None = None,
    elem_offset: DimLike | None = None,
    byte_offset: Scalar | None = None,
    scope: str = "global",
    align: int = 0,
    offset_factor: int = 0,
    layout: str | None = "default",
    *,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
) -> BufferType:
    """A buffer. A string in `shape` is an expression of int32 sizes; one in `strides` is a new
    variable. With an `offset_factor` and no offset, the offset is a new variable too."""
    if data is not None:
        hint = "make a view of other memory with T.decl_buffer"
        raise IRError("unsupported", "this buffer cannot be given data", hint, "data")
    if layout not in (None, "default", "scalar"):
        raise IRError("unsupported", "layouts belong to the tile primitives", argument="layout")
    if not (isinstance(scope, str) and type(align) is type(offset_factor) is int):
        raise IRError("argument-type", "a scope is a string; align and offset_factor are ints")
    shape = shape if isinstance(shape, list | tuple) else [shape]
    if len(shape) > MAX_RANK:
        raise IRError("bad-rank", f"a buffer has at most {MAX_RANK} dimensions")
    dims = tuple(map(_size, shape))
    steps = tuple(map(_stride, strides or ()))
    if buffer_type not in ("", "default", "auto"):
        raise IRError("argument-type", 'a buffer_type is "default" or "auto"', None, "buffer_type")
    if buffer_type == "auto" and not steps:
        steps = tuple(_Implicit("stride", size.ty) for size in dims)
    if steps and len(steps) != len(dims):
        message = f"a buffer of rank {len(dims)} cannot have {len(steps)} strides"
        raise IRError("bad-shape", message, argument="strides")
    options = scope or "global", align if align > 0 else 64, max(offset_factor, 1), layout
    notes = buffer_type.removeprefix("default"), tuple(map(index, axis_separators or ()))
    fields = DataType(dtype), steps, None, *options, *notes
    sizes = tuple([(dim.dtype, dim.value) for dim in dims if type(dim) is IntImm])
    is_static = not steps and len(sizes) == len(dims)
    ty = _static_buffer_type(sizes, *fields) if is_static else BufferType(dims, *fields)
    if byte_offset is not None:
        bits = ty.dtype.bits * ty.dtype.lanes
        if elem_offset is not None:
            raise IRError("argument-count", "give elem_offset or byte_offset, not both")
        if getattr(integer(byte_offset * 8 % bits), "value", 0):
            message = f"an offset of {byte_offset} bytes is inside an element of {ty.dtype}"
            raise IRError("bad-shape", message, argument="byte_offset")
        elem_offset = byte_offset * 8 // bits
    if elem_offset is None:
        fresh = _Implicit("elem_offset", dims[0].ty if dims else INT32)
        return ty.replace(elem_offset=fresh) if offset_factor else ty
    return ty.at_offset(_size(elem_offset))


def _size(written: DimLike) -> Expr:
    return integer(written if type(written) is IntImm else dimension(written, INT32))


def _stride(written: DimLike) -> Expr:
    if isinstance(written, str):
        return _Implicit(written, INT32)
    # TVM lets a match define any variable, and a dump of that must load.
    return written if type(written) is Var else _size(written)


def declared_buffer(name: str, ty: BufferType) -> Buffer:
    """A buffer of the type `ty`, with variables of its own for what that leaves implicit."""
    if ty.strides or ty.elem_offset is not None:
        implicit = [var for var in (*ty.strides, ty.elem_offset) if type(var) is _Implicit]
        ty = substitute(ty, {var: Var(var.name, var.ty) for var in implicit})
    return Buffer(name, ty)


class _BufferConstructor:
    __doc__ = buffer_type.__doc__
    __iter__ = None  # As for `ScalarType`.
    __wrapped__ = staticmethod(buffer_type)

    def __call__(self, *args: Any, **keywords: Any) -> BufferType | Buffer:
        """In a script a type. To Python, as in TVM, a buffer that has no name yet."""
        ty, parser = buffer_type(*args, **keywords), active_parser()
        return ty if parser and parser.is_reading else declared_buffer("", ty)

    def __getitem__(self, key: Any) -> BufferType | Buffer:
        """`T.Buffer[shape, dtype]`, or `T.Buffer[shape]`."""
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if has_dtype else self(key)


in_tir("Buffer", "buffer", "buffer_decl")(_BufferConstructor())
