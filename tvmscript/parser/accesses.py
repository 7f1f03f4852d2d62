"""Where a text indexes its buffers, and which of those places are sure to be reached.

A kernel is checked for range even if some of its statements could not be read. What those may
guard is left out: their own blocks, and whatever may run after one that may leave or assert.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.ir.tir import BufferStore, PrimFunc
from tvmscript.tir.out_of_range import out_of_range

# Any other call that stands alone may be a macro, a predicate or a way out.
_DECLARATIONS = {"func_attr", "reads", "writes", "block_attr", "sblock_attr", "print"}
_GUARD_ONLY_THEIR_BLOCKS = (syntax.If, syntax.For, syntax.While, syntax.With)


class _Written(NamedTuple):
    load: BufferLoad
    span: Span
    is_in_doubt: bool


class Accesses:
    def __init__(self) -> None:
        self._written: dict[tuple[int, ...], list[_Written]] = {}
        self._guarded_from: dict[int, int] = {}  # An offset, by that of the function.

    def note(self, load: BufferLoad, span: Span, is_in_doubt: bool) -> None:
        self._written.setdefault(_element(load), []).append(_Written(load, span, is_in_doubt))

    def note_failure(self, function: syntax.FunctionDef, statement: Statement) -> None:
        if _may_guard(statement):
            # In a loop it also guards what stands before it. One of a macro may be anywhere.
            around = (s.start for s in function.body if s.start <= statement.start < s.end)
            start, known = next(around, function.start), self._guarded_from
            known[function.start] = min(start, known.get(function.start, start))

    def faults(self, function: PrimFunc, place: Span, is_whole: bool) -> Iterator[Diagnostic]:
        """Those of the `function` at `place`, which lacks some statements unless it `is_whole`."""
        sure = range(place.start, self._guarded_from.pop(place.start, place.end))
        for fault in out_of_range(function):
            # A store has only the indices of the element that was written as its target.
            written = self._written.get(_element(fault.access), [])
            written = [each for each in written if each.load is fault.access] or written
            is_sure = all(not each.is_in_doubt and each.span.start in sure for each in written)
            if is_whole or (written and is_sure):
                yield Diagnostic("out-of-range", str(fault), written[-1].span if written else place)


def _element(access: BufferLoad | BufferStore) -> tuple[int, ...]:
    return id(access.buffer), *map(id, access.indices)


def _may_guard(statement: Statement) -> bool:
    if type(statement) is syntax.ExpressionStatement:
        return _DECLARATIONS.isdisjoint(syntax.path_of(statement.value)[-1:])
    return not isinstance(statement, (syntax.Assignment, *_GUARD_ONLY_THEIR_BLOCKS))
