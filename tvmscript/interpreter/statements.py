"""TIR's statements, run one after another.

The iterations of a loop that cannot meet in memory run at once: its variable is then an array along
an axis of its own, and `active` says which iterations have taken the branch at hand.
"""

from __future__ import annotations

import builtins
import math

import numpy as np

from tvmscript.interpreter.buffers import Pointer, View, packed_strides
from tvmscript.interpreter.calls import CallEvaluator, Finder, is_elementwise
from tvmscript.interpreter.scalars import Mask
from tvmscript.ir import prim, tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.tir.dependence import Dependences, has_jumps, memory_owners
from tvmscript.tir.unblock import is_statement

_MOST_POINTS = 1 << 20  # Iterations that run at once, times the elements that each allocates.


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


class _Return(Exception):
    pass


_JUMPS = {"break_loop": _Break, "continue_loop": _Continue}


def independent_loops(body: tir.Stmt) -> dict[tir.For, int]:
    """The loops whose iterations may run at once, with the memory that one of them takes."""
    owners, found = memory_owners(body), {}
    for loop in walk(body, is_statement):
        if isinstance(loop, tir.For) and not has_jumps(loop):
            parts = list(walk(loop, outside_variables))
            sizes = [_size_of(part.buffer) for part in parts if isinstance(part, tir.AllocBuffer)]
            is_simple = all(map(_works_on_arrays, parts)) and None not in sizes
            if is_simple and Dependences(loop, owners).obstacle(loop.loop_var) is None:
                found[loop] = 1 + sum(filter(None, sizes))
    return found


def _works_on_arrays(part: Node) -> bool:
    if isinstance(part, prim.PrimCall):
        return is_elementwise(part)
    return not isinstance(part, tir.DeclBuffer | tir.AssertStmt)


def _size_of(buffer: Buffer) -> int | None:
    dims = [dim.value for dim in buffer.shape if isinstance(dim, prim.IntImm)]
    return math.prod(dims) if len(dims) == len(buffer.shape) and not buffer.strides else None


