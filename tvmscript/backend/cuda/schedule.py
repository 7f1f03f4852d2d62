"""From a graph to the kernels that compute it on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tvmscript.backend.cuda import matmul
from tvmscript.backend.cuda.attention import AttentionWriter, group_attention
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS, Hardware
from tvmscript.backend.cuda.placement import external_calls
from tvmscript.backend.cuda.pointwise import write_pointwise
from tvmscript.backend.cuda.rows import compute_where_read, group_rows, team_size, write_rows
from tvmscript.backend.cuda.split_reductions import Split, split
from tvmscript.backend.cuda.transposition import turned_loop, write_turned
from tvmscript.backend.graph import constants, fusion, layouts
from tvmscript.backend.graph.axis_splitting import split_grouped_axes
from tvmscript.backend.graph.contractions import as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, RowGroup
from tvmscript.backend.graph.indexing import Loop, estimate, extents, is_static
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage
from tvmscript.backend.launches import Launch, Scheduler, launch_of_procedure

PIPELINE = (
    fusion.inline_views,
    constants.fold_constants,
    fusion.inline,
    fusion.fuse_epilogues,
    layouts.alias_reshapes,
    layouts.lay_out,
    layouts.transpose_constants,
    split_grouped_axes,
    group_rows,
    group_attention,
)
_ENOUGH_THREADS = MULTIPROCESSORS * 2048
_SHORTEST_SHARE = 64  # Terms that a thread should have left when a reduction is split.


def scheduler(hardware: Hardware) -> Scheduler:
    return Scheduler(PIPELINE, partial(_launches, hardware))


def _launches(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    for group in graph.groups:
        if isinstance(group, Procedure):
            yield launch_of_procedure(group)
        elif isinstance(group, Attention):
            AttentionWriter(b := GpuBuilder(graph, hardware), group).write()
            yield b.launch(group.stages)
        else:
            assert isinstance(group, RowGroup)
            yield from _row_group(hardware, graph, group)


def _row_group(hardware: Hardware, graph: Graph, group: RowGroup) -> Iterator[Launch]:
    root, b = group.root, GpuBuilder(graph, hardware)
    parts = as_contraction(root)
    if root.is_empty:
        pass
    elif not group.reductions or external_calls(root.formulas):
        compute_where_read(b, group)
        if reading := turned_loop(b, root):
            write_turned(b, root, reading)
        else:
            write_pointwise(b, root)
    elif parts and matmul.is_worth_tiles(parts):
        tiling, count = matmul.plan(parts)
        halves = split(graph, parts.stage, count)
        b = GpuBuilder(halves.graph, hardware)
        matmul.write_product(b, parts._replace(stage=halves.first), tiling, halves.part)
        yield from _both_halves(b, root, halves)
        return
    elif len(group.stages) == 1:
        yield from _reduction(hardware, graph, group.reductions[0])
        return
    elif (size := _team_size(GpuBuilder(graph, hardware), group)) > 1 or group.reductions != [root]:
        write_rows(b, group, size)
    else:
        compute_where_read(b, group)
        write_pointwise(b, root)
    yield b.launch(group.stages)


def _weight(loops: Sequence[Loop]) -> int:
    """A guess at the number of terms. One of unknown length may be long, and too many threads for
    it cost little."""
    return estimate(n if type(n) is int else 2048 for n in extents(loops))


def _team_size(probe: GpuBuilder, group: RowGroup) -> int:
    """Threads share a row if it lies along memory, or if there are too few rows."""
    first, is_alone = group.reductions[0], len(group.stages) == 1
    compute_where_read(probe, group)
    rows, length = estimate(extents(group.rows)), _weight(first.over)
    if not is_alone:
        length = max(length, _weight(group.inner_loops(group.root)))
    term = probe.term(first)
    is_across = probe.runs_along(term, first.loops) or not probe.runs_along(term, first.over)
    return 1 if is_across and rows >= (32 if is_alone else 4096) else team_size(rows, length)


def _reduction(
    hardware: Hardware, graph: Graph, stage: Reduction, may_split: bool = True
) -> Iterator[Launch]:
    size = _team_size(GpuBuilder(graph, hardware), RowGroup.of(stage))
    terms, threads = _weight(stage.over), max(1, estimate(stage.shape)) * size
    if not stage.loops and not is_static(extents(stage.over)):
        terms = _ENOUGH_THREADS * _SHORTEST_SHARE
    if size == 1:  # Each thread may then take a vector of results.
        threads = threads // 2 + 1
    count = min(_ENOUGH_THREADS // threads, terms // (size * _SHORTEST_SHARE))
    halves = split(graph, stage, count if count > 2 and may_split else 1)
    b = GpuBuilder(halves.graph, hardware)
    if size == 1:
        write_pointwise(b, halves.first, halves.part)
    else:
        write_rows(b, RowGroup.of(halves.first), size, halves.part)
    yield from _both_halves(b, stage, halves)


def _both_halves(b: GpuBuilder, whole: Stage, halves: Split) -> Iterator[Launch]:
    """The kernel that `b` has for the first half of `whole`, and any that finishes it."""
    if halves.second:
        b.note("split")
    yield b.launch([halves.first])._replace(arithmetic=whole.arithmetic)
    if halves.second:
        yield from _reduction(b.hardware, halves.graph, halves.second, may_split=False)
