"""Attention as one kernel, in which a block has the scores of a few rows in shared memory.

Rows that are too long for that are taken a span at a time, and each pass over them, such as for a
softmax's maximum, computes the scores anew. Every formula stays as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tvmscript.backend.attention import Attention
from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.cuda.builder import GpuBuilder
from tvmscript.backend.cuda.layouts import narrowest
from tvmscript.backend.cuda.matmul import Product, factors_of, is_worth_tiles
from tvmscript.backend.cuda.multipliers import RUN, Tiling
from tvmscript.backend.cuda.rows import RowGroup, Team, can_fail
from tvmscript.backend.indexing import estimate, is_constant
from tvmscript.backend.stages import Stage, points
from tvmscript.ir import scalars
from tvmscript.ir.core import Var
from tvmscript.ir.dtype import FLOAT32, INT64
from tvmscript.ir.scalars import ceil_divide

_TILING = Tiling(rows=16, columns=64, depth=32, threads=128)
_LONGEST_SPAN = 192  # With the tiles of both products, this fills a block's shared memory.
_WIDEST_RESULT = 256  # Each tile of the result's columns computes the scores for itself.


def can_fuse(attention: Attention) -> bool:
    """Whether all the work on a row goes along its keys, one key at a time."""
    scores, weights, result = attention[:3]
    first, second = as_contraction(scores), as_contraction(result)
    assert first is not None and second is not None
    if any(map(can_fail, attention.stages)) or not is_worth_tiles(result, second):
        return False
    is_float = scores.term.dtype is result.term.dtype is FLOAT32 and scores.tensor.dtype.is_float
    if (
        not is_float
        or scores.tensor.dtype.bits > 32
        or estimate([second.column[1]]) > _WIDEST_RESULT
    ):
        return False
    keys = {scores: [first.column], result: result.over}
    keys |= {stage: weights.inner_loops(stage) + stage.over for stage in weights.members}
    for loops in keys.values():
        if len(loops) > 1 or not all(
            scores.facts.can_prove_equal(n, first.column[1]) for _, n in loops
        ):
            return False
    along = {
        s.tensor: s.position(keys[s][0][0])
        for s in attention.stages[:-1]
        if keys[s] and (s is scores or not s.reducer)
    }
    return weights.root.tensor in along and all(
        keys[reader] and load.indices[along[load.tensor]] is keys[reader][0][0]
        for reader in attention.stages
        for load in reader.loads
        if load.tensor in along
    )


class AttentionWriter:
    def __init__(self, b: GpuBuilder, attention: Attention) -> None:
        self.b, self.attention = b, attention
        self.first: Any = as_contraction(attention.scores)
        self.second: Any = as_contraction(attention.result)
        ((self.row, self.height),), self.keys = self.second.rows, self.first.column[1]
        down, across = Var("down", INT64), Var("across", INT64)
        grid = [
            *self.second.batch,
            (down, ceil_divide(self.height, _TILING.rows)),
            (across, ceil_divide(self.second.column[1], _TILING.columns)),
        ]
        block, self.thread = b.open_grid(points(grid), _TILING.threads)
        self.batch = b.point(block, grid)
        self.top = self.batch.pop(down) * _TILING.rows
        self.edge = self.batch.pop(across) * _TILING.columns
        self.span = _LONGEST_SPAN
        if type(self.keys) is int:
            self.span = min(
                self.span, ceil_divide(max(self.keys, 1), _TILING.columns) * _TILING.columns
            )
        self.spans = ceil_divide(self.keys, self.span)
        self.held = b.allocate("scores", [_TILING.rows * (self.span + RUN)], FLOAT32, "shared")
        self.start = Var("start", INT64)  # Stands for the first key of the span at hand.
        b.facts.bind(self.start, 0)
        self.is_first_pass = True

    def _held(self, row: Any, key: Any) -> Any:
        return self.held[(row - self.top) * (self.span + RUN) + key - self.start * self.span]

    def write(self) -> None:
        b, (scores, weights, result, to_weights, to_scores) = self.b, self.attention
        assert isinstance(weights, RowGroup)
        point = {to_scores[var]: value for var, value in self.batch.items()}
        factors = factors_of(b, scores, self.first).at(b, point)
        self.scoring = Product(b, factors, self.first.rows, self.first.column, _TILING, self.thread)
        self.score = b.body(scores, point)
        row, key = scores.position(to_scores[self.row]), scores.position(self.first.column[0])
        b.sources[scores.tensor] = lambda at: scalars.cast(
            self._held(at[row], at[key]), scores.tensor.dtype
        )
        weights.compute_where_read(b)

        size = _TILING.threads // _TILING.rows
        team = Team(b, size, b.index("member", self.thread % size, size))
        own = self.top + self.thread // size
        self.is_row = own < self.height
        outer = {to_weights[var]: value for var, value in {**self.batch, self.row: own}.items()}

        def point_of(stage: Stage) -> dict[Var, Any]:
            return {weights.shared[stage][var]: value for var, value in outer.items()}

        for stage in weights.reductions:
            total = b.variable("total", stage.reducer.identity)
            body, term = b.formulas(stage, point_of(stage))
            with self._pass() as (in_span, _), b.only_if(self.is_row):
                team.add_terms(stage, total, *in_span(term, stage.over[0][0]))
            team.combine(stage, total)
            value = b.at(body, {stage.total: total})
            b.hold(stage, scalars.if_then_else(self.is_row, value, scalars.cast(0, value.dtype)))

        weight = scalars.cast(b.body(weights.root, point_of(weights.root)), FLOAT32)
        ((key_of_root, _),), ((term_key, _),) = weights.inner_loops(weights.root), result.over
        left = scalars.cast(
            scalars.cast(self._held(self.row, term_key), narrowest(weight).dtype), FLOAT32
        )
        factors = factors_of(b, result, self.second, left).at(b, self.batch)
        product = Product(b, factors, self.second.rows, self.second.column, _TILING, self.thread)
        product.multiplier.clear()
        with self._pass() as (in_span, number):
            pair, loops = in_span((self._held(own, key_of_root), weight), key_of_root)
            with b.only_if(self.is_row):
                team.sweep(loops, pair[0], lambda at: at(pair))
            b.barrier()
            product.left.formula = b.at(product.left.formula, {self.start: number})
            product.add(
                self.top, self.edge, number * self.span, ceil_divide(loops[0][1], _TILING.depth)
            )
        element = b.target(result, self.batch), b.body(result, self.batch)
        product.store(
            self.top, self.edge, lambda at, total: b.at(element, {**at, result.total: total})
        )

    @contextmanager
    def _pass(self) -> Iterator[tuple[Callable[[Any, Var], Any], Any]]:
        """A loop over the spans, with the scores of each in shared memory. Gives the span's number,
        after a function that turns a formula of a key into one over a loop in the span."""
        b = self.b
        with b.counting(self.spans, "span") as number:
            count = (
                self.keys
                if is_constant(self.spans, 1)
                else b.part("count", self.keys, number * self.span, self.span)
            )
            if self.is_first_pass or not is_constant(self.spans, 1):
                with b.only_if(self.is_first_pass or self.spans > 1):
                    self._compute_scores(number, count)
            self.is_first_pass = False

            def in_span(formula: Any, key: Var) -> Any:
                inner = Var("key", INT64)
                b.facts.bind(inner, 0, count)
                return b.at(formula, {key: number * self.span + inner, self.start: number}), [
                    (inner, count)
                ]

            yield in_span, number

    def _compute_scores(self, number: Any, count: Any) -> None:
        b, scores, product = self.b, self.attention.scores, self.scoring
        element = self._held(self.first.rows[0][0], self.first.column[0]), self.score
        b.barrier()
        with b.counting(ceil_divide(count, _TILING.columns), "tile") as tile:
            edge = number * self.span + tile * _TILING.columns
            product.multiplier.clear()
            product.add(self.top, edge, 0, ceil_divide(points(scores.over), _TILING.depth))
            product.store(
                self.top,
                edge,
                lambda at, total: b.at(element, {**at, scores.total: total, self.start: number}),
            )
        b.barrier()
