"""Deciding which tensors of a graph are stored. The others are computed where they are used."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tvmscript import te
from tvmscript.backend.contraction import as_contraction, is_direct
from tvmscript.backend.indexing import estimate, is_constant, is_static, tidied
from tvmscript.backend.stages import Stage, constant_data, evaluated
from tvmscript.ir import prim
from tvmscript.ir.core import Var
from tvmscript.ir.traversal import outside_variables, rewrite, variables
from tvmscript.ops.lowering import lower_data
from tvmscript.te.tensor import ComputeOp, Operation, ProcedureOp, ProducerLoad, loads

# A kernel takes in no more stages than this, which bounds its registers and our time.
_MOST_STAGES = 48
# A constant may be this much larger than those it is computed from.
_MOST_GROWTH = 1 << 16

Step = Stage | ProcedureOp


class Graph:
    """`steps` computes `outputs`, in order, from placeholders and constants.

    `sizes` are the symbolic variables that are dimensions, and so are not negative.
    """

    def __init__(self, outputs: Sequence[te.Tensor], sizes: Sequence[Var]) -> None:
        self.sizes = sizes
        self._steps: dict[Step, list[Stage]] = {}  # With the stages that were added after each.
        self._constants: dict[te.Tensor, te.Tensor] = {}
        for op in _needed(outputs):
            self._add(op)
        self.outputs = {tensor: self.resolved(tensor) for tensor in outputs}
        self.pinned = set(self.outputs.values())  # These are stored whole, in row-major order.
        for step in self.steps:
            if isinstance(step, ProcedureOp):
                self.pinned.update(map(self.resolved, step.input_tensors), step.outputs)
        self.readers: defaultdict[te.Tensor, dict[Stage, None]] = defaultdict(dict)
        self._inline()
        self.stage_of = {stage.tensor: stage for stage in self.stages}
        self._fuse_epilogues()

    @property
    def steps(self) -> list[Step]:
        return [each for step, added in self._steps.items() for each in (step, *added)]

    @property
    def stages(self) -> list[Stage]:
        return [step for step in self.steps if isinstance(step, Stage)]

    def resolved(self, tensor: te.Tensor) -> te.Tensor:
        """`tensor`, or the constant that it turned out to be."""
        return self._constants.get(tensor, tensor)

    def _add(self, op: Operation) -> None:
        if isinstance(op, ProcedureOp):
            self._steps[op] = []
        elif isinstance(op, ComputeOp):
            body = rewrite(op.body, self._with_constants, outside_variables)
            if (folded := _folded(op, body)) is not None:
                self._constants[op.outputs[0]] = folded
                self._add(folded.op)
            else:
                self._steps[Stage(op, self.sizes, body)] = []

    def _with_constants(self, part: Any) -> Any:
        is_folded = type(part) is ProducerLoad and part.tensor in self._constants
        return self._constants[part.tensor][part.indices] if is_folded else part

    def note_reads(self, stage: Stage) -> None:
        for load in stage.loads:
            self.readers[load.tensor][stage] = None

    def _inline(self) -> None:
        """From the results backwards, so that a stage's readers have their final form."""
        kept: list[Step] = []
        for step in reversed(self.steps):
            if isinstance(step, ProcedureOp):
                kept.append(step)
            elif step.tensor in self.pinned or not self._is_better_inlined(step):
                kept.append(step)
                self.note_reads(step)
            else:
                for reader in self.readers.pop(step.tensor, ()):
                    reader.replace_loads(step.tensor, lambda load: step.at(load.indices))  # noqa: B023
                    reader.origins[:0] = [] if is_direct(step.body) else step.origins
                    self.note_reads(reader)
        self._steps = {step: [] for step in reversed(kept)}

    def _is_better_inlined(self, stage: Stage) -> bool:
        readers = list(self.readers[stage.tensor])
        if not readers or _is_free(stage):
            return True
        if stage.reducer or any(map(as_contraction, readers)):
            return False
        if isinstance(stage.body, prim.Cast) and is_direct(stage.body.value):
            return not any(reader.border for reader in readers)
        (reader, *others) = readers
        sites = {reader.place_of(x): x for x in reader.loads if x.tensor is stage.tensor}
        if others or len(sites) > 1 or len(reader.origins) >= _MOST_STAGES:
            return False
        if reader.border or (stage.border and reader.reducer):
            return False  # The border is better stored around the tensor.
        loops = reader.loops + (reader.over if reader.reducer else [])
        used = variables(list(sites.values()))
        is_broadcast = any(not any(var is each for each in used) for var, _ in loops)
        return not is_broadcast and estimate(n for _, n in loops) <= 2 * estimate(stage.shape)

    def _fuse_epilogues(self) -> None:
        """A reduction whose elements go one each to another stage is finished by that stage."""
        for stage in reversed(self.stages):
            readers = list(self.readers[stage.tensor])
            if not stage.reducer or stage.tensor in self.pinned or len(readers) != 1:
                continue
            (reader,) = readers
            sites = [load for load in reader.loads if load.tensor is stage.tensor]
            if reader.reducer or reader.border or not _is_one_to_one(stage, reader, sites):
                continue
            reader.reducer, reader.over, reader.total = stage.reducer, stage.over, stage.total
            for var, extent in stage.over:
                reader.facts.bind(var, 0, extent)
            reader.term = tidied(stage.at(sites[0].indices, stage.term), reader.facts)
            reader.replace_loads(stage.tensor, lambda _: stage.total)  # noqa: B023
            reader.origins[:0] = stage.origins
            self.remove(stage)
            self.note_reads(reader)

    def remove(self, stage: Stage) -> None:
        for load in stage.loads:
            self.readers[load.tensor].pop(stage, None)
        del self._steps[stage]

    def copy_out(self, stage: Stage) -> None:
        """Free the layout of a pinned stage: it computes a new tensor, which another copies."""
        pinned, own = (
            stage.tensor,
            te.placeholder(stage.shape, stage.tensor.dtype, stage.tensor.name),
        )
        copy = Stage(te.compute(own.shape, lambda *i: own[i], "transpose").op, self.sizes)  # type: ignore[arg-type]
        stage.tensor, copy.tensor = own, pinned
        self.stage_of |= {own: stage, pinned: copy}
        self._steps[stage].append(copy)
        self.note_reads(copy)


