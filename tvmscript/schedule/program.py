"""A function that is being scheduled: where its loops and blocks stand, and how it is edited.

Nodes are frozen, so every step makes new ones. A loop stays the same loop as long as it has the
same variable, and a block as long as it has the same `BlockName`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TypeAlias, TypeVar

from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferRegion, Range
from tvmscript.ir.core import Expr, PointerType, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.prim import PrimCall, intrinsic_name
from tvmscript.ir.tir import For, IterVar, PrimFunc, SBlock, SBlockRealize, Stmt
from tvmscript.ir.traversal import (
    children,
    outside_variables,
    rewrite,
    substitute,
    variables,
    walk,
    with_children,
)
from tvmscript.schedule.errors import refusal
from tvmscript.schedule.facts import Facts, is_constant

T = TypeVar("T")
NOTHING = tir.Evaluate(0)
_SCOPES = ("global", "shared", "warp", "local", "wmma.", "m16n8k8.", "texture", "amx.", "metal.")
_ADDRESSES = ("buffer_data", "tvm_access_ptr", "address_of")


class BlockName(str):
    """The name of one block. Two blocks may be called alike, but have a name each."""

    identity: object

    def __new__(cls, text: str, formerly: str | None = None) -> BlockName:
        """With `formerly`, it is a new name for the block that had that one."""
        name = super().__new__(cls, text)
        name.identity = _identity(formerly) or object()
        return name


def _identity(name: str | None) -> object:
    return getattr(name, "identity", None)


class Site:
    """A statement, with those around it and inside it."""

    def __init__(self, stmt: Stmt, parent: Site | None, program: Program) -> None:
        self.stmt, self.parent, self.program = stmt, parent, program
        self.ancestors: tuple[Site, ...] = () if parent is None else (*parent.ancestors, parent)
        self.parts: list[Site] = []
        self.order = 0  # Of two statements, the one that is written first has the lower number.

    def is_under(self, other: Site) -> bool:
        depth = len(other.ancestors)
        return depth < len(self.ancestors) and self.ancestors[depth] is other

    def part_with(self, inner: Site) -> Site:
        """The statement directly inside this one that holds `inner`, or is it."""
        return (*inner.ancestors, inner)[len(self.ancestors) + 1]

    @property
    def outer_block(self) -> BlockSite | None:
        return next((s for s in reversed(self.ancestors) if isinstance(s, BlockSite)), None)

    @property
    def scope(self) -> BlockSite:
        """The block that holds this statement."""
        if (found := self.outer_block) is None:
            raise refusal("this step needs a statement inside a block, so not the root block")
        return found

    def loops_under(self, top: Site | None) -> list[LoopSite]:
        """The loops around this statement that are inside `top`, the outermost first."""
        start = 0 if top is None else len(top.ancestors) + 1
        return [site for site in self.ancestors[start:] if isinstance(site, LoopSite)]

    @property
    def loops(self) -> list[LoopSite]:
        """The loops between this statement and the block that holds it."""
        return self.loops_under(self.outer_block)

    def inside(self, into_blocks: bool = False) -> Iterator[Site]:
        for part in self.parts:
            yield part
            if into_blocks or not isinstance(part, BlockSite):
                yield from part.inside(into_blocks)

    @property
    def blocks(self) -> list[BlockSite]:
        """The blocks inside this statement, but not those inside them."""
        return [site for site in self.inside() if isinstance(site, BlockSite)]

    @property
    def statements(self) -> list[Site]:
        """What the body of a loop or a block does in turn."""
        body = self.parts[0].parts[-1] if isinstance(self, BlockSite) else self.parts[0]
        return body.parts if isinstance(body.stmt, tir.SeqStmt) else [body]

    def position_of(self, inner: Site) -> int:
        """Which of `statements` holds `inner`, or is it; -1 for one in a block's `init`."""
        holders = (at for at, s in enumerate(self.statements) if s is inner or inner.is_under(s))
        return next(holders, -1)

    @cached_property
    def facts(self) -> Facts:
        """What is known inside this statement."""
        ranges: dict[Var, Range] = {}
        for site in (*self.ancestors, self):
            if isinstance(site, LoopSite):
                ranges[site.var] = site.range
            elif isinstance(site, BlockSite):
                ranges |= axis_ranges(site.block.iter_vars)
        return Facts(ranges, self.program.sizes)


class LoopSite(Site):
    stmt: For

    @property
    def var(self) -> Var:
        return self.stmt.loop_var

    @property
    def range(self) -> Range:
        return Range(self.stmt.min, self.stmt.extent)

    def __str__(self) -> str:
        return f"the loop {self.var.name}"


