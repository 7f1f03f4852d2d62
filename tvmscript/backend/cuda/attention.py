"""Attention as one kernel, in which a block has the scores of a few rows in shared memory.

Rows that are too long for that are taken a span at a time, and each pass over them, such as for a
row's maximum, computes the scores anew. Every formula stays as it was written. A softmax needs
fewer passes: see online_attention.py.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.matmul import Product, factors_of, is_worth_tiles
from tvmscript.backend.cuda.multipliers import RUN, Tiling
from tvmscript.backend.cuda.rows import Team, can_fail, compute_where_read
from tvmscript.backend.graph import grouping
from tvmscript.backend.graph.contractions import Contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import Formulas, Loop, Point, estimate, is_constant, points
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import FLOAT32, INT64
from tvmscript.ir.scalars import ceil_divide
from tvmscript.ir.types import Dim

_TILING = Tiling(rows=16, columns=64, depth=32, threads=128)
_KEYS = 64  # In a tile of the scores.
LONGEST_SPAN = 192  # With the tiles of both products, this fills a block's shared memory.
_WIDEST_RESULT = 256  # Each tile of the result's columns computes the scores for itself.


class Span(NamedTuple):
    number: Dim
    keys: Dim  # How many it has.


def group_attention(graph: Graph) -> Graph:
    """Join the three groups of attention, if a block can take its keys a span at a time."""
    return grouping.group_attention(graph, _can_fuse)


def _can_fuse(attention: Attention) -> bool:
    first, second = attention.scores, attention.result
    scores = first.stage.tensor.dtype
    return (
        first.accumulator is second.accumulator is FLOAT32
        and scores.is_float
        and scores.bits <= 32
        and estimate([second.column[1]]) <= _WIDEST_RESULT
        and is_worth_tiles(second)
        and not any(map(can_fail, attention.stages))
        and _goes_key_by_key(attention)
    )


def _goes_key_by_key(attention: Attention) -> bool:
    """Whether each stage's only loop within a row is over the keys, and reads only its own key."""
    scores, weights, result = attention.scores.stage, attention.weights, attention.result.stage
    column = attention.scores.column
    loops = {stage: weights.inner_loops(stage) + stage.over for stage in weights.stages}
    keys: dict[Stage, Var] = {}
    for stage, own in (loops | {scores: (column,), result: result.over}).items():
        if own and (len(own) > 1 or not scores.facts.can_prove_equal(own[0][1], column[1])):
            return False
        if own:
            keys[stage] = own[0][0]
    by_key = [scores, *(each for each in weights.stages if each in keys and not each.over)]
    axes = {stage.tensor: stage.position(keys[stage]) for stage in by_key}
    return weights.root in by_key and all(
        load.indices[axes[load.tensor]] is keys.get(reader)
        for reader in attention.stages
        for load in reader.loads
        if load.tensor in axes
    )


