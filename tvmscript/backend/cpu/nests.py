"""Loop nests: reshaping them to suit their addresses, and spreading them over threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from tvmscript import arith, te
from tvmscript.backend.c.kernels import WORTHWHILE
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.graph.indexing import (
    Formulas,
    Loop,
    Point,
    cuts,
    estimate,
    extents,
    is_constant,
    points,
    stride,
    typical,
)
from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.scalars import ceil_divide, maximum, minimum
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim

# Operations on single elements that take about as long as waking other threads does.
_WORTH_THREADS = 1 << 15
_ENOUGH_TASKS = 256
_MOST_NESTS = 4


def divisions(formulas: object) -> list[prim.BinaryOp]:
    parts = walk(formulas, outside_variables)
    return [part for part in parts if isinstance(part, prim.FloorDiv | prim.FloorMod)]


def _divisions_of(formulas: object, *wanted: Var) -> list[prim.BinaryOp]:
    return [each for each in divisions(formulas) if not {*wanted}.isdisjoint(variables(each.a))]


def divides(formulas: object, *wanted: Var) -> bool:
    """Whether any of the `wanted` variables is in a dividend."""
    return bool(_divisions_of(formulas, *wanted))


def split_at_divisions(
    b: CpuBuilder, loops: list[Loop], formulas: Formulas
) -> tuple[list[Loop], Formulas]:
    """Make two loops of one that is divided by a constant, as a reshape's is."""
    while True:
        for division in divisions(formulas):
            var, extent = next((loop for loop in loops if loop[0] is division.a), (None, None))
            divisor = division.b.value if isinstance(division.b, prim.IntImm) else 0
            if (
                var is not None
                and type(extent) is int
                and 1 < divisor < extent
                and extent % divisor == 0
            ):
                break
        else:
            return loops, formulas
        outer, inner = b.new_loop(var.name, extent // divisor), b.new_loop(var.name, divisor)
        loops = [each for loop in loops for each in ((outer, inner) if loop[0] is var else (loop,))]
        formulas = b.at(formulas, {var: outer[0] * divisor + inner[0]})


def cut_at_seams(
    b: CpuBuilder, loops: list[Loop], formulas: Formulas, is_chunked: bool
) -> Iterator[tuple[list[Loop], Formulas]]:
    """A nest for each piece of a concatenation along an outer loop, since their operands may lie
    in different orders. So too along the innermost if that `is_chunked`, which hides its seams."""
    for at, (var, extent) in enumerate(loops if is_chunked else loops[:-1]):
        if 0 < len(seams := cuts(formulas, var, extent, b.facts)) < _MOST_NESTS:
            for start, stop in pairwise((0, *seams, extent)):
                piece = b.new_loop(var.name, arith.simplify(stop - start))
                yield (
                    [*loops[:at], piece, *loops[at + 1 :]],
                    b.at(formulas, {var: start + piece[0]}),
                )
            return
    yield loops, formulas


def in_memory_order(b: CpuBuilder, loops: list[Loop], formula: Expr) -> list[Loop]:
    """`loops` by how far they move through the largest buffer that `formula` reads."""
    found = (x for x in walk(formula, outside_variables) if isinstance(x, BufferLoad))
    main = max(found, key=lambda load: typical(map(as_dim, load.buffer.shape)), default=None)

    def distance(loop: Loop) -> float:
        step = None if main is None else stride(main.indices[0], loop[0], b.facts)
        return math.inf if step is None else abs(typical([step])) or math.inf

    return sorted(loops, key=distance, reverse=True)


def merge_innermost(
    b: CpuBuilder, loops: list[Loop], formulas: Formulas
) -> tuple[list[Loop], Formulas]:
    """Make one loop of the innermost ones, as far as every address runs straight through them."""
    return merge_along(b, loops, formulas, [])[:2]


def merge_along(
    b: CpuBuilder, loops: list[Loop], formulas: Formulas, others: list[Dim]
) -> tuple[list[Loop], Formulas, list[Dim]]:
    """As `merge_innermost`, with `others` that may gain divisions."""
    while len(loops) > 1:
        (outer, rows), (inner, length) = loops[-2:]
        if is_constant(length, 0):
            break
        both = b.new_loop(inner.name, arith.product((rows, length)))
        point = {outer: both[0] // length, inner: both[0] % length}
        merged = b.at(formulas, point)
        if len(_divisions_of(merged, both[0])) > len(_divisions_of(formulas, outer, inner)):
            break
        loops, formulas, others = [*loops[:-2], both], merged, b.at(others, point)
    return loops, formulas, others


@contextmanager
def run_of_points(
    b: CpuBuilder, loops: Sequence[Loop], run: Window, by_lines: bool
) -> Iterator[tuple[Dim, Point]]:
    """A `run` of the points of `loops`, each with its place in that. `by_lines`, the innermost loop
    stays one of its own, so that no point takes a division."""
    if not (by_lines and loops[1:]):
        with b.counting(run.size, "row") as at:
            position = b.index("row", run.start + at, points(loops))
            yield at, dict(zip(dict(loops), te.unflatten_index(position, extents(loops))))
        return
    *outer, (inner, length) = loops
    top = b.index("top", run.start // length)
    with b.counting((run.start + run.size - 1) // length - top + 1, "line") as line:
        point = b.point(top + line, outer)
        shift = b.bind("shift", run.start - (top + line) * length)
        low = b.index("low", maximum(shift, 0))
        with b.counting(minimum(shift + run.size, length) - low, "row") as at:
            yield low + at - shift, point | {inner: b.index(inner.name, low + at, length)}


@contextmanager
def tasks(b: CpuBuilder, loops: Sequence[Loop], work: Dim) -> Iterator[Point]:
    """One loop over all points of `loops`, on several threads if the `work` of a point makes that
    worthwhile. Each thread gets a run of consecutive points."""
    count = points(loops)
    worthwhile = count * work >= _WORTH_THREADS
    if worthwhile is False or is_constant(count, 1):
        with b.nest(loops) as point:
            yield point
        return
    b.note("threads")
    with b.counting(count, "task", ForKind.PARALLEL) as task:
        yield b.point(task, loops)
    if worthwhile is not True:
        b.annotate_loop(WORTHWHILE, worthwhile)


@contextmanager
def windows(
    b: CpuBuilder,
    batch: Sequence[Loop],
    length: Dim,
    size: int,
    work: Dim,
    time: Callable[[int], float] = float,
) -> Iterator[tuple[Point, Window]]:
    """As `tasks`, over `batch` and over an axis of `length` in windows of about `size`.

    If the length is known they are all of one size, which is chosen by the `time` that a window of
    it takes, and the last may overlap the one before.
    """
    if type(length) is int:
        whole = length

        def cost(size: int) -> float:  # An odd number of tasks leaves one of two threads waiting.
            count = ceil_divide(whole, size) * estimate([points(batch)])
            return ceil_divide(count, 2) * time(size)

        sizes = sorted(range(size // 3 * 2, size * 3 // 2, 2), key=lambda other: abs(other - size))
        size = min(min(sizes, key=cost), length)
    number = Var("window", INT64)
    with tasks(b, [*batch, (number, ceil_divide(length, size))], work) as point:
        start = point.pop(number) * size
        if type(length) is int:
            start = b.index("start", minimum(start, length - size), length - size + 1)
            yield point, Window(start, size)
        else:
            start = b.index("start", start, length)
            yield point, Window(start, b.index("count", minimum(length - start, size), size + 1))


@contextmanager
def spread(b: CpuBuilder, loops: Sequence[Loop], work: Dim) -> Iterator[Point]:
    """As `tasks`, but where a point is little work, a task is many of them."""
    shared = len(loops)
    while (
        shared > 1
        and estimate([work]) < 256
        and estimate(n for _, n in loops[: shared - 1]) >= _ENOUGH_TASKS
    ):
        shared -= 1
        work = arith.product((work, loops[shared][1]))
    with tasks(b, loops[:shared], work) as outer, b.nest(loops[shared:]) as inner:
        yield outer | inner
