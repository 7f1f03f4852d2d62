"""What an importer relies on, and only the running program can check."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import current
from tvmscript.ir import scalars
from tvmscript.ir.core import Condition
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType
from tvmscript.ops.rules import require_dims


def check(condition: Condition, name: str, message: str = "") -> None:
    """Refuse the model with `message` if `condition` is false, or else have the program check it.
    An assertion would make the function impure, so this is a match, whose error shows `name`."""
    builder = current()
    if (holds := builder.facts.decide(condition)) is False:
        raise IRError("shape-mismatch", message or f"it is false that {name.replace('_', ' ')}")
    if holds is None:
        truth = ShapeExpr([scalars.cast(condition, INT64)])
        builder.block_builder.match_cast(truth, ShapeType([1]), name)


def checked_shape(x: Array, dims: Sequence[Dim], name: str = "a tensor") -> Array:
    """`x`, which must have the shape `dims`. From here on their sizes go by the same names."""
    require_dims(x.shape, tuple(dims), name)
    for pair in zip(dims, x.shape):
        current().note_equal(*pair)
    return x.with_shape(current().current_dims(tuple(dims)))
