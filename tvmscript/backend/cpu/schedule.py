"""From a graph to the kernels that compute it on a CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvmscript import te
from tvmscript.backend.attention import Attention
from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.cpu.attention import write_attention
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.loops import StageWriter
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import RowGroup
from tvmscript.backend.cpu.vectors import fill_border
from tvmscript.backend.cpu.winograd import as_winograd
from tvmscript.backend.fusion import Graph
from tvmscript.backend.indexing import is_constant
from tvmscript.backend.kernel_builder import KernelBuilder, launch_of_procedure
from tvmscript.backend.regions import Launch
from tvmscript.backend.stages import Stage
from tvmscript.backend.storage import Layouts
from tvmscript.backend.units import units_of_work
from tvmscript.te.tensor import ProcedureOp


def schedule(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    return _Scheduler(hardware, graph).launches()


class _Scheduler:
    def __init__(self, hardware: Hardware, graph: Graph) -> None:
        self.hardware, self.layouts = hardware, Layouts(graph)

    def launches(self) -> Iterator[Launch]:
        for unit in units_of_work(self.layouts, RowGroup):
            if isinstance(unit, ProcedureOp):
                yield launch_of_procedure(self.layouts, unit)
            elif isinstance(unit, Attention):
                fill_border(b := self._builder(), unit.result)
                write_attention(b, unit)
                yield from self._finished(b, unit.stages, unit.result.tensor)
            else:
                yield from self._group(unit)

    def _builder(self) -> KernelBuilder:
        return KernelBuilder(self.layouts, self.hardware)

    def _finished(
        self, b: KernelBuilder, stages: Sequence[Stage], output: te.Tensor
    ) -> Iterator[Launch]:
        for stage, is_needed in b.prerequisites:
            with (before := self._builder()).only_if(is_needed):
                if not any(is_constant(extent, 0) for extent in stage.shape):
                    StageWriter(before, stage, {}, is_threaded=True).write()
            yield before.launch([stage], self.layouts[stage.tensor].memory)
        yield b.launch(stages, self.layouts[output].memory)

    def _group(self, group: RowGroup) -> Iterator[Launch]:
        b, root = self._builder(), group.root
        is_empty = any(is_constant(extent, 0) for extent in root.shape)
        if not is_empty and (winograd := as_winograd(self.hardware, self.layouts, root)):
            for b, output, arithmetic in winograd.kernels(self._builder):
                yield b.launch([root], self.layouts[output].memory)._replace(arithmetic=arithmetic)
            return
        fill_border(b, root)
        if is_empty:
            pass
        elif contraction := as_contraction(root):
            Product(b, root, contraction).write()
        elif len(group.members) == 1:
            StageWriter(b, root, {}, is_threaded=True).write()
        else:
            group.write(b)
        yield from self._finished(b, group.members[::-1], root.tensor)
