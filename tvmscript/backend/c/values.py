"""Relax's values as the C around the kernels holds them.

Whatever a type makes known is held apart in C's own variables. A value is boxed in a `Value` of
tvm-ffi only where it meets code that knows less.
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from tvmscript.backend.c.source import Code
from tvmscript.ir.dtype import DataType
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
    """A tuple."""

    fields: list[Any]


Value: TypeAlias = Boxed | Scalar | Tensor | Shape | TupleValue
UNIT = TupleValue([])


def storage_of(value: Value) -> Storages:
    """What must stay alive for as long as `value` is needed."""
    if isinstance(value, TupleValue):
        return tuple(owner for field in value.fields for owner in storage_of(field))
    origin = value.origin if isinstance(value, Tensor) else value
    return (origin,) if isinstance(origin, Temporary) else getattr(origin, "storage", ())
