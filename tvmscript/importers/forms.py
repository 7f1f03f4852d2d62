"""What the values that meet after a branch, or at the head of a loop, have in common.

Relax passes them as tensors of one rank and dtype. A value's form says which those are.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import NamedTuple, TypeAlias

from tvmscript.importers import sequences
from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import current
from tvmscript.importers.sequences import Pattern, Ragged, Segments, Stacked
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim

# A tensor, a sequence of them, or an optional that is empty.
Value: TypeAlias = "Array | Segments | None"


class TensorForm(NamedTuple):
    dtype: DataType
    pattern: Pattern


class RunForm(NamedTuple):
    """A sequence of any length."""

    item: TensorForm


# A list is a sequence of so many tensors.
Form: TypeAlias = "TensorForm | RunForm | list[TensorForm] | None"


class Mismatch(Exception):
    """Two values have no common form."""


def form_of(value: Value, visible: Container[Var]) -> Form:
    """A dimension that needs other symbols than the `visible` ones counts as varying."""

    def outside(dtype: DataType, pattern: Pattern) -> TensorForm:
        is_kept = (all(var in visible for var in variables(dim)) for dim in pattern)
        return TensorForm(dtype, tuple(d if kept else None for d, kept in zip(pattern, is_kept)))

    if not isinstance(value, list):
        return None if value is None else outside(value.dtype, value.shape)
    types = [outside(*sequences.item_type(each)) for each in value]
    if all(isinstance(each, Array) for each in value):
        return types
    return RunForm(TensorForm(*sequences.common_type(types)))


def joined(a: Form, b: Form) -> Form:
    if isinstance(a, TensorForm) and isinstance(b, TensorForm):
        return _joined_tensors(a, b)
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        return list(map(_joined_tensors, a, b))
    if isinstance(a, list | RunForm) and isinstance(b, list | RunForm):
        return RunForm(TensorForm(*sequences.common_type([*a, *b])))
    if a is not b:
        raise Mismatch
    return None


def _joined_tensors(a: TensorForm, b: TensorForm) -> TensorForm:
    if (a.dtype, len(a.pattern)) != (b.dtype, len(b.pattern)):
        raise Mismatch
    return TensorForm(a.dtype, sequences.common_pattern(a.pattern, b.pattern))


def tensor_forms(form: Form) -> list[TensorForm]:
    """Of the tensors that hold a value."""
    if not isinstance(form, RunForm):
        return [form] if isinstance(form, TensorForm) else form or []
    dtype, pattern = form.item
    if any(dim is None for dim in pattern):
        return [TensorForm(dtype, (None,)), TensorForm(INT64, (None, len(pattern)))]
    return [TensorForm(dtype, (None, *pattern))]


def flattened(value: Value, form: Form) -> list[Array]:
    """The tensors that hold `value`."""
    if not isinstance(value, list):
        return [] if value is None else [value]
    if not isinstance(form, RunForm):
        return [each for each in value if isinstance(each, Array)]
    run = sequences.as_run(value, *form.item)
    return [run.data] if isinstance(run, Stacked) else [run.data, run.shapes]


def rebuilt(form: Form, tensors: Iterator[Array]) -> Value:
    """The inverse of `flattened`."""
    own = [next(tensors) for _ in tensor_forms(form)]
    if isinstance(form, RunForm):
        return [Stacked(own[0]) if len(own) == 1 else Ragged(own[0], own[1], form.item.pattern)]
    return [*own] if isinstance(form, list) else next(iter(own), None)


def named_dims(form: TensorForm) -> list[Dim]:
    """With a new symbol for each dimension that varies."""
    return [current().symbol("size") if dim is None else dim for dim in form.pattern]
