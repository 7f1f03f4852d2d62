"""Building a block from its header, and the root block that holds a function's other blocks."""

from __future__ import annotations

from collections.abc import Iterable

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion, Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import NO_ATTRS
from tvmscript.ir.traversal import walk
from tvmscript.ir.types import as_dim

_OMITTED = "tirx.script_parsing_detect_access"  # 1 for the reads, plus 2 for the writes.


class Block:
    """What a block's header has stated so far. Regions that it leaves out are inferred."""

    def __init__(self, name: str, is_realized: bool = True) -> None:
        self.name, self._is_realized = name, is_realized
        self.axes: list[tir.IterVar] = []
        self.values: list[Expr] = []
        self.predicate: Expr | None = None
        self.reads: tuple[BufferRegion, ...] | None = None
        self.writes: tuple[BufferRegion, ...] | None = None
        self.init: tir.Stmt | None = None
        self.buffers: list[Buffer] = []
        self.matches: list[tir.MatchBufferRegion] = []
        self.annotations: dict[str, object] = {}

    def state(self, part: str, value: Expr | tuple[BufferRegion, ...] | tir.Stmt) -> None:
        """Set the predicate, the reads, the writes or the init, each of which comes once."""
        if getattr(self, part) is not None:
            raise IRError("stated-twice", f"the block {self.name!r} already has its {part}")
        setattr(self, part, value)

    def axis(self, name: str, domain: Range, value: Expr | None, kind: int) -> Var:
        """A variable that ranges over `domain`, and has `value` in each run of the block."""
        if value is None and self._is_realized:
            raise IRError("bad-axis", f"each axis of the block {self.name!r} needs a value")
        ty = domain.extent.ty
        var = Var(name, ty)
        self.axes.append(tir.IterVar(domain, var, kind))
        if value is not None:
            self.values.append(value)
        return var

    def match(self, buffer: Buffer, source: BufferRegion) -> None:
        self.matches.append(tir.MatchBufferRegion(buffer, source))
        if self._is_realized:
            _check_extents(self.matches[-1])

    def as_stated(self, body: tir.Stmt) -> tir.SBlockRealize:
        """The block with no region but those that were stated, as a root has them."""
        block = tir.SBlock(
            tuple(self.axes),
            self.reads or (),
            self.writes or (),
            self.name,
            body,
            self.init,
            tuple(self.buffers),
            tuple(self.matches),
            self.annotations or NO_ATTRS,
        )
        predicate = scalars.TRUE if self.predicate is None else self.predicate
        return tir.SBlockRealize(tuple(self.values), predicate, block)

    def completed(self, body: tir.Stmt, marks_inferred: bool = False) -> tir.SBlockRealize:
        """The block with all its regions. Outside a function TVM marks those that are omitted."""
        if self.annotations and (mask := self.annotations.pop(_OMITTED, None)) is not None:
            self.reads = None if as_dim(mask) in (1, 3) else self.reads
            self.writes = None if as_dim(mask) in (2, 3) else self.writes
        if marks_inferred and (mask := (self.reads is None) + 2 * (self.writes is None)):
            self.annotations[_OMITTED] = scalars.constant(mask, "int64")
        realize = self.as_stated(body)
        if self.reads is not None and self.writes is not None:
            return realize
        from tvmscript.tir.regions import accessed_regions  # Dumps state all their regions.

        reads, writes = accessed_regions(realize.block)
        block = realize.block.replace(
            reads=reads if self.reads is None else self.reads,
            writes=writes if self.writes is None else self.writes,
        )
        return realize.replace(block=block)


def _check_extents(match: tir.MatchBufferRegion) -> None:
    """A matched buffer has its region's last axes. Were it to differ, it would name other
    elements than the region does."""
    extents = [as_dim(span.extent) for span in match.source.region]
    shape = [as_dim(dim) for dim in match.buffer.shape]
    padded = [1] * (len(extents) - len(shape)) + shape
    if any(type(a) is type(b) is int and a != b for a, b in zip(padded, extents)):
        raise IRError(
            "bad-shape",
            f"this buffer has the shape {shape}, but matches a region of {extents}",
            "a matched buffer has the shape of its region, less any leading axes of extent 1",
        )


def has_blocks(body: tir.Stmt) -> bool:
    parts = walk(body, lambda part: isinstance(part, tir.Stmt))
    return any(type(part) is tir.SBlockRealize or type(part) is tir.SBlock for part in parts)


def needs_root(body: tir.Stmt) -> bool:
    """Whether `body` has blocks, but is not itself a block without axes."""
    block = body.block if type(body) is tir.SBlockRealize else body
    return bool(block.iter_vars) if type(block) is tir.SBlock else has_blocks(body)


def with_root(body: tir.Stmt, buffers: Iterable[Buffer] = ()) -> tir.Stmt:
    """A function's `body`, inside a root block if it needs one or if there are `buffers` to own."""
    root = Block("root")
    root.buffers += buffers
    return root.as_stated(body) if root.buffers or needs_root(body) else body