class AttentionWriter:
    """A block has a `tiling` of the result, and the scores of at most `longest` keys."""

    def __init__(
        self,
        b: GpuBuilder,
        attention: Attention,
        tiling: Tiling = _TILING,
        longest: int = LONGEST_SPAN,
    ) -> None:
        self.b, self.attention, self.tiling = b, attention, tiling
        b.note("attention")
        self.first, self.second = attention.scores, attention.result
        ((self.row, self.height),), self.keys = self.second.rows, self.first.column[1]
        down, across = Var("down", INT64), Var("across", INT64)
        grid = [
            *self.second.batch,
            (down, ceil_divide(self.height, tiling.rows)),
            (across, ceil_divide(self.second.column[1], tiling.columns)),
        ]
        block, self.thread = b.open_grid(points(grid), tiling.threads)
        self.batch = b.point(block, grid)
        self.top = self.batch.pop(down) * tiling.rows
        self.edge = self.batch.pop(across) * tiling.columns
        is_short = type(self.keys) is int and 0 < self.keys < longest
        tiles = ceil_divide(estimate([self.keys]) if is_short else longest, _KEYS)
        self.span = tiles * _KEYS
        self.spans: Dim = ceil_divide(self.keys, self.span)
        self.held = b.allocate("scores", [tiling.rows * (self.span + RUN)], FLOAT32, "shared")
        self.at_hand = Var("span", INT64)  # Stands for the number of the span that is held.
        b.facts.bind(self.at_hand, 0)
        self.is_first_pass = True
        size = tiling.threads // tiling.rows
        self.team = Team(b, size, b.index("member", self.thread % size, size))
        self.own_row = self.top + self.thread // size
        self.has_row = self.own_row < self.height

    def write(self) -> None:
        self.prepare_scores()
        for stage in self.attention.weights.reductions:
            self._reduce(stage)
        self.mix_values()

    def held_at(self, row: Dim, key: Dim) -> Expr:
        return self.held[(row - self.top) * (self.span + RUN) + key - self.at_hand * self.span]

    def point_of(self, member: Stage) -> Point:
        """This thread's row in the axes of one of the stages between the products."""
        axes, outer = self.attention.weights.shared[member], {**self.batch, self.row: self.own_row}
        return {axes[self.attention.to_weights[var]]: value for var, value in outer.items()}

    def _product(self, parts: Contraction, point: Point, columns: int) -> Product:
        factors, tiling = factors_of(self.b, parts), self.tiling._replace(columns=columns)
        return Product(
            self.b, factors.at(self.b, point), parts.rows, parts.column, tiling, self.thread
        )

    def prepare_scores(self) -> None:
        b, scores, axes = self.b, self.first.stage, self.attention.to_scores
        point = {axes[var]: value for var, value in self.batch.items()}
        self.scoring = self._product(self.first, point, _KEYS)
        self.score = b.body(scores, point)
        row, key = scores.position(axes[self.row]), scores.position(self.first.column[0])
        dtype = scores.tensor.dtype
        b.sources[scores.tensor] = lambda at: scalars.cast(self.held_at(at[row], at[key]), dtype)
        compute_where_read(b, self.attention.weights)

    def _reduce(self, stage: Reduction) -> None:
        b, point = self.b, self.point_of(stage)
        body, term = b.body(stage, point), b.term(stage, point)
        total = b.variable("total", stage.reducer.identity)
        blocks = self.team.blocks_for(stage, total)
        with self.each_span() as span, b.only_if(self.has_row):
            self.team.add_terms(stage, total, blocks, *self.over(span, term, stage.over[0][0]))
        blocks.finish()
        self.team.combine(stage, total)
        value = b.at(body, {stage.accumulator: total})
        b.hold(stage, scalars.if_then_else(self.has_row, value, scalars.cast(0, value.dtype)))

    def mix_values(self) -> None:
        """The weights take the place of the scores, and are the left operand of the product."""
        b, root = self.b, self.attention.weights.root
        weight = scalars.cast(b.body(root, self.point_of(root)), FLOAT32)
        ((key, _),) = self.attention.weights.inner_loops(root)
        self.read_weights()
        product = self._product(self.second, self.batch, self.tiling.columns)
        product.clear(self.keys)
        with self.each_span() as span:
            pair, loops = self.over(span, (self.held_at(self.own_row, key), weight), key)
            with b.only_if(self.has_row):
                self.team.sweep(loops, pair[0], partial(b.at, pair))
            b.barrier()
            self.add_span(product, span)
        self.store_result(product)

    def read_weights(self) -> Expr:
        """From here on the weights are in shared memory. Gives one, in the result's loops."""
        weights = self.attention.weights.root.tensor
        held = scalars.cast(self.held_at(self.row, self.second.stage.over[0][0]), weights.dtype)
        self.b.sources[weights] = lambda _: held
        return held

    def add_span(self, product: Product, span: Span) -> None:
        product.left.formula = self.b.at(product.left.formula, {self.at_hand: span.number})
        steps = ceil_divide(span.keys, product.tiling.depth)
        product.add(self.top, self.edge, span.number * self.span, steps)

    def store_result(self, product: Product) -> None:
        b, result = self.b, self.second.stage
        element = b.target(result, self.batch), b.body(result, self.batch)
        product.store(self.top, self.edge, element, result.accumulator)

    @contextmanager
    def each_span(self) -> Iterator[Span]:
        """A loop over the spans, with the scores of each in shared memory."""
        b, is_single = self.b, is_constant(self.spans, 1)
        with b.counting(self.spans, "span") as number:
            start = number * self.span
            span = Span(
                number, self.keys if is_single else b.part("count", self.keys, start, self.span)
            )
            if self.is_first_pass or not is_single:
                with b.only_if(self.is_first_pass or self.spans > 1):
                    self.compute_scores(span)
            self.is_first_pass = False
            yield span

    def over(self, span: Span, formula: Formulas, key: Var) -> tuple[Formulas, list[Loop]]:
        """A formula of `key` as one of a loop over the keys in `span`, and that loop."""
        inner, _ = self.b.new_loop("key", span.keys)
        point = {key: span.number * self.span + inner, self.at_hand: span.number}
        return self.b.at(formula, point), [(inner, span.keys)]

    def compute_scores(self, span: Span) -> None:
        b, scores, product = self.b, self.first.stage, self.scoring
        target = self.held_at(self.first.rows[0][0], self.first.column[0])
        element = b.at(target, {self.at_hand: span.number}), self.score
        b.barrier()
        with b.counting(ceil_divide(span.keys, _KEYS), "tile") as tile:
            edge = span.number * self.span + tile * _KEYS
            product.clear(points(scores.over))
            product.add(self.top, edge, 0, ceil_divide(points(scores.over), product.tiling.depth))
            product.store(self.top, edge, element, scores.accumulator)
        b.barrier()
