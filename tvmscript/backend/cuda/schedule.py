"""From a graph to the kernels that compute it on a GPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvmscript.backend.attention import Attention
from tvmscript.backend.contraction import Contraction, as_contraction
from tvmscript.backend.cuda import matmul
from tvmscript.backend.cuda.attention import AttentionWriter, can_fuse
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS, Hardware
from tvmscript.backend.cuda.layouts import GpuLayouts
from tvmscript.backend.cuda.placement import external_calls
from tvmscript.backend.cuda.pointwise import write_pointwise
from tvmscript.backend.cuda.rows import RowGroup, team_size, write_rows
from tvmscript.backend.cuda.splitting import split
from tvmscript.backend.cuda.transposition import turned_loop, write_turned
from tvmscript.backend.fusion import Graph
from tvmscript.backend.indexing import estimate, is_constant, is_static
from tvmscript.backend.kernel_builder import launch_of_procedure
from tvmscript.backend.regions import Launch
from tvmscript.backend.stages import Loop, Stage, extents
from tvmscript.backend.units import units_of_work
from tvmscript.te.tensor import ProcedureOp

_ENOUGH_THREADS = MULTIPROCESSORS * 2048
_SHORTEST_SHARE = 64  # Terms that a thread should have left when a reduction is split.


def schedule(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    return _Scheduler(hardware, graph).launches()


def _weight(loops: Sequence[Loop]) -> int:
    """A guess at the number of terms. One of unknown length may be long, and too many threads for
    it cost little."""
    return estimate(n if type(n) is int else 2048 for n in extents(loops))


class _Scheduler:
    def __init__(self, hardware: Hardware, graph: Graph) -> None:
        self.hardware, self.layouts = hardware, GpuLayouts(graph)

    def launches(self) -> Iterator[Launch]:
        for unit in units_of_work(self.layouts, RowGroup, can_fuse):
            if isinstance(unit, ProcedureOp):
                yield launch_of_procedure(self.layouts, unit)
            elif isinstance(unit, Attention):
                AttentionWriter(b := self._builder(), unit).write()
                yield self._finished(b, unit.stages)
            elif unit.root.tensor not in self.layouts.unstored:
                yield from self._group(unit)

    def _builder(self) -> GpuBuilder:
        return GpuBuilder(self.layouts, self.hardware)

    def _finished(self, b: GpuBuilder, stages: Sequence[Stage]) -> Launch:
        return b.launch(stages, self.layouts[stages[-1].tensor].memory)

    def _group(self, group: RowGroup) -> Iterator[Launch]:
        root, b = group.root, self._builder()
        parts = as_contraction(root)
        if any(is_constant(extent, 0) for extent in root.shape):
            pass
        elif not group.reductions or external_calls((root.body, root.term)):
            group.compute_where_read(b)
            if reading := turned_loop(b, root):
                write_turned(b, root, reading)
            else:
                write_pointwise(b, root)
        elif parts and matmul.is_worth_tiles(root, parts):
            yield from self._product(root, parts)
            return
        elif len(group.members) == 1:
            yield from self._reduction(root)
            return
        elif group.reductions == [root] and self._team_size(group) == 1:
            group.compute_where_read(b)
            write_pointwise(b, root)
        else:
            write_rows(b, group, self._team_size(group))
        yield self._finished(b, group.members[::-1])

    def _team_size(self, group: RowGroup) -> int:
        """Threads share a row if it lies along memory, or if there are too few rows."""
        first, probe = group.reductions[0], self._builder()
        group.compute_where_read(probe)
        rows, length = estimate(extents(group.rows)), _weight(first.over)
        if len(group.members) > 1:
            length = max(length, _weight(group.inner_loops(group.root)))
        term = probe.formulas(first)[1]
        is_across = probe.runs_along(term, first.loops) or not probe.runs_along(term, first.over)
        if is_across and rows >= (32 if len(group.members) == 1 else 4096):
            return 1
        return team_size(rows, length)

    def _reduction(self, stage: Stage, may_split: bool = True) -> Iterator[Launch]:
        size = self._team_size(RowGroup(stage))
        terms, threads = _weight(stage.over), max(1, estimate(stage.shape)) * size
        if not stage.loops and not is_static(extents(stage.over)):
            terms = _ENOUGH_THREADS * _SHORTEST_SHARE
        if size == 1:  # Each thread may then take a vector of results.
            threads = threads // 2 + 1
        count = min(_ENOUGH_THREADS // threads, terms // (size * _SHORTEST_SHARE))
        first, part, second = split(self.layouts, stage, count if count > 2 and may_split else 1)
        b = self._builder()
        if size == 1:
            write_pointwise(b, first, part)
        else:
            write_rows(b, RowGroup(first), size, part)
        yield self._finished(b, [first])._replace(arithmetic=stage.arithmetic)
        if second:
            yield from self._reduction(second, may_split=False)

    def _product(self, stage: Stage, parts: Contraction) -> Iterator[Launch]:
        tiling, count = matmul.plan(stage, parts)
        first, part, second = split(self.layouts, stage, count)
        matmul.write_product(b := self._builder(), first, parts, tiling, part)
        yield self._finished(b, [first])._replace(arithmetic=stage.arithmetic)
        if second:
            yield from self._reduction(second, may_split=False)
