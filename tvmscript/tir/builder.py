"""Writing TIR statements in the order in which they run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import ForKind, Stmt
from tvmscript.tir.access import new_buffer


class Builder:
    """Collects statements; each `with` block becomes the body of a loop or a branch.

    Python's ints are int64 wherever they are shapes or loop bounds.
    """

    def __init__(self) -> None:
        self._bodies: list[list[Stmt]] = [[]]

    def emit(self, stmt: Stmt) -> None:
        self._bodies[-1].append(stmt)

    def finish(self) -> Stmt:
        """Everything emitted at the outermost level."""
        return tir.sequence(self._bodies[0])

    def begin(self) -> None:
        """Start a body, which `end` returns."""
        self._bodies.append([])

    def end(self) -> Stmt:
        return tir.sequence(self._bodies.pop())

    @contextmanager
    def loop(
        self, stop: Any, name: str = "i", kind: ForKind = ForKind.SERIAL, start: Any = 0
    ) -> Iterator[Var]:
        var, first = Var(name, INT64), scalars.cast(start, INT64)
        self.begin()
        yield var
        body = self.end()
        self.emit(tir.For(var, first, scalars.cast(stop, INT64) - first, kind, body))

    @contextmanager
    def grid(self, extents: Iterable[Any], name: str = "i") -> Iterator[tuple[Var, ...]]:
        """Nested serial loops."""
        with ExitStack() as loops:
            yield tuple(
                loops.enter_context(self.loop(extent, f"{name}{axis}"))
                for axis, extent in enumerate(extents)
            )

    @contextmanager
    def repeat_while(self, condition: Any) -> Iterator[None]:
        self.begin()
        yield
        body = self.end()
        self.emit(tir.While(condition, body))

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        self.begin()
        yield
        body = self.end()
        self.emit(tir.IfThenElse(condition, body))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        branch = self._bodies[-1][-1] if self._bodies[-1] else None
        if not isinstance(branch, tir.IfThenElse) or branch.else_case is not None:
            raise IRError("misplaced-else", "an else branch must follow a then branch")
        self.begin()
        yield
        body = self.end()
        self._bodies[-1][-1] = branch.replace(else_case=body)

    def bind(self, name: str, value: Any) -> Var:
        """Compute `value` here, once."""
        expr = scalars.literal(value)
        var = Var(name, expr.ty)
        self.emit(tir.Bind(var, expr))
        return var

    def allocate(self, name: str, shape: Iterable[Any], dtype: Any, scope: str = "local") -> Buffer:
        """Uninitialised memory that lasts to the end of the current body."""
        buffer = new_buffer(name, [scalars.cast(extent, INT64) for extent in shape], dtype, scope)
        self.emit(tir.AllocBuffer(buffer))
        return buffer

    def variable(self, name: str, value: Any, dtype: Any = None) -> Expr:
        """A mutable scalar: use the result to read it, and pass it to `store` to change it."""
        element = self.allocate(name, (1,), dtype or scalars.literal(value).dtype)[0]
        self.store(element, value)
        return element

    def store(self, target: Any, value: Any) -> None:
        """Set the element `target`, such as `buffer[i, j]`, converting `value` to its dtype."""
        if not isinstance(target, BufferLoad):
            raise IRError("bad-store", f"cannot assign to {scalars.describe(target)}")
        self.emit(tir.BufferStore(target.buffer, scalars.cast(value, target.dtype), target.indices))
