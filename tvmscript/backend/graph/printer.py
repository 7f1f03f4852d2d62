"""A graph as text, for people to read and to diff. It is not TVMScript, and nothing parses it."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript import te
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.contractions import as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import Datum, Loop
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage
from tvmscript.ir.dtype import INT64
from tvmscript.printer.core import Printer, prints
from tvmscript.te.tensor import ProducerLoad


def graph_text(graph: Graph) -> str:
    return "\n".join(_GraphPrinter(graph).all_lines())


class _GraphPrinter(Printer):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.plain_integers = graph, INT64

    def all_lines(self) -> list[str]:
        graph = self.graph
        self._declare()
        for group in graph.groups or graph.steps:
            if isinstance(group, Procedure):
                made, given = map(self._names, (group.op.outputs, group.inputs))
                self.line(f"{made} = procedure {self.text(group.op.name)}({given})")
            elif isinstance(group, Stage):
                self._stage(group)
            else:
                with self.indented("attention:" if isinstance(group, Attention) else "kernel:"):
                    for stage in group.stages:
                        self._stage(stage)
        self.line(f"return {self._names(graph.outputs)}")
        return self.lines

    def _declare(self) -> None:
        """Name everything that outlives a stage, and list what no stage computes."""
        graph = self.graph
        for size in graph.sizes:
            self.define(size)
        procedures = [step for step in graph.steps if isinstance(step, Procedure)]
        made = [*graph.producers, *(tensor for step in procedures for tensor in step.op.outputs)]
        read = [load.tensor for stage in graph.stages for load in stage.loads]
        read += [*(tensor for step in procedures for tensor in step.inputs), *graph.outputs]
        memories = {graph.layout[tensor].memory for tensor in made}
        for tensor in dict.fromkeys([*read, *made, *(graph.layout[x].memory for x in made)]):
            if tensor in read or tensor in made or tensor in graph.pinned:
                self.names.define(tensor, tensor.name)
        for tensor in dict.fromkeys(read):
            if tensor not in made:
                memory = graph.layout[tensor].memory
                kind = "constant" if constant_data(tensor) else "input"
                self.line(f"{self._typed(tensor)} = {'alias' if memory in memories else kind}")

    def _names(self, tensors: Iterable[te.Tensor]) -> str:
        return ", ".join(self.names.of[tensor] for tensor in tensors)

    def _typed(self, tensor: te.Tensor) -> str:
        return f"{self.names.of[tensor]}: {tensor.dtype}[{self.joined(tensor.shape)}]"

    def _loops(self, loops: Iterable[Loop]) -> str:
        return ", ".join(f"{self.text(var)} < {self.text(extent)}" for var, extent in loops)

    def _stage(self, stage: Stage) -> None:
        with self.names.scope(), self.indented(self._typed(stage.tensor) + self._storage(stage)):
            element = f"{self.names.of[stage.tensor]}[{self.joined(stage.axes)}]"
            if isinstance(stage, Reduction):
                term = self.text(stage.term)
                with self.names.scope():
                    operands = (Datum(name, stage.term.ty) for name in "ab")
                    reducer = self.text(stage.reducer.combine(*operands))
                how = "sum" if stage.reducer.is_sum else f"reduce({reducer})"
                total = f"{self.text(stage.accumulator)}: {stage.accumulator.dtype}"
                self.line(f"{total} = {how} of {term} over {self._loops(stage.over)}")
            if parts := as_contraction(stage):
                roles = {"batch": parts.batch, "rows": parts.rows, "column": [parts.column]}
                shown = (f"{role} {self._loops(loops)}" for role, loops in roles.items() if loops)
                self.line(f"# contraction: {'; '.join(shown)}")
            self.line(f"{element} = {self.text(stage.body)}")

    def _storage(self, stage: Stage) -> str:
        storage, notes = self.graph.layout[stage.tensor], []
        if list(storage.order) != sorted(storage.order):
            notes.append(f"order {self.text(storage.order)}")
        if storage.border:
            notes.append(f"border {self.joined(storage.border)}")
        if storage.is_alias and storage.memory in self.names.of:
            notes.append(f"stored in {self.names.of[storage.memory]}")
        return "".join(f", {note}" for note in notes)


@prints(ProducerLoad)
def _load(p: Printer, load: ProducerLoad) -> str:
    name = p.names.of.get(load.tensor) or p.names.define(load.tensor, load.tensor.name)
    return f"{name}[{p.joined(load.indices) or '()'}]"
