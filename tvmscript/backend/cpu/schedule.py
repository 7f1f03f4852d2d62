"""From a graph to the kernels that compute it on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tvmscript.backend.cpu.attention import write_attention
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import group_rows, write_row_group
from tvmscript.backend.cpu.vectors import fill_border
from tvmscript.backend.cpu.winograd import as_winograd
from tvmscript.backend.graph import constants, fusion, grouping, layouts
from tvmscript.backend.graph.contractions import as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, RowGroup
from tvmscript.backend.graph.stages import Procedure
from tvmscript.backend.launches import Launch, Scheduler, launch_of_procedure
from tvmscript.ops.procedures import Registers

PIPELINE = (
    constants.fold_constants,
    fusion.inline,
    fusion.fuse_epilogues,
    layouts.alias_reshapes,
    layouts.transpose_outputs,
    layouts.lay_out,
    layouts.transpose_constants,
    group_rows,
    grouping.group_attention,
)


def scheduler(hardware: Hardware) -> Scheduler:
    registers = Registers(hardware.vector_bytes, hardware.vector_registers)
    return Scheduler(PIPELINE, partial(_launches, hardware), registers)


def _launches(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    for group in graph.groups:
        if isinstance(group, Procedure):
            yield launch_of_procedure(group)
        else:
            yield from _kernels(partial(CpuBuilder, graph, hardware), group)


def _kernels(
    new_builder: Callable[[], CpuBuilder], group: RowGroup | Attention
) -> Iterator[Launch]:
    b, root = new_builder(), group.root
    parts = None if root.is_empty else as_contraction(root)
    if parts and (winograd := as_winograd(b.hardware, b.layout, parts)):
        yield from winograd.launches(new_builder)
        return
    fill_border(b, root)
    if root.is_empty:
        pass
    elif isinstance(group, Attention):
        write_attention(b, group)
    elif parts:
        Product(b, parts).write()
    elif len(group.stages) == 1:
        write_stage(b, root)
    else:
        write_row_group(b, group)
    for stage, is_needed in b.prerequisites:
        with (before := new_builder()).only_if(is_needed):
            write_stage(before, stage)
        yield before.launch([stage])
    yield b.launch(group.stages)
