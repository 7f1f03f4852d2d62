"""From a graph to the kernels that compute it on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, update_wrapper

from tvmscript.backend.cuda import matmul
from tvmscript.backend.cuda.attention import group_attention
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS, Hardware
from tvmscript.backend.cuda.online_attention import write_attention
from tvmscript.backend.cuda.placement import external_calls
from tvmscript.backend.cuda.pointwise import write_pointwise
from tvmscript.backend.cuda.rows import compute_where_read, group_rows, team_size, write_rows
from tvmscript.backend.cuda.split_reductions import split
from tvmscript.backend.cuda.transposition import turned_loop, write_turned
from tvmscript.backend.graph import constants, fusion, layouts
from tvmscript.backend.graph.axis_splitting import split_grouped_axes
from tvmscript.backend.graph.contractions import Contraction, as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, RowGroup
from tvmscript.backend.graph.guards import drop_guards
from tvmscript.backend.graph.indexing import Loop, estimate, extents, is_static, points
from tvmscript.backend.graph.narrow_operands import narrow_operands
from tvmscript.backend.graph.scales import store_scales
from tvmscript.backend.graph.stages import Procedure, Reduction
from tvmscript.backend.launches import Launch, Scheduler, launch_of_procedure
from tvmscript.ir import scalars
from tvmscript.ir.types import Dim, as_dim

PIPELINE = (
    fusion.inline_views,
    constants.fold_constants,
    fusion.inline,
    fusion.fuse_epilogues,
    layouts.alias_reshapes,
    layouts.lay_out,
    layouts.transpose_constants,
    store_scales,
    split_grouped_axes,
    group_rows,
    group_attention,
)
_ENOUGH_THREADS = MULTIPROCESSORS * 2048
_SHORTEST_SHARE = 64  # Terms that a thread should have left when a reduction is split.
_MOST_PARTS_IF_UNKNOWN = 1024
_MOST_TERMS = 1 << 40


def scheduler(hardware: Hardware) -> Scheduler:
    narrow = update_wrapper(partial(narrow_operands, features=hardware.features), narrow_operands)
    return Scheduler((drop_guards, narrow, *PIPELINE), partial(_launches, hardware), is_gpu=True)


def _launches(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    for group in graph.groups:
        if isinstance(group, Procedure):
            yield launch_of_procedure(group)
        elif isinstance(group, Attention):
            write_attention(b := GpuBuilder(graph, hardware), group)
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
        yield from _product(hardware, graph, matmul.with_packed_weights(b, parts))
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


def _product(hardware: Hardware, graph: Graph, parts: Contraction) -> Iterator[Launch]:
    tilings, count, shortfall = matmul.plan(parts)

    def write(b: GpuBuilder, stage: Reduction, part: Loop | None) -> None:
        own = parts._replace(stage=stage)
        choices = tilings[-1:] if part else tilings
        b.choose([(when, partial(matmul.write_product, b, own, x, part)) for when, x in choices])

    return _whole_or_split(hardware, graph, parts.stage, count, shortfall, write)


def _reduction(hardware: Hardware, graph: Graph, stage: Reduction) -> Iterator[Launch]:
    size = _team_size(GpuBuilder(graph, hardware), RowGroup.of(stage))
    count = _parts(stage, size)
    return _whole_or_split(hardware, graph, stage, count, count - 2, partial(_write_teams, size))


def _parts(stage: Reduction, size: int) -> Dim:
    """Into how many parts a reduction by teams of `size` could be split, and still have work."""

    def parts(results: Dim, terms: Dim) -> Dim:
        # A thread that is alone may take a vector of results.
        threads = results // 2 + 1 if size == 1 else scalars.maximum(results, 1) * size
        most = scalars.minimum(_ENOUGH_THREADS // threads, terms // (size * _SHORTEST_SHARE))
        return as_dim(scalars.maximum(most, 1))

    results, terms = points(stage.loops), points(stage.over)
    fewest = estimate(n for n in extents(stage.loops) if type(n) is int)
    most = estimate([parts(fewest, terms if type(terms) is int else _MOST_TERMS)])
    if is_static([results, terms]) or most <= 2:
        return most
    return as_dim(scalars.minimum(parts(results, terms), _MOST_PARTS_IF_UNKNOWN))


def _write_teams(size: int, b: GpuBuilder, stage: Reduction, part: Loop | None) -> None:
    if size == 1:
        write_pointwise(b, stage, part)
    else:
        write_rows(b, RowGroup.of(stage), size, part)


def _whole_or_split(
    hardware: Hardware,
    graph: Graph,
    stage: Reduction,
    count: Dim,
    need: Dim,
    write: Callable[[GpuBuilder, Reduction, Loop | None], None],
) -> Iterator[Launch]:
    """`write` makes the kernel for `stage`, or for the first half of it if `need` is positive."""
    if (halves := split(graph, stage, count, need)) is None:
        write(b := GpuBuilder(graph, hardware), stage, None)
        yield b.launch([stage])
        return
    with (b := halves.builder(hardware)).only_if(halves.is_taken):
        write(b, halves.first, halves.part)
    b.note("split")
    yield b.launch([halves.first])._replace(arithmetic=stage.arithmetic)
    size = _team_size(halves.builder(hardware), RowGroup.of(halves.second))
    b = halves.builder(hardware)
    finish = partial(_write_teams, size, b, halves.second, None)
    b.choose([(halves.is_taken, finish), (True, partial(write, b, stage, None))])
    yield b.launch([halves.second])._replace(arithmetic=0)
