"""Reductions along rows and the stages around them, as in a softmax or a norm, as one kernel.

A team of threads has each row. Only accumulators are kept, in registers. Elementwise stages are
computed again by each pass that reads them, from inputs that are still in the first cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from tvmscript.backend.cuda.bindings import WARP
from tvmscript.backend.cuda.builder import GpuBuilder, point_at
from tvmscript.backend.cuda.hardware import MULTIPROCESSORS
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.grouping import grouped_by_rows
from tvmscript.backend.graph.groups import RowGroup
from tvmscript.backend.graph.indexing import Loop, Point, estimate, extents, is_static, points
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.backend.kernel_builder import accumulated
from tvmscript.backend.long_sums import BlockedSums, Blocks, may_drift
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.ir.types import Dim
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
    return any(
        prim.intrinsic_name(part) in ("call_extern", "call_pure_extern")
        or (
            isinstance(part, prim.FloorDiv | prim.FloorMod | prim.Div | prim.Mod)
            and not part.dtype.is_float
            and loads(part.b)
        )
        for part in walk(stage.formulas, outside_variables)
    )


def group_rows(graph: Graph) -> Graph:
    """Join stages that work on the same rows, as long as each reduction gives one number a row."""
    return grouped_by_rows(graph, _suits_teams)


def _suits_teams(graph: Graph, group: RowGroup) -> bool:
    newest, rows, reductions = group.stages[0], group.rows, group.reductions
    if can_fail(newest) or can_fail(group.root):
        return False
    if any(len(each.loops) != len(rows) for each in reductions):
        return False
    longest = max((estimate(extents(each.over)) for each in reductions), default=0)
    if longest > _LONGEST_ROW and estimate(extents(rows)) < MULTIPROCESSORS // 4:
        return False
    producers = (graph.producers.get(load.tensor) for load in newest.loads)
    is_of_a_row = len(newest.loops) == len(rows) and any(each and each.over for each in producers)
    readers = graph.readers(newest.tensor)
    return bool(newest.over) or _is_cheap_to_repeat(newest, readers, is_of_a_row)


def compute_where_read(b: GpuBuilder, group: RowGroup) -> None:
    """Store none of the group's elementwise stages but its root."""
    for stage in group.stages[:-1]:
        if not stage.over:
            b.note("row group")
            b.sources[stage.tensor] = partial(b.inlined, stage)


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
        self, b: GpuBuilder, size: int, member: Dim, part: Dim = 0, parts: Dim = 1
    ) -> None:
        self.b, self.size, self.member = b, size, member
        self._first, self._stride = part * size + member, parts * size

    def sweep(
        self,
        loops: Sequence[Loop],
        formula: Expr,
        statement: Callable[[Point], tuple[Expr, Expr]],
        blocks: Blocks | None = None,
    ) -> None:
        """Share the points of `loops`. `formula` is what is mainly read or written."""
        b, count = self.b, points(loops)
        share = max(1, estimate([count]) // self.size)
        width = b.widest(formula, loops, 1 << share.bit_length() - 1)
        width = width if b.divides(width, count) else 1
        pieces = count // width
        is_fixed = is_static([pieces, self._stride])
        is_short = is_fixed and estimate([pieces]) <= _MOST_UNROLLED * estimate([self._stride])
        steps = ceil_divide(pieces if is_short else pieces - self._first, self._stride)
        counting = partial(blocks.counting, terms=width) if blocks else b.counting
        with counting(steps, "step", kind=ForKind.UNROLLED if is_short else ForKind.SERIAL) as step:
            position = step * self._stride + self._first
            with b.only_if(not is_short or position < pieces):
                start = b.index("piece", position, pieces) * width
                b.store_lanes(width, lambda j: statement(point_at(start + j, loops)))

    def blocks_for(self, stage: Reduction, total: Expr) -> BlockedSums:
        terms = ceil_divide(points(stage.over), self._stride) if may_drift(stage) else 0
        return BlockedSums(self.b, terms, lambda _: total, 1, partial(self.b.store_unrolled, 1))

    def add_terms(
        self, stage: Reduction, total: Expr, blocks: Blocks, term: Expr, over: Sequence[Loop]
    ) -> None:
        self.sweep(
            over, term, lambda at: (total, accumulated(stage, total, self.b.at(term, at))), blocks
        )

    def combine(self, stage: Reduction, total: Expr) -> None:
        """Give every member the total of them all. All threads of the block must come here."""
        b, combine = self.b, stage.reducer.combine
        for level in range(min(self.size, WARP).bit_length() - 1):
            other = INTRINSICS["tvm_warp_shuffle_xor"](_ALL_LANES, total, 1 << level, WARP, WARP)
            b.store(total, combine(total, b.bind("other", other)))
        if self.size > WARP:  # Then it is the whole block.
            warps = b.allocate("acc", [self.size // WARP], total.dtype, "shared")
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
    """With teams of `size`. `part` is the root's loop over partial acc, if it has one."""
    root, in_rows = group.root, {var for var, _ in group.rows}
    rows = [loop for loop in b.layout.loops(root) if loop[0] in in_rows]
    threads = size if size > WARP else _THREADS
    block, thread = b.open_grid(ceil_divide(points(rows), threads // size), threads)
    number = block * (threads // size) + thread // size
    # Teams beyond the last row repeat it, so that whole warps shuffle, but they store nothing.
    point = point_at(b.index("row", scalars.minimum(number, points(rows) - 1), points(rows)), rows)
    share = (b.index("part", point[part[0]], part[1]), part[1]) if part else (0, 1)
    team = Team(b, size, b.index("member", thread % size, size), *share)
    compute_where_read(b, group)
    b.note("teams")
    for stage in group.reductions:
        own = {group.shared[stage][var]: value for var, value in point.items()}
        total = b.variable("total", stage.reducer.identity)
        body, term = b.body(stage, own), b.term(stage, own)
        blocks = team.blocks_for(stage, total)
        team.add_terms(stage, total, blocks, term, b.in_memory_order(stage.over, term))
        blocks.finish()
        team.combine(stage, total)
        if stage is root:
            with b.only_if(number < points(rows), team.member == 0):
                b.store_all([(b.target(root, point), b.at(body, {stage.accumulator: total}))])
        else:
            b.hold(stage, b.at(body, {stage.accumulator: total}))
    if not root.over:
        target, body = b.target(root, point), b.body(root, point)
        inner = [loop for loop in b.layout.loops(root) if loop[0] not in in_rows]
        with b.only_if(number < points(rows)):
            team.sweep(inner, target, partial(b.at, (target, body)))
