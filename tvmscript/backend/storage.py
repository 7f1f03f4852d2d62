"""Where the stored tensors lie: the order of their axes, their borders, and who shares memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.backend.contraction import as_contraction, is_direct
from tvmscript.backend.fusion import Graph
from tvmscript.backend.indexing import estimate, is_constant, stride
from tvmscript.backend.stages import Loop, Stage, constant_data, constant_tensor
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.types import Dim, Dims, as_dim, dim_expr

_DEEP = 16  # Channels from which a convolution wants them innermost in its input.


class Memory:
    """A packed array: a Relax tensor or a kernel's own. It may hold just `tensor`, row-major."""

    def __init__(self, name: str, shape: Dims, dtype: DataType, tensor: Any = None) -> None:
        self.name, self.shape, self.dtype, self.tensor = name, shape, dtype, tensor


class Border(NamedTuple):
    """A frame of `fill` around a tensor, with its width before and after each axis."""

    before: Dims
    after: Dims
    fill: Expr


class Storage(NamedTuple):
    """The element at some indices is at their sum weighted by `strides`, past `offset`."""

    memory: Memory
    order: tuple[int, ...]  # The axes, from the outermost in memory to the innermost.
    strides: Dims
    offset: Dim = 0
    border: Border | None = None

    def address(self, indices: Sequence[Any]) -> Expr:
        return dim_expr(as_dim(sum((i * n for i, n in zip(indices, self.strides)), self.offset)))


def packed(memory: Memory, shape: Dims, order: Sequence[int]) -> Storage:
    """The axes `order` of a tensor of `shape`, packed. Its other axes take no room."""
    strides: list[Any] = [0] * len(shape)
    step: Any = 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return Storage(memory, tuple(order), tuple(map(as_dim, strides)))


def arranged(name: str, shape: Dims, dtype: DataType, order: Sequence[int]) -> Storage:
    return packed(Memory(name, tuple(shape[axis] for axis in order), dtype), shape, order)


