"""From a graph to the kernels that compute it on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, update_wrapper

from tvmscript.backend.cpu.attention import write_attention
from tvmscript.backend.cpu.bands import group_bands, write_band
from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.depthwise import as_depthwise, suits_depthwise
from tvmscript.backend.cpu.dots import as_dots
from tvmscript.backend.cpu.few_rows import FEW_ROWS, may_have_few_rows, write_in_place
from tvmscript.backend.cpu.frames import fill_frame
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.lines import by_lines
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import group_rows, write_row_group
from tvmscript.backend.cpu.slabs import group_slabs, write_slab
from tvmscript.backend.cpu.split_sums import split_sums
from tvmscript.backend.cpu.winograd import as_winograd
from tvmscript.backend.graph import borders, concatenation, constants, fusion, grouping, layouts
from tvmscript.backend.graph.activations import shorten_activations
from tvmscript.backend.graph.axis_splitting import join_last_axes, split_axis
from tvmscript.backend.graph.contractions import Contraction, as_contraction, as_grouped
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, Band, RowGroup, Slab, StageGroup
from tvmscript.backend.graph.guards import drop_guards
from tvmscript.backend.graph.indexing import points
from tvmscript.backend.graph.narrow_operands import narrow_operands
from tvmscript.backend.graph.planes import keep_planes
from tvmscript.backend.graph.requantizing import shorten_requantizing
from tvmscript.backend.graph.scales import store_scales
from tvmscript.backend.graph.stages import Procedure, Stage
from tvmscript.backend.graph.ties import tie_weights
from tvmscript.backend.launches import Launch, Scheduler, launch_of_procedure
from tvmscript.backend.repeats import Repeats
from tvmscript.ops.procedures import Registers

PIPELINE = (
    concatenation.share_prefixes,
    constants.fold_constants,
    fusion.inline,
    shorten_activations,
    tie_weights,
    borders.narrow_borders,
    concatenation.cut_concatenations,
    fusion.fuse_epilogues,
    shorten_requantizing,
    keep_planes,
    layouts.alias_reshapes,
    layouts.lay_out,
    split_sums,
    borders.store_borders,
    concatenation.place_pieces,
    layouts.transpose_constants,
    store_scales,
    group_rows,
    grouping.group_attention,
    group_bands,
    group_slabs,
)


def scheduler(hardware: Hardware) -> Scheduler:
    registers = Registers(hardware.vector_bytes, hardware.vector_registers)
    narrow = update_wrapper(partial(narrow_operands, features=hardware.features), narrow_operands)
    return Scheduler(
        (drop_guards, narrow, *PIPELINE), partial(_launches, hardware, Repeats()), registers
    )


def _launches(hardware: Hardware, repeats: Repeats, graph: Graph) -> Iterator[Launch]:
    for group in graph.groups:
        if isinstance(group, Procedure):
            yield launch_of_procedure(group)
        else:
            schedule = partial(_kernels, partial(CpuBuilder, graph, hardware), group)
            yield from repeats.launches(graph, group, schedule)


def _kernels(new_builder: Callable[[], CpuBuilder], group: StageGroup) -> Iterator[Launch]:
    b, root = new_builder(), group.root
    is_alone = not (root.is_empty or group.stages[1:])
    stage = _in_groups(b, root) if is_alone else root
    if is_alone and (winograd := as_winograd(b.hardware, b.layout, stage)):
        yield from winograd.launches(b, new_builder, root)
        return
    fill_frame(b, root)
    if root.is_empty:
        pass
    elif isinstance(group, Attention):
        write_attention(b, group)
    elif isinstance(group, Band):
        write_band(b, group)
    elif isinstance(group, Slab):
        write_slab(b, group)
    elif group.stages[1:]:
        write_row_group(b, group)
    else:
        _write_alone(b, stage)
    for tensor, write in b.prerequisites.items():
        write(before := new_builder())
        yield before.launch([], tensor)
    stored = group.stored if isinstance(group, RowGroup) else ()
    yield b.launch(group.stages, root.tensor, *(stage.tensor for stage in stored))


def _in_groups(b: CpuBuilder, stage: Stage) -> Stage:
    """`stage` as a batch of contractions, if it is a convolution with groups wide enough."""
    groups = as_grouped(stage)
    if groups is None or groups.run == 1 or suits_depthwise(b, groups):
        return stage
    split, storage = split_axis(b.graph, stage, stage.position(groups.channel[0]), groups.run)
    b.layout = b.layout.with_storage(split.tensor, storage)
    return split if as_contraction(split) else stage


def _write_alone(b: CpuBuilder, stage: Stage) -> None:
    while joined := join_last_axes(b.graph, b.layout, stage):
        stage, b.layout = joined
    if (groups := as_grouped(stage)) and (depthwise := as_depthwise(b, groups)):
        depthwise.write()
    elif dots := as_dots(b, stage):
        dots.write()
    elif parts := as_contraction(stage):
        _write_product(b, parts)
    else:
        write_stage(b, stage)


def _write_product(b: CpuBuilder, parts: Contraction) -> None:
    if not may_have_few_rows(b, parts):
        return Product(b, by_lines(b, parts) or parts).write()
    with b.when(points(parts.rows) <= FEW_ROWS):
        write_in_place(b, parts)
    with b.otherwise():
        Product(b, parts, fewest=FEW_ROWS + 1).write()
