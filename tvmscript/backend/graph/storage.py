"""Where the stored tensors lie: the order of their axes, their borders, and who shares memory."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.indexing import Loop, Loops, is_constant, stride
from tvmscript.backend.graph.stages import Border, Stage
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.node import Node
from tvmscript.ir.types import Dim, Dims, as_dim, dim_expr
from tvmscript.te.tensor import ProducerLoad, loads


class Storage(NamedTuple):
    """The element at some indices is at their sum weighted by `strides`, past `offset`, in the
    row-major tensor `memory`."""

    memory: te.Tensor
    order: tuple[int, ...]  # The axes, from the outermost in memory to the innermost.
    strides: Dims
    offset: Dim = 0
    border: Border | None = None
    is_alias: bool = False  # Whether the memory is another tensor's.
    margin: Border | None = None  # The tensor's own outer elements, if they are only padding.

    def address(self, indices: Sequence[Dim]) -> Expr:
        return dim_expr(as_dim(sum((i * n for i, n in zip(indices, self.strides)), self.offset)))


def packed(memory: te.Tensor, shape: Dims, order: Sequence[int]) -> Storage:
    """The axes `order` of a tensor of `shape`, packed. Its other axes take no room."""
    strides: list[Dim] = [0] * len(shape)
    step: Dim = 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return Storage(memory, tuple(order), tuple(map(as_dim, strides)))


def arranged(name: str, shape: Dims, dtype: DataType, order: Sequence[int]) -> Storage:
    """As `packed`, in new memory."""
    return packed(te.placeholder([shape[axis] for axis in order], dtype, name), shape, order)


def is_direct(load: Node) -> bool:
    """Whether `load` is one at a place that does not depend on data."""
    return isinstance(load, ProducerLoad) and not loads(load.indices)


@dataclass(frozen=True)
class Layout:
    """The storage of every tensor: row-major in its own memory, unless it is one of `special`."""

    special: Mapping[te.Tensor, Storage] = field(default_factory=dict)

    def __getitem__(self, tensor: te.Tensor) -> Storage:
        return self.special.get(tensor) or packed(tensor, tensor.shape, range(tensor.ndim))

    def with_storage(self, tensor: te.Tensor, storage: Storage) -> Layout:
        """For a schedule's few tensors: it copies nothing, but each one slows a look-up."""
        return Layout(ChainMap({tensor: storage}, self.special))  # type: ignore[arg-type]

    def loops(self, stage: Stage) -> Loops:
        """A stage's loops in the order of its storage."""
        loops = ((stage.axes[at], stage.shape[at]) for at in self[stage.tensor].order)
        return tuple(loop for loop in loops if not is_constant(loop[1], 1))

    def contiguous_loop(self, stage: Stage, loops: Sequence[Loop]) -> Loop | None:
        """Which of `loops` walks through the largest tensor that `stage` reads."""
        if (main := stage.main_load) is None:
            return None
        address = self[main.tensor].address(main.indices)
        steps = ((loop, stride(address, loop[0], stage.facts)) for loop in reversed(loops))
        return next((loop for loop, step in steps if is_constant(step, 1)), None)