class BlockSite(Site):
    stmt: SBlockRealize

    @property
    def block(self) -> SBlock:
        return self.stmt.block

    @property
    def name(self) -> str:
        return self.stmt.block.name_hint

    def bound(self, root: T) -> T:
        """`root` in terms of the loops, in place of the block's axes."""
        return put(
            root, dict(zip((axis.var for axis in self.block.iter_vars), self.stmt.iter_values))
        )

    def loops_of(self, *kinds: int) -> set[Var]:
        """The variables that the axes of these kinds are bound to."""
        return set(variables([[*self.axes(kind).values()] for kind in kinds]))

    def axes(self, kind: int) -> dict[IterVar, Expr]:
        """The axes of one kind, with their values."""
        pairs = zip(self.block.iter_vars, self.stmt.iter_values)
        return {axis: value for axis, value in pairs if axis.iter_type == kind}

    def region(self, index: int, is_write: bool) -> BufferRegion:
        regions = self.block.writes if is_write else self.block.reads
        if not 0 <= index < len(regions):
            verb = "writes" if is_write else "reads"
            raise refusal(f"{self} {verb} {len(regions)} regions, so has none numbered {index}")
        return regions[index]

    @cached_property
    def reads(self) -> set[Buffer]:
        return {region.buffer for region in self.block.reads}

    @cached_property
    def writes(self) -> set[Buffer]:
        return {region.buffer for region in self.block.writes}

    def __str__(self) -> str:
        return f"the block {self.name!r}"


_Change: TypeAlias = Stmt | Callable[[For], Stmt] | Callable[[SBlockRealize], Stmt]
Edit: TypeAlias = tuple[Site, _Change]


class Program:
    """`func`, with a `Site` for each statement. An edit makes all of those anew."""

    def __init__(self, func: PrimFunc) -> None:
        self.func = func
        shapes = [param.shape for param in func.params if isinstance(param, Buffer)]
        self.sizes = frozenset(variables(shapes))
        self._sites: list[Site] | None = None

    @property
    def sites(self) -> list[Site]:
        if self._sites is None:
            self._sites = []
            pending: list[tuple[Stmt, Site | None]] = [(self.func.body, None)]
            while pending:
                stmt, parent = pending.pop()
                site = _SITES.get(type(stmt), Site)(stmt, parent, self)
                site.order = len(self._sites)
                self._sites.append(site)
                if parent is not None:
                    parent.parts.append(site)
                pending += [(part, site) for part in reversed(_inner_statements(stmt))]
        return self._sites

    def loop(self, var: Var) -> LoopSite:
        for site in self.sites:
            if isinstance(site, LoopSite) and site.var is var:
                return site
        raise refusal(f"the loop {var.name} has been replaced", "use the loops that a step returns")

    def block(self, name: str) -> BlockSite:
        for site in self.sites:
            if isinstance(site, BlockSite) and _identity(site.name) is _identity(name):
                return site
        raise refusal(f"the block {name!r} has been removed")

    def become(self, func: PrimFunc) -> None:
        self.func, self._sites = func, None

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Some steps can be checked only on their result. If one raises, its edits are undone."""
        before = self.func
        try:
            yield
        except BaseException:
            self.become(before)
            raise

    def edit(self, *edits: Edit) -> None:
        """Replace statements, the innermost first. A function is given the statement as the
        edits inside it have left it."""
        touched = {each for site, _ in edits for each in (*site.ancestors, site)}
        new: dict[Site, Stmt] = {}
        for site in sorted(touched, key=lambda each: -each.order):
            stmt = with_children(site.stmt, {id(p.stmt): new[p] for p in site.parts if p in new})
            if isinstance(stmt, tir.SeqStmt):
                stmt = tir.sequence(stmt.seq)
            for change in (change for target, change in edits if target is site):
                stmt = change if isinstance(change, Stmt) else change(stmt)  # type: ignore[arg-type]
            new[site] = stmt
        self.become(self.func.with_body(new[self.sites[0]]))


_SITES: dict[type, type[Site]] = {For: LoopSite, SBlockRealize: BlockSite}


def _inner_statements(stmt: Stmt) -> Sequence[Stmt]:
    if isinstance(stmt, SBlock):
        return (stmt.body,) if stmt.init is None else (stmt.init, stmt.body)
    if isinstance(stmt, For | SBlockRealize):
        return (stmt.body if isinstance(stmt, For) else stmt.block,)
    return [part for part in children(stmt) if isinstance(part, Stmt)]


def distinct(stmt: Stmt, seen: set[Var] | None = None) -> Stmt:
    """`stmt` with a name for each block and a variable for each loop that no other one has."""
    seen = set() if seen is None else seen
    if isinstance(stmt, For):
        if stmt.loop_var in seen:
            stmt = substitute(stmt, {stmt.loop_var: renamed(stmt.loop_var)})
        seen.add(stmt.loop_var)
    if isinstance(stmt, tir.SeqStmt):
        return tir.SeqStmt([distinct(part, seen) for part in stmt.seq])
    fields = {name: getattr(stmt, name) for name in stmt.child_fields}
    changes: dict[str, object] = {
        name: distinct(part, seen) for name, part in fields.items() if isinstance(part, Stmt)
    }
    if isinstance(stmt, SBlock):
        changes["name_hint"] = BlockName(stmt.name_hint)
    return stmt.replace(**changes) if changes else stmt


# The pieces that steps build with


def put(root: T, values: Mapping[Var, Expr]) -> T:
    """`root` with `values` in place of scalar variables, each cast to its variable's dtype."""
    return substitute(root, {var: scalars.cast(value, var.dtype) for var, value in values.items()})


