"""Declaring buffers and indexing them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tvmscript.ir.buffer import Buffer, BufferLoad, BufferType


def new_buffer(name: str, shape: Iterable[Any], dtype: Any, scope: str = "global") -> Buffer:
    """A packed, row-major buffer."""
    return Buffer(name, BufferType(tuple(shape), dtype, storage_scope=scope))


def load(buffer: Buffer, indices: Any) -> Any:
    """`buffer[indices]`."""
    return BufferLoad(buffer, tuple(indices) if isinstance(indices, tuple | list) else (indices,))
