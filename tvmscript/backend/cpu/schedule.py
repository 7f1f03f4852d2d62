"""From a graph to the kernels that compute it on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tvmscript.backend.cpu.attention import write_attention
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.depthwise import as_depthwise
from tvmscript.backend.cpu.dots import as_dots
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import group_rows, write_row_group
from tvmscript.backend.cpu.vectors import fill_border
from tvmscript.backend.cpu.winograd import as_winograd
from tvmscript.backend.graph import borders, concatenation, constants, fusion, grouping, layouts
from tvmscript.backend.graph.axis_splitting import split_axis
from tvmscript.backend.graph.contractions import Grouped, as_contraction, as_grouped
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, RowGroup
from tvmscript.backend.graph.stages import Procedure
from tvmscript.backend.launches import Launch, Scheduler, launch_of_procedure
from tvmscript.backend.repeats import Repeats
from tvmscript.ops.procedures import Registers

PIPELINE = (
    concatenation.share_prefixes,
    constants.fold_constants,
    fusion.inline,
    borders.narrow_borders,
    concatenation.cut_concatenations,
    fusion.fuse_epilogues,
    layouts.alias_reshapes,
    layouts.lay_out,
    borders.store_borders,
    concatenation.place_pieces,
    layouts.transpose_constants,
    group_rows,
    grouping.group_attention,
)


def scheduler(hardware: Hardware) -> Scheduler:
    registers = Registers(hardware.vector_bytes, hardware.vector_registers)
    return Scheduler(PIPELINE, partial(_launches, hardware, Repeats()), registers)


def _launches(hardware: Hardware, repeats: Repeats, graph: Graph) -> Iterator[Launch]:
    for group in graph.groups:
        if isinstance(group, Procedure):
            yield launch_of_procedure(group)
        else:
            schedule = partial(_kernels, partial(CpuBuilder, graph, hardware), group)
            yield from repeats.launches(graph, group, schedule)


def _kernels(
    new_builder: Callable[[], CpuBuilder], group: RowGroup | Attention
) -> Iterator[Launch]:
    b, root = new_builder(), group.root
    parts = None if root.is_empty else as_contraction(root)
    if parts and (winograd := as_winograd(b.hardware, b.layout, parts)):
        yield from winograd.launches(new_builder)
        return
    fill_border(b, root)
    groups = None if root.is_empty else as_grouped(root)
    if groups and (depthwise := as_depthwise(b, groups)):
        depthwise.write()
    elif groups and groups.run > 1:
        _write_groups(b, groups)
    elif root.is_empty:
        pass
    elif isinstance(group, Attention):
        write_attention(b, group)
    elif len(group.stages) == 1 and (dots := as_dots(b, root)):
        dots.write()
    elif parts:
        Product(b, parts).write()
    elif len(group.stages) == 1:
        write_stage(b, root)
    else:
        write_row_group(b, group)
    for tensor, write in b.prerequisites.items():
        write(before := new_builder())
        yield before.launch([], tensor)
    yield b.launch(group.stages)


def _write_groups(b: CpuBuilder, groups: Grouped) -> None:
    """A grouped convolution as a batch of contractions."""
    axis = groups.stage.position(groups.channel[0])
    split, storage = split_axis(b.graph, groups.stage, axis, groups.run)
    b.layout = b.layout.with_storage(split.tensor, storage)
    if parts := as_contraction(split):
        Product(b, parts).write()
    else:
        write_stage(b, groups.stage)
