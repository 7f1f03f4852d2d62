"""What a target makes of a graph: kernels, each with its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.c.kernels import bound_by
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.stages import Procedure
from tvmscript.ir import tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Var
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import Dim
from tvmscript.ops.procedures import Registers
from tvmscript.te.tensor import Operation

SCHEDULE = "tvmscript.schedule"  # On a kernel: the names of the schedules that wrote it.


class Launch(NamedTuple):
    """A kernel and its arguments, which it takes in this order."""

    origins: Sequence[Operation]
    function: tir.PrimFunc
    inputs: Sequence[te.Tensor]
    scalars: Sequence[Var]
    outputs: Sequence[te.Tensor]
    arithmetic: Dim = 0  # About how many operations on floats it does.


class Scheduler(NamedTuple):
    """A target's passes from graph to graph, and what then writes the kernels."""

    pipeline: Sequence[Callable[[Graph], Graph]]
    launches: Callable[[Graph], Iterator[Launch]]
    registers: Registers = Registers()
    is_gpu: bool = False


def launch_of(
    origins: Sequence[Operation],
    inputs: Sequence[tuple[te.Tensor, Buffer]],
    outputs: Sequence[tuple[te.Tensor, Buffer]],
    body: tir.Stmt,
    schedules: Sequence[str],
) -> Launch:
    """The variables that `body` needs besides the buffers become scalar parameters."""
    read, written = ([buffer for _, buffer in pairs] for pairs in (inputs, outputs))
    parts = list(walk((read, written, body), lambda part: not part.is_closed))
    bound = {var for part in parts for var in bound_by(part)}
    free = [part for part in parts if isinstance(part, Var) and part not in bound]
    sizes = [var for var in free if not isinstance(var, Buffer)]
    function = tir.PrimFunc((*read, *sizes, *written), body).with_attr(SCHEDULE, schedules)
    return Launch(origins, function, [x for x, _ in inputs], sizes, [x for x, _ in outputs])


def launch_of_procedure(step: Procedure) -> Launch:
    op = step.op
    pairs = list(zip(step.inputs, op.input_buffers)), list(zip(op.outputs, op.output_buffers))
    return launch_of([op], *pairs, op.body, ["procedure"])
