"""Sequences and optionals. An optional is its value, or None."""

from __future__ import annotations

from tvmscript.importers import sequences
from tvmscript.importers.arrays import Array, constant, is_equal, scalar
from tvmscript.importers.checks import check
from tvmscript.importers.loops import loop
from tvmscript.importers.onnx.table import Subgraph, Value, converts
from tvmscript.importers.sequences import Segments
from tvmscript.importers.shapes import integer
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import require_rank


def _sequence(value: Value) -> Segments:
    if not isinstance(value, list):
        raise IRError("bad-model", "expected a sequence")
    return value


def _tensor(value: Value) -> Array:
    if not isinstance(value, Array):
        raise IRError("bad-model", "a sequence can only hold tensors")
    return value


@converts("SequenceEmpty")
def _empty(*, dtype: int = 1) -> Segments:
    return []


@converts("SequenceConstruct")
def _construct(*tensors: Value) -> Segments:
    return [_tensor(x) for x in tensors]


@converts("SequenceLength")
def _length(sequence: Value) -> Array:
    return scalar(sequences.length(_sequence(sequence)))


@converts("SequenceAt")
def _at(sequence: Value, position: Array) -> Array:
    return sequences.at(_sequence(sequence), integer(position))


@converts("SequenceInsert")
def _insert(sequence: Value, x: Value, position: Array | None = None) -> Segments:
    index = None if position is None else integer(position)
    return sequences.inserted(_sequence(sequence), _tensor(x), index)


@converts("SequenceErase")
def _erase(sequence: Value, position: Array | None = None) -> Segments:
    return sequences.erased(_sequence(sequence), -1 if position is None else integer(position))


@converts("SplitToSequence")
def _split(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> Segments:
    if split is None:
        return sequences.chunks(x, 1, axis) if keepdims else sequences.unbind(x, axis)
    if split.ndim == 0:
        size = integer(split, is_size=True)
        # ONNX says to ignore `keepdims` here, but this is how PyTorch spells `unbind`.
        is_unbind = not keepdims and is_equal(size, 1)
        return sequences.unbind(x, axis) if is_unbind else sequences.chunks(x, size, axis)
    require_rank(split.type, 1, "split")
    return sequences.split(x, split, axis)


@converts("ConcatFromSequence")
def _concat(sequence: Value, *, axis: int, new_axis: int) -> Array:
    return (sequences.stack if new_axis else sequences.concat)(_sequence(sequence), axis)


@converts("SequenceMap")
def _map(first: Value, *others: Value, body: Subgraph) -> tuple[Value, ...]:
    count = sequences.length(_sequence(first))
    for other in others:
        if isinstance(other, list):
            check(sequences.length(other) == count, "sequences_have_one_length")

    def one_round(at: Dim, results: list[Value]) -> tuple[None, list[Value]]:
        given = (sequences.at(x, at) if isinstance(x, list) else x for x in (first, *others))
        return None, [[*_sequence(own), _tensor(x)] for own, x in zip(results, body(*given))]

    results: list[Value] = [[] for _ in body.proto.output]
    if not (isinstance(count, int) and all(isinstance(x, Array) for x in _sequence(first))):
        return tuple(loop(one_round, results, count))
    for at in range(count):  # These tensors may differ even in their ranks.
        results = one_round(at, results)[1]
    return tuple(results)


@converts("Optional")
def _optional(value: Value = None, *, type: object = None) -> Value:
    return value


@converts("OptionalHasElement")
def _has_element(value: Value = None) -> Array:
    return constant(value is not None)


@converts("OptionalGetElement")
def _get_element(value: Value) -> Value:
    if value is None:
        raise IRError("empty-optional", "the optional is empty")
    return value
