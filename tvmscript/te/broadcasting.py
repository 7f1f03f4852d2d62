"""NumPy's rules of broadcasting, for shapes that may be symbolic."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import TypeVar

from tvmscript import arith
from tvmscript.ir import scalars
from tvmscript.ir.core import Arithmetic
from tvmscript.ir.types import Dim, Dims

_I = TypeVar("_I", bound=Arithmetic | int)


def _is_one(dim: Dim) -> bool:
    return type(dim) is int and dim == 1


def broadcast_dim(a: Dim, b: Dim) -> Dim:
    """The dimension that two broadcast to, even if only the running program can tell."""
    if _is_one(a) or _is_one(b) or arith.equal(a, b):
        return b if _is_one(a) else a
    message = "cannot broadcast the dimensions {} and {}"
    arith.require((a == b) | (a == 1) | (b == 1), message, a, b)
    return a if type(a) is int else b if type(b) is int else scalars.select(a == 1, b, a)


def broadcast_shape(*shapes: Dims) -> Dims:
    result: Dims = ()
    for shape in shapes:
        pairs = zip_longest(reversed(result), reversed(shape), fillvalue=1)
        result = tuple(broadcast_dim(a, b) for a, b in pairs)[::-1]
    return result


def broadcast_indices(own: Dims, shape: Dims, indices: Sequence[_I]) -> list[_I | Dim]:
    """Where a tensor of shape `own`, stretched to `shape`, keeps the element at `indices`."""
    skipped = len(shape) - len(own)
    return [
        0 if _is_one(dim) and not _is_one(full)
        else index if type(dim) is int or arith.equal(dim, full)
        else scalars.select(dim == 1, 0, index)
        for dim, full, index in zip(own, shape[skipped:], indices[skipped:])
    ]  # fmt: skip
