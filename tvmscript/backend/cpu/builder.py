"""Writing a kernel for a CPU, whose threads keep parts of tensors in their own caches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.c.kernels import OUTLINED
from tvmscript.backend.cpu.hardware import CACHE_LINE, Hardware, is_in_one_set
from tvmscript.backend.graph.constants import is_computable, precomputed
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import has_checks, replaced
from tvmscript.backend.graph.stages import stage_of
from tvmscript.backend.graph.storage import arranged
from tvmscript.backend.kernel_builder import KernelBuilder, Store
from tvmscript.ir.core import Var
from tvmscript.ir.scalars import literal
from tvmscript.ir.tir import AttrStmt, ForKind
from tvmscript.ir.types import Dim


class Window(NamedTuple):
    """A part of an axis."""

    start: Dim
    size: Dim


class CpuBuilder(KernelBuilder):
    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        super().__init__(graph)
        self.hardware = hardware
        # The tensors that other kernels must compute before this one, and what writes each.
        self.prerequisites: dict[te.Tensor, Callable[[CpuBuilder], None]] = {}
        # If it is set, a loop of exponentials calls it with the number of elements of each vector.
        self.fetch_ahead: Callable[[int], None] | None = None

    def prepacked(self, packed: te.Tensor) -> te.Tensor | None:
        """`packed` as a constant, if it rearranges one."""
        packing = stage_of(packed, self.graph.sizes)
        if not is_computable(packing) or has_checks(packing.body):
            return None
        self.note("prepacked")
        return precomputed(packing)

    def store_lanes(self, stores: Sequence[Store], lane: Var, count: Dim, first: Dim = 0) -> None:
        """`stores` at so many values of `lane` from `first` on, in a loop that is vectorised."""
        with self.counting(count, "lane", ForKind.VECTORIZED) as position:
            self.store_all(replaced(stores, {lane: first + position}))

    @contextmanager
    def outlined(self) -> Iterator[None]:
        """Around statements that cannot fail, and get a C function of their own. In that they have
        all the registers, and the compiler knows that no two buffers overlap."""
        self.begin()
        yield
        self.emit(AttrStmt(0, OUTLINED, literal(0), self.end()))

    def keep_local(
        self,
        tensor: te.Tensor,
        inner: Sequence[int],
        axis: int | None = None,
        window: Window = Window(0, 1),  # noqa: B008
    ) -> None:
        """From here on the thread has its own `tensor`: only its `inner` axes, and a `window` along
        another `axis`."""
        most = self.facts.constant_bounds(window.size)[1]
        assert most is not None
        shape = tuple(most if at == axis else dim for at, dim in enumerate(tensor.shape))
        order = inner if axis is None else (axis, *inner)
        storage = arranged(tensor.name, shape, tensor.dtype, order)
        offset: Dim = 0
        if axis is not None:
            if is_in_one_set(step := storage.strides[axis], tensor.dtype):
                step += CACHE_LINE // tensor.dtype.itemsize
                memory = te.placeholder([most * step], tensor.dtype, tensor.name)
                strides = tuple(step if at == axis else x for at, x in enumerate(storage.strides))
                storage = storage._replace(memory=memory, strides=strides)
            offset = -window.start * step
        self.layout = self.layout.with_storage(tensor, storage._replace(offset=offset))
        self.local(storage.memory)