def renamed(var: Var, suffix: str = "") -> Var:
    return Var(var.name + suffix, var.ty)


def up_to(extent: Expr) -> Range:
    return Range(scalars.constant(0, extent.dtype), extent)


def new_axis(name: str, extent: Expr, kind: int = IterVar.DataPar) -> IterVar:
    return IterVar(up_to(extent), Var(name, extent.dtype), kind)


def domain(axis: IterVar) -> Range:
    assert axis.dom is not None  # Only the index of a thread has none.
    return axis.dom


def axis_ranges(axes: Iterable[IterVar]) -> dict[Var, Range]:
    return {axis.var: domain(axis) for axis in axes}


def starts_at_zero(axes: Iterable[IterVar]) -> bool:
    return all(is_constant(domain(axis).min, 0) for axis in axes)


def loop_ranges(loops: Iterable[LoopSite]) -> dict[Var, Range]:
    return {loop.var: loop.range for loop in loops}


def buffer_like(old: Buffer, name: str, shape: Iterable[Expr], scope: str | None = None) -> Buffer:
    if scope is not None and not str(scope).startswith(_SCOPES):
        raise refusal(f"{scope!r} is not a storage scope", f"use one of {', '.join(_SCOPES)}")
    shape = tuple(shape)
    strides = old.strides if structural_equal(shape, old.shape) else ()
    ty = old.ty.replace(shape=shape, strides=strides, storage_scope=scope or old.scope())
    return Buffer(name, ty.at_offset(old.elem_offset))


def element(buffer: Buffer, indices: Iterable[Expr]) -> BufferRegion:
    return BufferRegion(buffer, [Range(i, scalars.constant(1, i.dtype)) for i in indices])


def nest(loops: Iterable[tuple[Var, Expr]], body: Stmt) -> Stmt:
    """`body` inside serial loops, each given by its variable and its extent."""
    for var, extent in reversed(list(loops)):
        body = For(var, 0, extent, tir.ForKind.SERIAL, body)
    return body


def over_axes(block: SBlock, names: Iterable[str] | None = None) -> Stmt:
    """`block` inside a loop for each of its axes, which start at 0."""
    extents = [domain(axis).extent for axis in block.iter_vars]
    names = [f"ax{at}" for at in range(len(extents))] if names is None else names
    loops = [Var(name, axis.var.ty) for name, axis in zip(names, block.iter_vars)]
    return nest(zip(loops, extents), SBlockRealize(loops, scalars.TRUE, block))


def with_block(realize: SBlockRealize, **changes: object) -> SBlockRealize:
    return realize.replace(block=realize.block.replace(**changes))


def allocation(scope: BlockSite, *buffers: Buffer) -> Edit:
    return scope, lambda s: with_block(s, alloc_buffers=(*s.block.alloc_buffers, *buffers))


def insertion(holder: Site, position: int, stmt: Stmt) -> Edit:
    """The edit that puts `stmt` at `position` among the statements of a loop or a block."""
    parts = holder.statements
    if position < len(parts):
        return parts[position], lambda old: tir.sequence((stmt, old))
    return parts[-1], lambda old: tir.sequence((old, stmt))


def removal(block: BlockSite) -> Edit:
    """The edit that removes `block`, and the loops that hold nothing else."""
    site: Site = block
    while isinstance(site.parent, LoopSite):
        site = site.parent
    if site.parent is None or not isinstance(site.parent.stmt, tir.SeqStmt):
        raise refusal(f"{block} is all that the statement around it does, so cannot leave it")
    return site, NOTHING


def with_buffers(root: T, buffers: Mapping[Buffer, Buffer]) -> T:
    """`root` with other buffers. Their views and addresses follow them into their scopes."""
    buffers = dict(buffers)
    for part in walk(root, lambda part: isinstance(part, Stmt)):
        if isinstance(part, tir.MatchBufferRegion) and part.source.buffer in buffers:
            view, scope = part.buffer, buffers[part.source.buffer].scope()
            if view.scope() != scope:
                buffers[view] = Buffer(view.name, view.ty.replace(storage_scope=scope))

    new = set(buffers.values())

    def rule(part: Node) -> Node:
        if isinstance(part, PrimCall) and intrinsic_name(part) in _ADDRESSES:
            first = next((var for var in variables(part) if isinstance(var, Buffer)), None)
            if first in new and first is not None and isinstance(part.ty, PointerType):
                return part.replace(ty=part.ty.replace(storage_scope=first.scope()))
        return buffers.get(part, part) if isinstance(part, Buffer) else part

    return rewrite(root, rule, outside_variables)
