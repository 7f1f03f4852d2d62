"""Attention as one kernel, in which only a few rows of the scores exist at a time."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.backend.attention import Attention
from tvmscript.backend.contraction import as_contraction
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import RowGroup
from tvmscript.backend.kernel_builder import KernelBuilder, Window
from tvmscript.backend.stages import points

_ROWS = 24  # Enough to reuse the keys and values well, and a multiple of the usual tiles' heights.


def write_attention(b: KernelBuilder, attention: Attention) -> None:
    first, second = as_contraction(attention.scores), as_contraction(attention.result)
    assert first is not None and second is not None
    ((row, height),) = second.rows
    work = arith.product((_ROWS, first.column[1], points(attention.scores.over) // 8 + 8))
    with nests.windows(b, second.batch, height, _ROWS, work) as (batch, window):
        scores, weights = attention.scores, attention.weights
        assert isinstance(weights, RowGroup)
        columns = [scores.position(first.column[0])]
        b.keep_window(scores.tensor, scores.position(attention.to_scores[row]), window, columns)
        point = {attention.to_scores[var]: value for var, value in batch.items()}
        Product(b, scores, first, window).write_window(point)

        along, root = attention.to_weights[row], weights.root
        columns = [root.position(var) for var, _ in weights.inner_loops(root)]
        b.keep_window(root.tensor, root.position(along), window, columns)
        point = {attention.to_weights[var]: value for var, value in batch.items()}
        if weights.rows_at_once >= _ROWS // 2:
            weights.write_rows(b, point, along, window)
        else:
            with b.counting(window.count, "row") as offset:
                weights.write_rows(b, point, along, Window(window.start + offset, 1))

        Product(b, attention.result, second, window).write_window(batch)
