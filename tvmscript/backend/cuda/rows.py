"""Reductions along rows and the stages around them, as in a softmax or a norm, as one kernel.

A team of threads has each row. Only totals are kept, in registers; elementwise stages are computed
again by each pass that reads them, from inputs that are still in the first cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tvmscript.backend.cuda.bindings import WARP
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.cuda.pointwise import accumulate
from tvmscript.backend.indexing import estimate
from tvmscript.backend.long_sums import BlockedTotals, Blocks, may_drift
from tvmscript.backend.rows import SharedRows
from tvmscript.backend.stages import Loop, Stage, extents, points
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.te.tensor import loads
from tvmscript.tir.intrinsics import INTRINSICS

_THREADS = 128
_LARGEST_TEAM = 512
_LONGEST_ROW = 1 << 16  # Elements. If there are few rows, longer ones need more than a block each.
_MOST_SITES = 4  # Places at which a stage that is not stored may be read.
_MOST_UNROLLED = 8
_ALL_LANES = scalars.constant(0xFFFFFFFF, "uint32")


def can_fail(stage: Stage) -> bool:
    """Whether a thread may stop in the middle of it, and leave others without its part."""
    parts: Any = walk((stage.body, stage.term), outside_variables)
    return any(
        prim.intrinsic_name(part) in ("call_extern", "call_pure_extern")
        or (
            isinstance(part, prim.FloorDiv | prim.FloorMod | prim.Div | prim.Mod)
            and not part.dtype.is_float
            and loads(part.b)
        )
        for part in parts
    )


class RowGroup(SharedRows):
    @property
    def reductions(self) -> list[Stage]:
        """In the order in which they are computed."""
        return [stage for stage in reversed(self.members) if stage.reducer]

    def admit(self, layouts: Any, stage: Stage, readers: list[Stage]) -> bool:
        """Take in `stage` if each reduction still gives one number for a row."""
        if self.root.tensor in layouts.unstored or can_fail(stage) or can_fail(self.root):
            return False
        matched = self.matching_axes(stage, readers)
        rows = [loop for loop in self.rows if loop[0] in matched]
        reductions = self.reductions + [stage] * bool(stage.reducer)
        if any(len(each.loops) != len(rows) for each in reductions):
            return False
        longest = max((estimate(extents(each.over)) for each in reductions), default=0)
        if longest > _LONGEST_ROW and estimate(extents(rows)) < MULTIPROCESSORS // 4:
            return False
        is_of_a_row = len(stage.loops) == len(rows) and _follows_a_reduction(layouts, stage)
        if not stage.reducer and not _is_cheap_to_repeat(stage, readers, is_of_a_row):
            return False
        self.add(stage, matched)
        return True

    def compute_where_read(self, b: GpuBuilder) -> None:
        """Of the elementwise members but the root."""
        for stage in self.members[1:]:
            if not stage.reducer:
                b.sources[stage.tensor] = partial(b.inlined, stage)


def _follows_a_reduction(layouts: Any, stage: Stage) -> bool:
    producers = (layouts.graph.stage_of.get(load.tensor) for load in stage.loads)
    return any(producer and producer.reducer for producer in producers)


def _is_cheap_to_repeat(stage: Stage, readers: list[Stage], is_of_a_row: bool) -> bool:
    """The compiler takes what is the same throughout a row out of the loop over it."""
    sites = {r.place_of(x) for r in readers for x in r.loads if x.tensor is stage.tensor}
    uses = max(estimate(extents(reader.loops + reader.over)) for reader in readers)
    is_repeated = uses > 2 * estimate(stage.shape)
    return len(sites) <= _MOST_SITES * len(readers) and (is_of_a_row or not is_repeated)


class Team:
    """`size` consecutive threads, a power of two, that share a row. `member` counts them.

    A reduction that is split has `parts` teams for a row, of which this is the `part`th.
    """

    def __init__(
        self, b: GpuBuilder, size: int, member: Any, part: Any = 0, parts: int = 1
    ) -> None:
        self.b, self.size, self.member = b, size, member
        self._first, self._stride = part * size + member, parts * size

    def sweep(
        self,
        loops: Sequence[Loop],
        formula: Any,
        statement: Callable[[Callable[[Any], Any]], tuple[Any, Any]],
        blocks: Blocks | None = None,
    ) -> None:
        """Share the points of `loops`. `statement` gets a function that puts formulas at one."""
        b, count = self.b, points(loops)
        share = max(1, estimate([count]) // self.size)
        width = b.widest(formula, loops, 1 << share.bit_length() - 1)
        width = width if b.divides(width, count) else 1
        pieces = count // width
        is_short = type(pieces) is int and pieces <= _MOST_UNROLLED * self._stride
        steps = ceil_divide(pieces if is_short else pieces - self._first, self._stride)
        counting = partial(blocks.counting, terms=width) if blocks else b.counting
        with counting(steps, "step", kind=ForKind.UNROLLED if is_short else ForKind.SERIAL) as step:
            position = step * self._stride + self._first
            with b.only_if(not is_short or position < pieces):
                start = b.index("piece", position, pieces) * width
                b.store_lanes(
                    width, lambda j: statement(lambda f: b.at(f, point_at(start + j, loops)))
                )

    def blocks_for(self, stage: Stage, total: Expr) -> BlockedTotals:
        terms = ceil_divide(points(stage.over), self._stride) if may_drift(stage) else 0
        return BlockedTotals(self.b, terms, lambda _: total, 1, partial(self.b.in_turn, 1))

    def add_terms(
        self, stage: Stage, total: Expr, blocks: Blocks, term: Expr, over: Sequence[Loop]
    ) -> None:
        self.sweep(over, term, lambda at: (total, accumulate(stage, total, at(term))), blocks)

    def combine(self, stage: Stage, total: Any) -> None:
        """Give every member the total of them all. All threads of the block must come here."""
        b, combine = self.b, stage.reducer.combine
        for level in range(min(self.size, WARP).bit_length() - 1):
            other = INTRINSICS["tvm_warp_shuffle_xor"](_ALL_LANES, total, 1 << level, WARP, WARP)
            b.store(total, combine(total, b.bind("other", other)))
        if self.size > WARP:  # Then it is the whole block.
            warps = b.allocate("totals", [self.size // WARP], total.dtype, "shared")
            with b.when(self.member % WARP == 0):
                b.store(warps[self.member // WARP], total)
            b.barrier()
            b.store(total, reduce(combine, [warps[at] for at in range(self.size // WARP)]))


def team_size(rows: int, length: int) -> int:
    """Each member gets 4 elements or more until the GPU is full, and then up to 32."""
    size = 1
    while size < _LARGEST_TEAM:
        is_full = size >= WARP and rows * size >= MULTIPROCESSORS * _LARGEST_TEAM
        if length < size * (64 if is_full else 8):
            break
        size *= 2
    return size


def write_rows(b: GpuBuilder, group: RowGroup, size: int, part: Loop | None = None) -> None:
    """With teams of `size`. `part` is the root's loop over partial totals, if it has one."""
    root, in_rows = group.root, {var for var, _ in group.rows}
    rows = [loop for loop in b.layouts.loops(root) if loop[0] in in_rows]
    threads = size if size > WARP else _THREADS
    block, thread = b.open_grid(ceil_divide(points(rows), threads // size), threads)
    number = block * (threads // size) + thread // size
    # Teams beyond the last row repeat it, so that whole warps shuffle, but they store nothing.
    point = point_at(b.index("row", scalars.minimum(number, points(rows) - 1), points(rows)), rows)
    share = (b.index("part", point[part[0]], part[1]), part[1]) if part else ()
    team = Team(b, size, b.index("member", thread % size, size), *share)  # type: ignore[arg-type]
    group.compute_where_read(b)
    for stage in group.reductions:
        own = {group.shared[stage][var]: value for var, value in point.items()}
        total = b.variable("total", stage.reducer.identity)
        body, term = b.formulas(stage, own)
        blocks = team.blocks_for(stage, total)
        team.add_terms(stage, total, blocks, term, b.in_memory_order(stage.over, term))
        blocks.finish()
        team.combine(stage, total)
        if stage is root:
            with b.only_if(number < points(rows), team.member == 0):
                b.store_all([(b.target(root, point), b.at(body, {stage.total: total}))])
        else:
            b.hold(stage, b.at(body, {stage.total: total}))
    if not root.reducer:
        target, (body, _) = b.target(root, point), b.formulas(root, point)
        inner = [loop for loop in b.layouts.loops(root) if loop[0] not in in_rows]
        with b.only_if(number < points(rows)):
            team.sweep(inner, target, lambda at: at((target, body)))