class StatementRunner(CallEvaluator):
    """Runs the body, without blocks, of the function `name`. `at_once` is what `independent_loops`
    gives, or less."""

    def __init__(
        self,
        name: str,
        values: dict[Var, object],
        find: Finder,
        at_once: dict[tir.For, int],
    ) -> None:
        super().__init__(values, find)
        self._name, self._at_once = name, at_once
        self._grid: tuple[int, ...] = ()  # The iterations that are running, the innermost first.

    def result(self, body: tir.Stmt) -> object:
        """Run `body`, and give what it returns."""
        try:
            self._run(body, True)
        except _Return as returned:
            value = returned.args[0]
            return value[()] if isinstance(value, np.ndarray) else value
        return None

    def _run(self, body: tir.Stmt, active: Mask) -> None:
        for stmt in tir.statements(body):
            if type(stmt) is tir.BufferStore:
                value = self.evaluate(stmt.value, active)
                indices = [self.evaluate(index, active) for index in stmt.indices]
                self.values[stmt.buffer].store(indices, value, active)
            elif type(stmt) is tir.For:
                self._loop(stmt, active)
            elif type(stmt) is tir.While:
                self._while(stmt, active)
            elif type(stmt) is tir.IfThenElse:
                test = self.evaluate(stmt.condition, active) != 0
                for branch, taken in ((stmt.then_case, test), (stmt.else_case, ~test)):
                    if branch is not None and (inside := _narrowed(active, taken)) is not None:
                        self._run(branch, inside)
            elif type(stmt) is tir.Bind:
                self.values[stmt.var] = self.evaluate_any(stmt.value, active)
            elif type(stmt) is tir.AllocBuffer:
                self._allocate(stmt.buffer)
            elif type(stmt) is tir.DeclBuffer:
                self.values[stmt.buffer] = self.view(stmt.buffer, self.evaluate_any(stmt.data))
            elif type(stmt) is tir.AttrStmt:
                self._attribute(stmt, active)
            elif type(stmt) is tir.AssertStmt:
                self._assert(stmt)
            elif type(stmt) is tir.Return:
                raise _Return(self.evaluate_any(stmt.value))
            elif type(stmt) is tir.SeqStmt:
                self._run(stmt, active)
            elif type(stmt) is not tir.Evaluate:
                raise IRError("unsupported", f"the numpy target cannot run {stmt!r}")
            elif jump := _JUMPS.get(prim.intrinsic_name(stmt.value) or ""):
                raise jump
            else:
                self.evaluate_any(stmt.value, active)

    def _loop(self, loop: tir.For, active: Mask) -> None:
        start, extent = self.evaluate(loop.min, active), self.evaluate(loop.extent, active)
        step = np.array(1) if loop.step is None else self.evaluate(loop.step, active)
        if np.any(active & (step <= 0)):
            raise ValueError(f"the step of the loop over {loop.loop_var.name} must be positive")
        counts = np.where(active, -(-extent.astype(np.int64) // np.maximum(step, 1)), 0)
        count, outer, dtype = int(counts.max()), self._grid, loop.loop_var.dtype.numpy()
        width = 1
        if loop in self._at_once:
            width = max(1, _MOST_POINTS // (math.prod(outer) * self._at_once[loop]))
        is_even = not (start.ndim or extent.ndim or step.ndim)
        for first in range(0, count, width):
            numbers = np.arange(first, min(first + width, count))
            self._grid = (len(numbers), *outer) if len(numbers) > 1 else outer
            # The last axis is left for the lanes of vectors.
            numbers = numbers.reshape((-1, *[1] * len(outer), 1) if len(numbers) > 1 else ())
            self.values[loop.loop_var] = np.asarray(start + numbers * step).astype(dtype)
            if not self._iteration(loop.body, active if is_even else numbers < counts):
                break
        self._grid = outer

    def _while(self, loop: tir.While, active: Mask) -> None:
        while (still := _narrowed(active, self.evaluate(loop.condition, active) != 0)) is not None:
            if not self._iteration(loop.body, active := still):
                break

    def _iteration(self, body: tir.Stmt, active: Mask) -> bool:
        """Run the body of a loop once, and say whether the loop goes on."""
        try:
            self._run(body, active)
        except _Break:
            return False
        except _Continue:
            pass
        return True

    def _allocate(self, buffer: Buffer) -> None:
        shape = [max(self._integer(dim), 0) for dim in buffer.shape]
        strides = [*map(self._integer, buffer.strides)] or packed_strides(shape)
        size = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides)) if all(shape) else 0
        size += self._integer(buffer.elem_offset)
        copies = math.prod(self._grid)
        memory = np.zeros(copies * size * buffer.dtype.itemsize, np.uint8)
        view = self.values[buffer] = self.view(buffer, Pointer(memory))
        if self._grid:
            view.copies = np.arange(copies).reshape(*self._grid, 1) * size

    def view(self, buffer: Buffer, data: object) -> View:
        if not isinstance(data, Pointer):
            raise TypeError(f"{buffer.name} needs the address of memory")
        shape, strides = ([*map(self._integer, part)] for part in (buffer.shape, buffer.strides))
        offset = self._integer(buffer.elem_offset)
        return View(buffer.name, data, buffer.dtype, shape, strides, offset, self._name)

    def _integer(self, expr: Expr) -> int:
        return int(self.evaluate(expr))

    def _attribute(self, stmt: tir.AttrStmt, active: Mask) -> None:
        if stmt.attr_key in ("thread_extent", "virtual_thread"):
            loop = tir.For(stmt.node.var, 0, stmt.value, tir.ForKind.SERIAL, stmt.body)
            self._loop(loop, active)
        else:
            self._run(stmt.body, active)

    def _assert(self, check: tir.AssertStmt) -> None:
        if not self.evaluate(check.condition):
            kind = getattr(builtins, check.error_kind.value, None)
            if not (isinstance(kind, type) and issubclass(kind, Exception)):
                kind = RuntimeError
            raise kind("".join(str(self.evaluate_any(part)) for part in check.message_parts))


def _narrowed(active: Mask, test: np.ndarray) -> Mask | None:
    """The active points at which `test` holds, or None if there are none."""
    if test.all():
        return active
    both = active & test
    return both if both.any() else None
