"""Writing a kernel for a GPU: its threads, and loads and stores of whole vectors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tvmscript import te
from tvmscript.backend.cuda.bindings import ASYNC_COPIES, barrier
from tvmscript.backend.cuda.hardware import VECTOR_BYTES, Hardware
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import (
    TYPICAL_SIZE,
    Loop,
    Point,
    estimate,
    extents,
    is_constant,
    replaced,
    swapped,
)
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.kernel_builder import KernelBuilder, is_unconditional
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Condition, Expr, Var
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, variables, walk
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.te.tensor import ProducerLoad

_MOST_LANES = 8


def lanes_of(dtype: DataType) -> int:
    return min(VECTOR_BYTES // dtype.itemsize, _MOST_LANES)


def point_at(position: Dim, loops: Sequence[Loop]) -> Point:
    """The values of `loops` at a position in their row-major order. They are left as formulas, so
    that an address which runs straight through the loops simplifies to the position."""
    return dict(zip((var for var, _ in loops), te.unflatten_index(position, extents(loops))))


def main_load(formula: Expr) -> BufferLoad | None:
    """The load from the largest tensor, whose order in memory matters most."""
    parts = walk(formula, outside_variables)
    found = [part for part in parts if isinstance(part, BufferLoad)]
    return max(found, key=lambda load: estimate(map(as_dim, load.buffer.shape)), default=None)


def _mentions(formula: object, var: Var) -> bool:
    return any(each is var for each in variables(formula))


def _as_choice(formula: Node) -> tuple[Expr, ...] | None:
    """The condition and the branches of an `if_then_else`."""
    if isinstance(formula, prim.PrimCall) and prim.intrinsic_name(formula) == "if_then_else":
        return formula.args
    return None


class GpuBuilder(KernelBuilder):
    def __init__(self, graph: Graph, hardware: Hardware) -> None:
        super().__init__(graph)
        self.hardware = hardware
        # How this kernel gets an element of each tensor that it does not read from storage.
        self.sources: dict[te.Tensor, Callable[[Sequence[Expr]], Expr]] = {}
        self._inlined: dict[Hashable, Expr] = {}

    # Threads

    def open_grid(self, blocks: Dim, threads: int) -> tuple[Var, Var]:
        """All that follows runs on each thread of each block. Returns the numbers of both."""
        numbers = Var("block", INT64), Var("thread", INT64)
        for var, extent in zip(numbers, (blocks, threads)):
            self.open_thread(var, f"{var.name}Idx.x", dim_expr(extent))
            self.facts.bind(var, 0, extent)
        return numbers

    def barrier(self, scope: str = "shared") -> None:
        self.emit(barrier(scope))

    def choose(self, kernels: Sequence[tuple[Condition, Callable[[], None]]]) -> None:
        """Write several kernels, of which the host launches the first whose condition holds, or
        else the last."""
        (condition, write), *others = kernels
        if not others or self.facts.can_prove(condition):
            return write()
        self.note("chosen at launch")
        with self.when(condition):
            write()
        with self.otherwise():
            self.choose(others)

    @contextmanager
    def marked(self, key: str) -> Iterator[None]:
        self.begin()
        yield
        body = self.end()
        self.emit(tir.AttrStmt(0, key, dim_expr(0), body))

    # Formulas

    def _fixed(self, stage: Stage, formula: Expr, point: Mapping[Var, Dim]) -> Expr:
        """`formula` with the axes of `point` fixed, and the stage's others free."""
        self.know(stage.loops + stage.over)
        return self.at(formula, {**stage.unit_axes, **point})

    def body(self, stage: Stage, point: Mapping[Var, Dim] = {}) -> Expr:
        return self._fixed(stage, self.lowered(stage.body), point)

    def term(self, stage: Reduction, point: Mapping[Var, Dim] = {}) -> Expr:
        return self._fixed(stage, self.lowered(stage.term), point)

    def target(self, stage: Stage, point: Mapping[Var, Dim] = {}) -> Expr:
        """The element that the body is for."""
        return self._fixed(stage, self.element(stage.tensor, stage.axes), point)

    def hold(self, stage: Stage, value: Expr) -> None:
        """From here on a stage, of which this thread needs only one element, is `value`."""
        held = self.variable(stage.tensor.name, value)
        self.sources[stage.tensor] = lambda _: held

    def load(self, load: ProducerLoad) -> Expr:
        source = self.sources.get(load.tensor)
        return source(load.indices) if source else super().load(load)

    def inlined(self, stage: Stage, indices: Sequence[Expr]) -> Expr:
        """An element of an elementwise stage, as one expression however often it is asked for."""
        place = stage, *(self.facts.polynomial(index).key for index in indices)
        if place not in self._inlined:
            self._inlined[place] = self.lowered(stage.at(indices))
        return self._inlined[place]

    def step(self, load: BufferLoad | None, var: Var) -> int:
        """About how many elements `load` moves with the first step of `var`."""
        if load is None:
            return 0
        ends = (replaced(load.indices[0], {var: value}) for value in (1, 0))
        distance = self.facts.polynomial(scalars.binary(prim.Sub, *ends)).constant
        return TYPICAL_SIZE**2 if distance is None else abs(distance)

    def in_memory_order(self, loops: Iterable[Loop], formula: Expr) -> list[Loop]:
        load = main_load(formula)
        return sorted(loops, key=lambda loop: -(self.step(load, loop[0]) or TYPICAL_SIZE**3))

    def runs_along(self, formula: Expr, loops: Iterable[Loop]) -> bool:
        """Whether one of `loops` walks through the memory that `formula` mainly reads."""
        load = main_load(formula)
        return any(self.step(load, var) == 1 for var, _ in loops)

    # Vectors. Every tensor and array starts at a multiple of VECTOR_BYTES.

    def divides(self, width: int, count: Dim) -> bool:
        return self.facts.can_prove_equal(count % width, 0)

    def widest(self, formula: Expr, loops: Sequence[Loop], limit: int = _MOST_LANES) -> int:
        """The lanes with which the main access of `formula` moves vectors along `loops`."""
        load = main_load(formula)
        if load is None or not loops:
            return 1
        width = min(lanes_of(load.dtype), limit)
        while width > 1:
            piece, lane = Var("piece", INT64), Var("lane", INT64)
            self.facts.bind(piece, 0)
            self.facts.bind(lane, 0, width)
            moved = self.at(load, point_at(piece * width + lane, loops))
            if self._packet(moved, lane, width) is not None:
                break
            width //= 2
        return width

    def _packet(self, element: Node, lane: Var, width: int) -> Expr | None:
        """The vector that `element` is over all lanes, if that is consecutive and aligned."""
        if not isinstance(element, BufferLoad) or len(element.indices) != 1:
            return None
        line = self.facts.linear(element.indices[0], lane)
        if line is None or not is_constant(as_dim(line[1]), 1) or not self.divides(width, line[0]):
            return None
        return element.buffer[prim.Ramp(line[0], dim_expr(1), width)]

    def _is_packet(self, part: Node, lane: Var, width: int) -> bool:
        """Whether `part` is such a vector, or else padding in all its lanes."""
        if choice := _as_choice(part):
            condition, then, otherwise = choice
            return not _mentions((condition, otherwise), lane) and self._is_packet(
                then, lane, width
            )
        return self._packet(part, lane, width) is not None

    def _copy(self, target: Expr, value: Expr, lane: Var, width: int) -> None:
        """From one packet to another."""
        self.note("vectors")
        if not (choice := _as_choice(value)):
            destination, origin = (self._packet(each, lane, width) for each in (target, value))
            assert destination is not None and origin is not None
            return self.store(destination, origin)
        with self.when(choice[0]):
            self._copy(target, choice[1], lane, width)
        with self.otherwise(), self.unrolled(width, "lane") as position:
            self.store(replaced(target, {lane: position}), choice[2])

    def is_copy(self, formula: Expr) -> bool:
        """Whether `formula` is an element of global memory as it is stored, or else padding."""
        if choice := _as_choice(formula):
            return choice[2].is_closed and self.is_copy(choice[1])
        return isinstance(formula, BufferLoad) and formula.buffer.scope() == "global"

    def copy_async(self, width: int, statement: Callable[[Dim], tuple[Expr, Expr]]) -> None:
        """As `store_lanes`, to shared memory, of values for which `is_copy` holds."""

        def copy(target: Expr, value: Expr) -> None:
            if not (choice := _as_choice(value)):
                return self.store(target, value)
            with self.when(choice[0]):
                copy(target, choice[1])
            with self.otherwise():
                self.store(target, choice[2])

        self.note("asynchronous copies")
        with self.marked(ASYNC_COPIES):
            if width == 1:
                copy(*statement(0))
            else:
                self.store_lanes(width, statement)

    def _with_loads_ahead(self, formula: Expr, lane: Var, width: int) -> Expr:
        """`formula` over registers, into which the vectors that it always reads are loaded here."""
        held: dict[int, Expr] = {}
        loaded: list[tuple[Expr, Expr]] = []

        def enter(part: Node) -> bool:
            is_global = not isinstance(part, BufferLoad) or part.buffer.scope() != "local"
            if is_global and isinstance(part, Expr) and self._is_packet(part, lane, width):
                element = next(
                    (own for alike, own in loaded if structural_equal(alike, part)), None
                )
                if element is None:
                    element = self.allocate("loaded", [width], part.dtype)[lane]
                    self._copy(element, part, lane, width)
                    loaded.append((part, element))
                held[id(part)] = element
                return False
            return is_unconditional(part)

        for _ in walk(formula, enter):
            pass
        return swapped(formula, held)

    def store_lanes(self, width: int, statement: Callable[[Dim], tuple[Expr, Expr]]) -> None:
        """Store the value that `statement` gives for each lane in the element that it gives."""
        if width == 1:
            return self.store_all([statement(0)])
        lane, _ = self.new_loop("lane", width)
        target, value = statement(lane)
        is_whole = self._packet(target, lane, width) is not None
        if is_whole and value.dtype is target.dtype and self._is_packet(value, lane, width):
            return self._copy(target, value, lane, width)
        value, result = self._with_loads_ahead(value, lane, width), target
        if is_whole and isinstance(target, BufferLoad) and target.buffer.scope() != "local":
            result = self.allocate("results", [width], target.dtype)[lane]
        with self.unrolled(width, "lane") as position:
            self.store_all([replaced((result, value), {lane: position})])
        if result is not target:
            self._copy(target, result, lane, width)
