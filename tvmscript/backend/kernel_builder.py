"""Writing a kernel: statements over flat memory, from which its parameters follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from tvmscript import arith, te
from tvmscript.backend.c.kernels import bound_by
from tvmscript.backend.indexing import is_constant, replaced, tidied
from tvmscript.backend.regions import Launch
from tvmscript.backend.stages import Loop, Stage, knowing
from tvmscript.backend.storage import Layouts, Memory, Storage, arranged
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.tir import ForKind, PrimFunc
from tvmscript.ir.traversal import (
    children,
    outside_variables,
    post_order,
    rewrite,
    walk,
)
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.te.tensor import Operation, ProcedureOp, ProducerLoad
from tvmscript.tir.access import new_buffer
from tvmscript.tir.builder import Builder


def is_unconditional(part: Any) -> bool:
    """Whether all that is inside `part` is evaluated whenever it is."""
    is_lazy = isinstance(part, Var | prim.Logical | prim.Let)
    return not is_lazy and prim.intrinsic_name(part) != "if_then_else"


class Window(NamedTuple):
    """A part of an axis."""

    start: Any
    count: Dim


class KernelBuilder(Builder):
    """Knows the ranges of its loops, and simplifies the indices of what it stores."""

    def __init__(self, layouts: Layouts, hardware: Any) -> None:
        super().__init__()
        self.layouts, self.hardware = layouts, hardware
        # What the kernel needs computed before it, each with the condition on which it does.
        self.prerequisites: list[tuple[Stage, Expr | bool]] = []
        self.facts = knowing(layouts.graph.sizes)
        self._flat: dict[Memory, Buffer] = {}
        self._parameters: dict[Memory, Buffer] = {}

    def buffer(self, memory: Memory) -> Buffer:
        """`memory` as one axis. Unless it is `local`, it becomes a parameter."""
        if memory not in self._flat:
            self._parameters[memory] = new_buffer(
                memory.name, map(dim_expr, memory.shape), memory.dtype
            )
            self._flat[memory] = new_buffer(
                memory.name, [dim_expr(arith.product(memory.shape))], memory.dtype
            )
        return self._flat[memory]

    def local(self, memory: Memory) -> Buffer:
        """Allocate `memory` here, for this thread."""
        self._flat[memory] = self.allocate(memory.name, [arith.product(memory.shape)], memory.dtype)
        return self._flat[memory]

    def keep_window(
        self, tensor: te.Tensor, axis: int | None, window: Window, inner: Sequence[int]
    ) -> None:
        """From here on `tensor` is local: only its `window` along `axis`, and the `inner` axes."""
        most = self.facts.constant_bounds(window.count)[1]
        shape = tuple(most if at == axis else dim for at, dim in enumerate(tensor.shape))
        storage = arranged(
            tensor.name, shape, tensor.dtype, inner if axis is None else (axis, *inner)
        )
        offset = 0 if axis is None else -window.start * storage.strides[axis]
        self.layouts[tensor] = storage._replace(offset=offset)
        self.local(storage.memory)

    def element(self, storage: Storage, indices: Sequence[Any]) -> Any:
        return self.buffer(storage.memory)[storage.address(indices)]

    def lowered(self, formula: Any) -> Any:
        """`formula` with loads from memory for the elements of tensors."""

        def rule(part: Any) -> Any:
            is_load = type(part) is ProducerLoad
            return self.element(self.layouts[part.tensor], part.indices) if is_load else part

        return rewrite(formula, rule, outside_variables)

    def at(self, formula: Any, point: dict[Var, Any]) -> Any:
        """`formula` with the variables of `point` replaced, simplified."""
        return tidied(replaced(formula, point), self.facts)

    @contextmanager
    def counting(
        self, extent: Dim, name: str = "i", kind: ForKind = ForKind.SERIAL
    ) -> Iterator[Any]:
        """A loop from zero; none if it would run once."""
        if is_constant(extent, 1):
            yield 0
            return
        with self.loop(extent, name, kind) as var:
            self.facts.bind(var, 0, extent)
            yield var

    def only_if(self, *conditions: Any) -> Any:
        """As `when`, with no branch for what is known to hold."""
        open_ones = [each for each in conditions if not self.facts.can_prove(scalars.literal(each))]
        return self.when(scalars.all_of(*open_ones)) if open_ones else nullcontext()

    def annotate_loop(self, key: str, value: Any) -> None:
        """Annotate the loop that has just ended."""
        loop = self._bodies[-1].pop()
        self.emit(loop.replace(annotations={key: value}))

    def index(self, name: str, value: Any, extent: Dim | None = None) -> Any:
        """An index computed here, once. It is not negative, and is less than `extent`."""
        value = as_dim(tidied(dim_expr(as_dim(value)), self.facts))
        if type(value) is int or isinstance(value, Var):
            return value
        var = self.bind(name, value)
        self.facts.bind(var, 0, extent)
        return var

    def part(self, name: str, whole: Dim, start: Any, size: int) -> Any:
        """How much of `size` there is from `start` on, where `start` is a multiple of `size`."""
        if is_constant(whole % size, 0):
            return size
        return self.index(name, scalars.minimum(whole - start, size), size + 1)

    def point(self, position: Any, loops: Sequence[Loop]) -> dict[Var, Any]:
        """The values of `loops` at a position in their row-major order."""
        indices = te.unflatten_index(position, tuple(extent for _, extent in loops))
        return {
            var: self.index(var.name, index, extent) for (var, extent), index in zip(loops, indices)
        }

    def computed(self, formula: Any, wanted: Any) -> Any:
        """`formula`, after computing here the parts that it always needs and `wanted` picks."""
        names: dict[int, Var] = {}

        def named(root: Any) -> Any:
            return rewrite(
                root,
                lambda part: names.get(id(part), part),
                lambda p: id(p) not in names and outside_variables(p),
            )

        for part in post_order(formula, is_unconditional):
            if isinstance(part, prim.PrimExpr) and not part.is_closed and wanted(part):
                names[id(part)] = self.bind("t", named(part))
        return named(formula) if names else formula

    def store_all(self, stores: Sequence[tuple[Any, Any]]) -> None:
        """Stores that do not read each other. What they use more than once is computed first."""
        parents = (part for part in walk(stores, outside_variables) if outside_variables(part))
        uses = Counter(id(child) for parent in parents for child in children(parent))
        values = [scalars.literal(value) for _, value in stores]
        values = self.computed(values, lambda part: uses[id(part)] > 1 and part.dtype.is_float)
        for (target, _), value in zip(stores, values):
            self.store(target, value)

    def launch(self, stages: Sequence[Stage], output: Memory) -> Launch:
        """The finished kernel, which computes `stages`."""
        self.buffer(output)
        views = [tir.DeclBuffer(self._flat[m], param.data) for m, param in self._parameters.items()]
        inputs = [pair for pair in self._parameters.items() if pair[0] is not output]
        outputs = [(output, self._parameters[output])]
        origins = [op for stage in stages for op in stage.origins]
        made = launch_of(origins, inputs, outputs, tir.sequence([*views, self.finish()]))
        return made._replace(arithmetic=sum(stage.arithmetic for stage in stages))


def launch_of(
    origins: Sequence[Operation],
    inputs: Sequence[tuple[Memory, Buffer]],
    outputs: Sequence[tuple[Memory, Buffer]],
    body: tir.Stmt,
) -> Launch:
    """The variables that `body` needs besides the buffers become scalar parameters."""
    read, written = ([buffer for _, buffer in pairs] for pairs in (inputs, outputs))
    parts = list(walk((read, written, body), lambda part: not part.is_closed))
    bound = {var for part in parts for var in bound_by(part)}
    free = [part for part in parts if isinstance(part, Var) and part not in bound]
    sizes = [var for var in free if not isinstance(var, Buffer)]
    function = PrimFunc((*read, *sizes, *written), body)
    return Launch(origins, function, [m for m, _ in inputs], sizes, [m for m, _ in outputs])


def launch_of_procedure(layouts: Layouts, op: ProcedureOp) -> Launch:
    inputs = [layouts[layouts.graph.resolved(tensor)].memory for tensor in op.input_tensors]
    outputs = [layouts[tensor].memory for tensor in op.outputs]
    pairs = list(zip(inputs, op.input_buffers)), list(zip(outputs, op.output_buffers))
    return launch_of([op], *pairs, op.body)