def _needed(outputs: Sequence[te.Tensor]) -> list[Operation]:
    """The operations behind `outputs`, in the order in which they were defined."""
    found: dict[Operation, None] = {}
    pending = [tensor.op for tensor in outputs]
    while pending:
        if (op := pending.pop()) not in found:
            found[op] = None
            pending += (tensor.op for tensor in op.input_tensors)
    return sorted(found, key=lambda op: op.serial)


def _is_free(stage: Stage) -> bool:
    """Whether a stage only rearranges another tensor, or is a number."""
    return stage.reducer is None and (is_direct(stage.body) or stage.body.is_closed)


def _folded(op: ComputeOp, body: Any) -> te.Tensor | None:
    """The constant that a stage is. A mere view is left to be inlined, which copies nothing."""
    tensors = {load.tensor for load in loads(body)}
    shape = op.outputs[0].shape
    if body.is_closed or not is_static(shape) or not all(map(constant_data, tensors)):
        return None
    axes = {axis.var for axis in (*op.axis, *op.reduce_axis)}
    bound = {*axes, *(variables(body.combiner) if op.reduce_axis else ())}
    size = math.prod(shape)
    if not bound.issuperset(variables(body)) or (is_direct(body) and size > 1):
        return None
    if size > sum(math.prod(tensor.shape) for tensor in tensors) + _MOST_GROWTH:
        return None
    try:
        return lower_data(evaluated(op, body).op.value)  # type: ignore[attr-defined]
    except (ArithmeticError, LookupError, ValueError):
        return None  # It fails when it runs, if it does run.


def _is_one_to_one(stage: Stage, reader: Stage, sites: list[ProducerLoad]) -> bool:
    if len({reader.place_of(site) for site in sites}) != 1:
        return False
    extents = dict(reader.loops)
    pairs = [(i, n) for i, n in zip(sites[0].indices, stage.shape) if not is_constant(n, 1)]
    is_permutation = len({id(index) for index, _ in pairs}) == len(pairs) == len(extents)
    return is_permutation and all(
        isinstance(i, Var) and i in extents and reader.facts.can_prove_equal(extents[i], n)
        for i, n in pairs
    )
