"""Recognising matrix products, convolutions and their like, whatever operator they came from."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.backend.indexing import estimate
from tvmscript.backend.stages import Loop, Stage, constant_data
from tvmscript.ir import prim
from tvmscript.ir.traversal import variables
from tvmscript.te.tensor import ProducerLoad, loads

_DTYPES = ("float32", "float64", "int32")
_FEWEST_COLUMNS = 4  # With fewer, dot products use the vectors better.
_FEWEST_ROWS = 3  # With fewer, rearranging the other operand costs more than it saves.


class Contraction(NamedTuple):
    """A sum of `left * right` as a batch of matrix products.

    `left` does not depend on `column`, nor `right` on `rows`; both may depend on `batch`.
    """

    left: ProducerLoad
    right: ProducerLoad
    batch: list[Loop]
    rows: list[Loop]
    column: Loop


def is_direct(load: object) -> bool:
    """Whether `load` is one at a place that does not depend on data."""
    return isinstance(load, ProducerLoad) and not loads(load.indices)


def is_window(stage: Stage, load: ProducerLoad) -> bool:
    """Whether `load` reads each element at many points of `stage`, as a sliding window does."""
    used = set(variables(load))
    reads = estimate(extent for var, extent in stage.loops + stage.over if var in used)
    return reads > 2 * estimate(load.tensor.shape)


def as_contraction(stage: Stage) -> Contraction | None:
    term = stage.term
    if stage.reducer is None or not stage.reducer.is_sum or not isinstance(term, prim.Mul):
        return None
    if not (is_direct(term.a) and is_direct(term.b) and term.dtype in _DTYPES):
        return None
    choices = []
    for left, right in ((term.a, term.b), (term.b, term.a)):
        in_left, in_right = set(variables(left)), set(variables(right))
        columns = [loop for loop in stage.loops if loop[0] in in_right - in_left]
        rows = [loop for loop in stage.loops if loop[0] not in in_right]
        is_constant = constant_data(right.tensor) is not None  # type: ignore[attr-defined]
        if not columns or estimate([columns[-1][1]]) < _FEWEST_COLUMNS:
            continue
        if is_constant or estimate(extent for _, extent in rows) >= _FEWEST_ROWS:
            column = columns[-1]
            batch = [
                loop for loop in stage.loops if loop[0] in in_right and loop[0] is not column[0]
            ]
            # The right operand is rearranged: best at compile time, and worst if it is a window.
            is_last = column[0] is stage.loops[-1][0]
            merit = (is_constant, len(columns) == 1, not is_window(stage, right), is_last)
            choices.append((merit, Contraction(left, right, batch, rows, column)))  # type: ignore[arg-type]
    return max(choices, key=lambda choice: choice[0])[1] if choices else None
