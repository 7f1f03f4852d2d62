"""Writing a kernel: statements over flat memory, from which its parameters follow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TypeAlias

from tvmscript import arith, te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import (
    Formulas,
    Loop,
    Point,
    extents,
    is_constant,
    knowing,
    replaced,
    simplified,
    swapped,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.launches import Launch, launch_of
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Condition, Expr, Scalar, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.node import Node
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import children, outside_variables, post_order, rewrite, variables, walk
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.te.tensor import ProducerLoad
from tvmscript.tir.access import new_buffer
from tvmscript.tir.builder import Builder
from tvmscript.tir.failures import is_eager

Store: TypeAlias = tuple[Expr, Scalar]  # An element, and its new value.


def is_unconditional(part: Node) -> bool:
    """`is_eager` in our own kernels, where a `T.Select` guards nothing."""
    return is_eager(part, speculates=lambda choice: isinstance(choice, prim.Select))


def accumulated(stage: Reduction, accumulator: Expr, term: Expr) -> Expr:
    """`accumulator` with one more `term`. A product of floats is added in one step."""
    if stage.reducer.is_sum and isinstance(term, prim.Mul) and term.dtype in ("float32", "float64"):
        return prim.intrinsic("fma", term.dtype, term.a, term.b, accumulator)
    return stage.reducer.combine(accumulator, term)


class KernelBuilder(Builder):
    """Knows the ranges of its loops, and simplifies the indices of what it stores."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.layout, self.facts = graph, graph.layout, knowing(graph.sizes)
        self._schedules: dict[str, None] = {}
        self._flat: dict[te.Tensor, Buffer] = {}
        self._parameters: dict[te.Tensor, Buffer] = {}

    def note(self, schedule: str) -> None:
        """Name a schedule that writes a part of this kernel, for `lower` to show."""
        self._schedules[schedule] = None

    # Memory

    def buffer(self, memory: te.Tensor) -> Buffer:
        """`memory` as one axis. Unless it is `local`, it becomes a parameter."""
        if memory not in self._flat:
            name, size = memory.name, dim_expr(arith.product(memory.shape))
            self._parameters[memory] = new_buffer(name, map(dim_expr, memory.shape), memory.dtype)
            self._flat[memory] = new_buffer(name, [size], memory.dtype)
        return self._flat[memory]

    def local(self, memory: te.Tensor) -> Buffer:
        """Allocate `memory` here, for this thread."""
        self._flat[memory] = self.allocate(memory.name, [arith.product(memory.shape)], memory.dtype)
        return self._flat[memory]

    def element(self, tensor: te.Tensor, indices: Sequence[Dim]) -> BufferLoad:
        storage = self.layout[tensor]
        return self.buffer(storage.memory)[storage.address(indices)]

    def load(self, load: ProducerLoad) -> Expr:
        return self.element(load.tensor, load.indices)

    def lowered(self, formulas: Formulas) -> Formulas:
        """`formulas` with loads from memory for the elements of tensors."""

        def rule(part: Node) -> Node:
            return self.load(part) if type(part) is ProducerLoad else part

        return rewrite(formulas, rule, outside_variables)

    # Loops and indices

    def know(self, loops: Sequence[Loop]) -> None:
        for var, extent in loops:
            self.facts.bind(var, 0, extent)

    def new_loop(self, name: str, extent: Dim) -> Loop:
        """A variable whose range is known, for formulas that are later put `at` a value of it."""
        self.facts.bind(var := Var(name, INT64), 0, extent)
        return var, extent

    def at(self, formulas: Formulas, point: Mapping[Var, Dim] = {}) -> Formulas:
        """`formulas` with the variables of `point` replaced, simplified."""
        return simplified(replaced(formulas, point), self.facts)

    @contextmanager
    def counting(
        self, extent: Dim, name: str = "i", kind: ForKind = ForKind.SERIAL
    ) -> Iterator[Dim]:
        """A loop from zero; none if it would run once."""
        if is_constant(extent, 1):
            yield 0
            return
        with self.loop(extent, name, kind) as var:
            self.facts.bind(var, 0, extent)
            yield var

    @contextmanager
    def nest(self, loops: Sequence[Loop], kind: ForKind = ForKind.SERIAL) -> Iterator[Point]:
        with ExitStack() as stack:
            yield {var: stack.enter_context(self.counting(n, var.name, kind)) for var, n in loops}

    def unrolled(self, extent: int, name: str = "i") -> AbstractContextManager[Dim]:
        """Only with such a loop's variable as its index does an array stay in registers."""
        return self.counting(extent, name, ForKind.UNROLLED)

    def store_unrolled(self, count: int, statement: Callable[[Dim], Store]) -> None:
        with self.unrolled(count, "lane") as lane:
            self.store(*statement(lane))

    def only_if(self, *conditions: Condition) -> AbstractContextManager[None]:
        """As `when`, with no branch for what is known to hold."""
        open_ones = [each for each in conditions if not self.facts.can_prove(each)]
        return self.when(scalars.all_of(*open_ones)) if open_ones else nullcontext()

    def annotate_loop(self, key: str, value: Scalar) -> None:
        """Annotate the loop that has just ended."""
        loop = self._bodies[-1].pop()
        self.emit(loop.replace(annotations={key: value}))

    def index(self, name: str, value: Dim, extent: Dim | None = None) -> Dim:
        """An index computed here, once. It is not negative, and is less than `extent`."""
        value = as_dim(self.at(dim_expr(as_dim(value))))
        if type(value) is int or isinstance(value, Var):
            return value
        var = self.bind(name, value)
        self.facts.bind(var, 0, extent)
        return var

    def part(self, name: str, whole: Dim, start: Dim, size: int) -> Dim:
        """How much of `size` there is from `start` on, where `start` is a multiple of `size`."""
        if is_constant(whole % size, 0):
            return size
        return self.index(name, scalars.minimum(whole - start, size), size + 1)

    def point(self, position: Dim, loops: Sequence[Loop]) -> Point:
        """The values of `loops` at a position in their row-major order."""
        indices = te.unflatten_index(position, extents(loops))
        return {var: self.index(var.name, index, n) for (var, n), index in zip(loops, indices)}

    # Values

    def hoisted(self, formulas: Formulas, wanted: Callable[[Expr], bool]) -> Formulas:
        """`formulas`, after computing here the parts that they always need and `wanted` picks."""
        names: dict[int, Expr] = {}
        for part in post_order(formulas, is_unconditional):
            if isinstance(part, prim.PrimExpr) and not part.is_closed and wanted(part):
                names[id(part)] = self.bind("t", swapped(part, names))
        return swapped(formulas, names) if names else formulas

    def store_all(self, stores: Sequence[Store]) -> None:
        """Stores that do not read each other. What they use more than once is computed first."""
        parents = (part for part in walk(stores, outside_variables) if outside_variables(part))
        uses = Counter(id(child) for parent in parents for child in children(parent))
        values = [scalars.literal(value) for _, value in stores]
        values = self.hoisted(values, lambda part: uses[id(part)] > 1 and part.dtype.is_float)
        for (target, _), value in zip(stores, values):
            self.store(target, value)

    def launch(self, stages: Sequence[Stage], *results: te.Tensor) -> Launch:
        """The finished kernel, which computes `stages` and writes `results`, or else the last."""
        written = [self.layout[result].memory for result in results or [stages[-1].tensor]]
        for memory in written:
            self.buffer(memory)
        # A schedule that was only tried may have asked for weights that are now read packed.
        used = set(variables(code := self.finish()))
        needed = {
            m: x for m, x in self._parameters.items() if m in written or self._flat[m] in used
        }
        views = [tir.DeclBuffer(self._flat[memory], param.data) for memory, param in needed.items()]
        outputs = [(memory, needed[memory]) for memory in written]
        inputs = [pair for pair in needed.items() if pair[0] not in dict(outputs)]
        origins = [op for stage in stages for op in stage.origins]
        body = tir.sequence([*views, code])
        made = launch_of(origins, inputs, outputs, body, list(self._schedules))
        return made._replace(arithmetic=sum(stage.arithmetic for stage in stages))
