"""Writing TIR statements in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferRegion, BufferType, Range
from tvmscript.ir.core import Condition, Expr, Scalar, Var
from tvmscript.ir.dtype import INT64, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import ForKind, Stmt
from tvmscript.tir.access import new_buffer, whole_range
from tvmscript.tir.blocks import Block, with_root


def launch_key(tag: str) -> str:
    """The attribute that gives the threads along `tag` their extent."""
    return "virtual_thread" if tag.partition(".")[0] == "vthread" else "thread_extent"


class Builder:
    """Collects statements; each `with` block becomes the body of a loop or a branch.

    Python's ints are int64 wherever they are shapes or loop bounds.
    """

    def __init__(self) -> None:
        self._bodies: list[list[Stmt]] = [[]]
        # For each open body, the function that wraps it in a statement; None if `end` returns it.
        self._closers: list[Callable[[Stmt], Stmt | None] | None] = [None]
        self._blocks: list[Block] = []
        self._root = Block("root")
        self._first_block: tuple[Stmt, Stmt] | None = None  # Completed, and as it was stated.
        self.is_loose = False  # Whether the statements are for no function yet.
        self.domains: dict[Var, Range] = {}  # Of the loops made by `open_loop`.

    def emit(self, stmt: Stmt) -> None:
        self._bodies[-1].append(stmt)

    def finish(self) -> Stmt:
        """Everything emitted at the outermost level."""
        self._close_opened()
        return tir.sequence(self._bodies[0])

    def finish_with_root(self) -> Stmt:
        """`finish()` as the body of a function, whose blocks all lie in one root block."""
        body = self.finish()
        if self._first_block and self._first_block[0] is body and not self._root.buffers:
            return self._first_block[1]
        return with_root(body, self._root.buffers)

    def begin(self) -> None:
        """Start a body, which `end` returns."""
        self.open(None)

    def end(self) -> Stmt:
        self._close_opened()
        self._closers.pop()
        return tir.sequence(self._bodies.pop())

    def open(self, close: Callable[[Stmt], Stmt | None] | None) -> None:
        """What follows, until the enclosing body ends or `close_to`, goes through `close`."""
        self._bodies.append([])
        self._closers.append(close)

    @property
    def is_empty(self) -> bool:
        """Whether the innermost body has no statement yet."""
        return not self._bodies[-1]

    @property
    def last(self) -> Stmt | None:
        """The latest statement of the innermost body."""
        return self._bodies[-1][-1] if self._bodies[-1] else None

    @property
    def depth(self) -> int:
        return len(self._bodies)

    def close_to(self, depth: int) -> None:
        """End what was opened since the builder had this `depth`."""
        while len(self._bodies) > depth:
            close, body = self._closers.pop(), tir.sequence(self._bodies.pop())
            if (stmt := close(body) if close else body) is not None:
                self._bodies[-1].append(stmt)

    def checkpoint(self) -> Callable[[], None]:
        """A function that drops whatever is opened from now on and is still open."""
        depth, blocks = self.depth, len(self._blocks)

        def undo() -> None:
            del self._bodies[depth:], self._closers[depth:], self._blocks[blocks:]

        return undo

    def _close_opened(self) -> None:
        while self._closers[-1] is not None:
            self.close_to(self.depth - 1)

    def open_loop(
        self,
        var: Var,
        domain: Range,
        kind: ForKind,
        thread: str | None = None,
        annotations: Mapping[str, object] | None = None,
        step: Scalar | None = None,
    ) -> None:
        """Repeat what follows for each value of `var` in `domain`."""
        self.domains[var], options = domain, (thread, annotations, step)
        self.open(lambda body: tir.For(var, domain.min, domain.extent, kind, body, *options))

    def open_thread(self, var: Var, tag: str, extent: Scalar) -> None:
        """Run what follows on `extent` threads along `tag`, such as "threadIdx.x"."""
        count = scalars.cast(extent, var.dtype)
        axis = tir.IterVar(whole_range(count), var, tir.IterVar.ThreadIndex, tag)
        self.open(lambda body: tir.AttrStmt(axis, launch_key(tag), count, body))

    def open_block(self, name: str, realize: bool = True) -> Block:
        """A block, whose header is stated through the result. Omitted regions are inferred."""
        block = Block(name, realize)

        def close(body: Stmt) -> Stmt:
            self._blocks.pop()
            if not realize:
                return block.as_stated(body).block
            completed = block.completed(body, marks_inferred=self.is_loose)
            if self.depth == 1 and not block.axes:
                self._first_block = completed, block.as_stated(body)
            return completed

        self._blocks.append(block)
        self.open(close)
        return block

    def current_block(self, form: str) -> Block:
        """The innermost open block, in which `form`, such as "T.reads", is being used."""
        if not self._blocks:
            raise IRError("misplaced", f"{form} can only be used inside a block")
        return self._blocks[-1]

    def own(self, buffer: Buffer) -> Buffer:
        """Make `buffer` the memory of the innermost block, or else of the root."""
        (self._blocks[-1] if self._blocks else self._root).buffers.append(buffer)
        return buffer

    @contextmanager
    def loop(
        self, stop: Scalar, name: str = "i", kind: ForKind = ForKind.SERIAL, start: Scalar = 0
    ) -> Iterator[Var]:
        var, first = Var(name, INT64), scalars.cast(start, INT64)
        self.begin()
        yield var
        body = self.end()
        self.emit(tir.For(var, first, scalars.cast(stop, INT64) - first, kind, body))

    @contextmanager
    def grid(self, extents: Iterable[Scalar], name: str = "i") -> Iterator[tuple[Var, ...]]:
        """Nested serial loops."""
        with ExitStack() as loops:
            yield tuple(
                loops.enter_context(self.loop(extent, f"{name}{axis}"))
                for axis, extent in enumerate(extents)
            )

    @contextmanager
    def repeat_while(self, condition: Condition) -> Iterator[None]:
        self.begin()
        yield
        body = self.end()
        self.emit(tir.While(condition, body))

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        self.begin()
        yield
        body = self.end()
        self.emit(tir.IfThenElse(condition, body))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The other branch of the `when` just before."""
        branch = self.last
        if not isinstance(branch, tir.IfThenElse) or branch.else_case is not None:
            raise IRError("misplaced-else", "an else branch must follow a then branch")
        self.begin()
        yield
        body = self.end()
        self._bodies[-1][-1] = branch.replace(else_case=body)

    def bind(self, name: str, value: Scalar) -> Var:
        """Compute `value` here, once."""
        expr = scalars.literal(value)
        var = Var(name, expr.ty)
        self.emit(tir.Bind(var, expr))
        return var

    def allocate(
        self, name: str, shape: Iterable[Scalar], dtype: DTypeLike, scope: str = "local"
    ) -> Buffer:
        """Uninitialised memory that lasts to the end of the current body."""
        buffer = new_buffer(name, [scalars.cast(extent, INT64) for extent in shape], dtype, scope)
        self.emit(tir.AllocBuffer(buffer))
        return buffer

    def variable(self, name: str, value: Scalar | None, dtype: DTypeLike | None = None) -> Expr:
        """A mutable scalar: use the result to read it, and pass it to `store` to change it.

        With a `dtype`, `value` may be None.
        """
        dtype = dtype or scalars.literal(value).dtype
        buffer = Buffer(name, BufferType((1,), dtype, storage_scope="local", layout="scalar"))
        element = BufferLoad(buffer, (0,))
        self.emit(tir.AllocBuffer(buffer))
        if value is not None:
            self.store(element, value)
        return element

    def store(self, target: Expr | BufferRegion, value: Scalar) -> None:
        """Set the element `target`, such as `buffer[i, j]`, converting `value` to its dtype."""
        if isinstance(target, BufferRegion):
            target = target.as_expr()
        if not isinstance(target, BufferLoad):
            raise IRError("bad-store", f"cannot assign to {scalars.describe(target)}")
        self.emit(tir.BufferStore(target.buffer, scalars.cast(value, target.dtype), target.indices))
