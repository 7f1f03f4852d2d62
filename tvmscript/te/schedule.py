"""`create_schedule`: the loop transformations, as TVM once offered them on tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Var
from tvmscript.ir.tir import ForKind, IterVar, PrimFunc
from tvmscript.ir.types import Dim
from tvmscript.schedule import kinds, loops
from tvmscript.schedule.errors import ScheduleError
from tvmscript.schedule.program import LoopSite, Program, distinct
from tvmscript.te.prim_funcs import LoopNests
from tvmscript.te.tensor import Operation, Tensor


def thread_axis(
    dom: str | Range | tuple[Dim, Dim] | None = None, tag: str = "", name: str = ""
) -> IterVar:
    """The index of a block or a thread, such as `thread_axis("threadIdx.x")`, to bind a loop to."""
    tag = dom if isinstance(dom, str) else tag
    return IterVar(None, Var(name or tag, "int32"), IterVar.ThreadIndex, tag)


class OperationSchedule:
    """The loops of one operation. They start as its `axis` and then its `reduce_axis`."""

    def __init__(self, op: Operation, nests: LoopNests) -> None:
        self.op, self.program = op, Program(PrimFunc((), distinct(nests.nests[op])))
        self._loops = nests.loop_vars[op]

    def split(
        self, parent: IterVar, factor: Dim | None = None, nparts: Dim | None = None
    ) -> tuple[IterVar, ...]:
        """An outer loop of `nparts` steps, or an inner one of `factor`, and the other one."""
        if (factor is None) == (nparts is None):
            raise ScheduleError("illegal-schedule", "split needs either factor or nparts")
        loop = self._loop(parent)
        names = f"{loop.var.name}_outer", f"{loop.var.name}_inner"
        parts = loops.split(loop, (nparts, factor), names=names)
        return tuple(self._axis(part, parent.iter_type) for part in parts)

    def fuse(self, *axes: IterVar) -> IterVar:
        fused = loops.fuse([*map(self._loop, axes)])
        return self._axis(fused, axes[0].iter_type)

    def reorder(self, *axes: IterVar) -> None:
        with self.program.all_or_nothing():
            loops.reorder([*map(self._loop, axes)])

    def tile(self, x: IterVar, y: IterVar, x_factor: Dim, y_factor: Dim) -> tuple[IterVar, ...]:
        """Split two loops, and put both outer parts first."""
        (x_outer, x_inner), (y_outer, y_inner) = self.split(x, x_factor), self.split(y, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def parallel(self, axis: IterVar) -> None:
        kinds.set_kind(self._loop(axis), ForKind.PARALLEL)

    def vectorize(self, axis: IterVar) -> None:
        kinds.set_kind(self._loop(axis), ForKind.VECTORIZED)

    def unroll(self, axis: IterVar) -> None:
        kinds.set_kind(self._loop(axis), ForKind.UNROLLED)

    def bind(self, axis: IterVar, thread: IterVar) -> None:
        kinds.bind(self._loop(axis), thread.thread_tag)

    def _loop(self, axis: IterVar) -> LoopSite:
        if axis not in self._loops:
            raise ScheduleError("illegal-schedule", f"{axis!r} is not an axis of {self.op.name}")
        return self.program.loop(self._loops[axis])

    def _axis(self, var: Var, kind: int) -> IterVar:
        axis = IterVar(self.program.loop(var).range, var, kind)
        self._loops[axis] = var
        return axis


class Schedule:
    """An `OperationSchedule` for each operation that the outputs need: `schedule[tensor]`."""

    def __init__(self, ops: Operation | Sequence[Operation]) -> None:
        self.outputs = list(ops) if isinstance(ops, Sequence) else [ops]
        if not all(isinstance(op, Operation) for op in self.outputs):
            raise ScheduleError("illegal-schedule", "a schedule is made of operations", "pass B.op")
        self._nests = LoopNests(tensor for op in self.outputs for tensor in op.outputs)
        self._schedules = {op: OperationSchedule(op, self._nests) for op in self._nests.nests}

    def __getitem__(self, key: Tensor | Operation) -> OperationSchedule:
        op = key.op if isinstance(key, Tensor) else key
        if op not in self._schedules:
            raise ScheduleError("illegal-schedule", f"the schedule does not compute {op.name}")
        return self._schedules[op]

    def function(self, args: Sequence[Tensor | Var], name: str) -> PrimFunc:
        """The scheduled loops as a function of `args`."""
        self._nests.nests = {op: each.program.func.body for op, each in self._schedules.items()}
        return self._nests.function(args, name)


create_schedule = Schedule