class Layouts(dict[te.Tensor, Storage]):
    """The storage of each tensor of a graph; row-major unless something else is better.

    A contraction stores its columns innermost, so a convolution's channels. What reads it follows
    suit, which carries one layout through a network without any operator knowing of it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._shared: set[te.Tensor] = set()
        for stage in graph.stages:
            self._share_with_output(stage)
        for stage in graph.stages:
            if stage.border and self._store_as_border(stage):
                graph.remove(stage)
            else:
                self._arrange(stage)

    def __missing__(self, tensor: te.Tensor) -> Storage:
        memory = Memory(tensor.name, tensor.shape, tensor.dtype, tensor)
        storage = self[tensor] = packed(memory, tensor.shape, range(tensor.ndim))
        return storage

    def loops(self, stage: Stage) -> list[Loop]:
        """A stage's loops in the order of its storage."""
        order = self[stage.tensor].order
        return [
            (stage.axes[at], stage.shape[at]) for at in order if not is_constant(stage.shape[at], 1)
        ]

    def contiguous_loop(self, stage: Stage, loops: list[Loop]) -> Loop | None:
        """Which of `loops` walks through the largest tensor that `stage` reads."""
        candidates = [load for load in stage.loads if is_direct(load)]
        if not candidates:
            return None
        main = max(candidates, key=lambda load: estimate(load.tensor.shape))
        address = self[main.tensor].address(main.indices)
        steps = ((loop, stride(address, loop[0], stage.facts)) for loop in reversed(loops))
        return next((loop for loop, step in steps if is_constant(step, 1)), None)

    def is_private(self, tensor: te.Tensor) -> bool:
        """Whether only the stages that read `tensor` itself use its memory."""
        return self._producer(tensor) is not None and self[tensor].border is None

    def _producer(self, tensor: te.Tensor) -> Stage | None:
        """The stage of `tensor`, if nothing has fixed its storage."""
        if tensor in self.graph.pinned or tensor in self._shared:
            return None
        return self.graph.stage_of.get(tensor)

    def _share_with_output(self, copy: Stage) -> None:
        """A result that only reshapes a stage needs no copy: the stage writes there."""
        source: Any = copy.body
        if copy.reducer or not is_direct(source) or not (producer := self._producer(source.tensor)):
            return
        contraction = as_contraction(producer)
        if contraction and contraction.column[0] is not producer.loops[-1][0]:
            return
        sizes = arith.product(copy.shape), arith.product(producer.shape)
        places = te.flat_index(copy.axes, copy.shape), te.flat_index(source.indices, producer.shape)
        if copy.facts.can_prove_equal(*sizes) and copy.facts.can_prove_equal(*places):
            self[source.tensor] = packed(
                self[copy.tensor].memory, producer.shape, range(len(producer.axes))
            )
            self._shared.add(source.tensor)
            self.graph.remove(copy)

    def _arrange(self, stage: Stage) -> None:
        contraction = as_contraction(stage)
        inner = contraction.column if contraction else self._inherited_loop(stage)
        if inner is not None and inner[0] is not stage.loops[-1][0]:
            if stage.tensor in self.graph.pinned and contraction:
                self.graph.copy_out(stage)
            if self._producer(stage.tensor):
                order = sorted(range(len(stage.axes)), key=lambda at: stage.axes[at] is inner[0])
                self[stage.tensor] = arranged(
                    stage.tensor.name, stage.shape, stage.tensor.dtype, order
                )
        if not contraction and stage.loops:
            self._turn_constants(stage, self.loops(stage)[-1][0])

    def _inherited_loop(self, stage: Stage) -> Loop | None:
        """The loop that should be innermost for the sake of a contraction before or after."""
        for reader in self.graph.readers[stage.tensor] if stage.border else ():
            parts = as_contraction(reader)
            if parts and parts.left.tensor is stage.tensor:
                deep = {var for var, extent in reader.over if estimate([extent]) >= _DEEP}
                for axis, index in enumerate(parts.left.indices):
                    if isinstance(index, Var) and index in deep:
                        return stage.axes[axis], stage.shape[axis]
        orders = (self[load.tensor].order for load in stage.loads)
        is_rearranged = any(list(order) != sorted(order) for order in orders)
        return self.contiguous_loop(stage, stage.loops) if is_rearranged or stage.border else None

    def _turn_constants(self, stage: Stage, inner: Any) -> None:
        """Store a constant with the axis innermost along which `stage` reads whole vectors."""
        if stage.over and estimate(n for _, n in stage.over) > estimate(n for _, n in stage.loops):
            return
        for load in {load.tensor: load for load in stage.loads}.values():
            data = constant_data(load.tensor)
            axes = [at for at, index in enumerate(load.indices) if index is inner]
            if data is not None and axes and estimate(data.shape[axes[0] + 1 :]) > 1:
                order = sorted(range(len(data.shape)), key=lambda at: at == axes[0])
                turned = constant_tensor(data.numpy().transpose(order))
                stage.replace_loads(load.tensor, lambda x: turned[[x.indices[at] for at in order]])  # noqa: B023

    def _store_as_border(self, pad: Stage) -> bool:
        """Let the stage inside a padded tensor write straight into it."""
        border = Border(*pad.border)  # type: ignore[misc]
        inside = pad.tensor.op.input_tensors[0] if pad.loads else None
        if (
            len(pad.loads) != 1
            or pad.loads[0].tensor is not inside
            or not self._producer(pad.tensor)
        ):
            return False
        if not self._producer(inside) or not all(
            type(w) is int and w >= 0 for w in border.before + border.after
        ):
            return False
        storage = self[inside]
        if storage.border is None:
            framed = arranged(inside.name, pad.shape, inside.dtype, storage.order)
            self[inside] = framed._replace(
                offset=as_dim(framed.address(border.before)), border=border
            )
        elif not structural_equal(tuple(storage.border), tuple(border)):
            return False
        self[pad.tensor] = self[inside]._replace(offset=0, border=None)
        self._shared.add(pad.tensor)
        return True
