"""From a graph to the kernels that compute it on a CPU."""

from __future__ import annotations

from collections.abc import Iterator

from tvmscript import arith
from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.loops import StageWriter, fill_border
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import RowGroup, row_groups
from tvmscript.backend.fusion import Graph
from tvmscript.backend.indexing import is_constant
from tvmscript.backend.kernel_builder import KernelBuilder, launch_of
from tvmscript.backend.regions import Launch
from tvmscript.backend.storage import Layouts
from tvmscript.te.tensor import ProcedureOp


def schedule(hardware: Hardware, graph: Graph) -> Iterator[Launch]:
    layouts = Layouts(graph)
    groups = row_groups(layouts)
    for step in graph.steps:
        if isinstance(step, ProcedureOp):
            inputs = [layouts[graph.resolved(tensor)].memory for tensor in step.input_tensors]
            outputs = [layouts[tensor].memory for tensor in step.outputs]
            pairs = list(zip(inputs, step.input_buffers)), list(zip(outputs, step.output_buffers))
            yield launch_of([step], *pairs, step.body)
        elif step is groups[step].root:
            yield from _kernels(hardware, layouts, groups[step])


def _kernels(hardware: Hardware, layouts: Layouts, group: RowGroup) -> Iterator[Launch]:
    b, root = KernelBuilder(layouts), group.root
    fill_border(b, root)
    if any(is_constant(extent, 0) for extent in root.shape):
        pass
    elif contraction := as_contraction(root):
        product = Product(b, hardware, root, contraction)
        if product.packing:
            yield from _kernels(hardware, layouts, RowGroup(product.packing))
        product.write()
    elif len(group.members) == 1:
        StageWriter(b, hardware, root, {}, is_threaded=True).write()
    else:
        work = sum(
            arith.product(n for _, n in group.inner_loops(s) + s.over) for s in group.members
        )
        with nests.tasks(b, group.rows, work) as row:
            group.write_row(b, hardware, [row[var] for var, _ in group.rows])
    yield b.launch(group.members[::-1], layouts[root.tensor].memory)
