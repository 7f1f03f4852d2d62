"""Relax's values as the C around the kernels holds them.

A value whose type is known is unpacked into C variables, such as a pointer and dimensions. It is
boxed, as tvm-ffi's tagged union `Value`, only where it is passed to or from other code.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias, TypeVar

from tvmscript.backend.c.source import Code
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dims


class Slot:
    """An element of a function's array `held`, which owns a reference until it is released."""

    def __init__(self, number: int) -> None:
        self.address = f"(held + {number})"


class Temporary:
    """A kernel's output. It goes in the arena unless it turns out that it must be boxed, so the
    code that allocates and frees it is written last."""

    def __init__(
        self, name: str, dims: Dims, sizes: list[str], dtype: DataType, allocation: Code
    ) -> None:
        self.name, self.dims, self.sizes, self.dtype = name, dims, sizes, dtype
        self.allocation = allocation
        self.release: Code | None = None
        self.slot: Slot | None = None
        self.birth = self.death = 0


# What holds a value's memory, and must not be released while the value is in use.
Storages: TypeAlias = tuple[Slot | Temporary, ...]


class Boxed(NamedTuple):
    address: str  # Of a `Value`.
    storage: Storages = ()


class Scalar(NamedTuple):
    text: str
    dtype: DataType


class Tensor(NamedTuple):
    """Packed, aligned elements. `origin` is None for a constant."""

    data: str
    dims: list[str]
    dtype: DataType
    origin: Boxed | Temporary | None


class Shape(NamedTuple):
    dims: list[str]


class TupleValue(NamedTuple):
    fields: list[Value]


Value: TypeAlias = Boxed | Scalar | Tensor | Shape | TupleValue
UNIT = TupleValue([])


V = TypeVar("V", Scalar, Tensor, Shape, TupleValue)


def unboxed(kind: type[V], value: Value) -> V:
    """`value`, whose type must have said enough to unpack it as a `kind`."""
    if not isinstance(value, kind):
        raise IRError("unknown-type", "too little is known of an operand's type to compile it")
    return value


def storage_of(value: Value) -> Storages:
    """What must stay alive for as long as `value` is needed."""
    if isinstance(value, TupleValue):
        return tuple(owner for field in value.fields for owner in storage_of(field))
    origin = value.origin if isinstance(value, Tensor) else value
    if isinstance(origin, Temporary):
        return (origin,)
    return origin.storage if isinstance(origin, Boxed) else ()
