"""The graph itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter

from tvmscript import te
from tvmscript.backend.graph.groups import Group
from tvmscript.backend.graph.stages import Procedure, Stage, Step, stage_of
from tvmscript.backend.graph.storage import Layout
from tvmscript.ir.core import Var
from tvmscript.te.tensor import ComputeOp, ProcedureOp, producers_first


@dataclass(frozen=True, eq=False)
class Graph:
    """`steps` compute `outputs`, in order, from placeholders and constants.

    `sizes` are the symbolic variables that are dimensions, and so are not negative. The last
    passes choose the `layout`, and divide the steps into `groups`, one for each kernel.
    """

    steps: tuple[Step, ...]
    outputs: tuple[te.Tensor, ...]
    sizes: tuple[Var, ...]
    layout: Layout = field(default_factory=Layout)
    groups: tuple[Group, ...] = ()

    @staticmethod
    def of(outputs: Sequence[te.Tensor], sizes: Sequence[Var]) -> Graph:
        """The operations behind `outputs`. They keep the order in which they were defined, since a
        dimension of one may be a value that an earlier one computes."""
        steps: list[Step] = []
        for op in sorted(producers_first(outputs), key=attrgetter("serial")):
            if isinstance(op, ProcedureOp):
                steps.append(Procedure(op, tuple(op.input_tensors)))
            elif isinstance(op, ComputeOp):
                steps.append(stage_of(op.outputs[0], sizes))
        return Graph(tuple(steps), tuple(outputs), tuple(sizes))

    def with_steps(self, steps: Iterable[Step]) -> Graph:
        return replace(self, steps=tuple(steps))

    @cached_property
    def stages(self) -> Sequence[Stage]:
        return [step for step in self.steps if isinstance(step, Stage)]

    @cached_property
    def producers(self) -> Mapping[te.Tensor, Stage]:
        return {stage.tensor: stage for stage in self.stages}

    @cached_property
    def pinned(self) -> frozenset[te.Tensor]:
        """The tensors that must be stored whole and in row-major order, since others than stages
        read or write them."""
        procedures = [step for step in self.steps if isinstance(step, Procedure)]
        used = (tensor for step in procedures for tensor in (*step.inputs, *step.op.outputs))
        return frozenset((*self.outputs, *used))

    @cached_property
    def _readers(self) -> Mapping[te.Tensor, dict[Stage, None]]:
        found = defaultdict[te.Tensor, dict[Stage, None]](dict)
        for stage in reversed(self.stages):
            for load in stage.loads:
                found[load.tensor][stage] = None
        return found

    def readers(self, tensor: te.Tensor) -> list[Stage]:
        """The stages that load `tensor`, the last one first."""
        return list(self._readers.get(tensor, ()))

    def is_movable(self, tensor: te.Tensor) -> bool:
        """Whether a stage computes `tensor`, and nothing has fixed its storage."""
        is_ours = tensor in self.producers and tensor not in self.pinned
        return is_ours and not self.layout[tensor].is_alias

    def is_private(self, tensor: te.Tensor) -> bool:
        """Whether only the stages that read `tensor` itself use its memory."""
        return self.is_movable(tensor) and self.layout[tensor].border is None
