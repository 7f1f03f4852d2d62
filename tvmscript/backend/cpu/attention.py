"""Attention as one kernel, in which only a few rows of the scores exist at a time."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.backend.cpu import nests
from tvmscript.backend.cpu.builder import CpuBuilder, Window
from tvmscript.backend.cpu.matmul import Product
from tvmscript.backend.cpu.rows import rows_at_once, write_rows
from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import points

_ROWS = 24  # Enough to reuse the keys and values well, and a multiple of the usual tiles' heights.


def write_attention(b: CpuBuilder, attention: Attention) -> None:
    b.note("attention")
    first, weights, second, to_weights, to_scores = attention
    scores, ((row, height),) = first.stage, second.rows
    work = arith.product((_ROWS, first.column[1], points(scores.over) // 8 + 8))
    with nests.windows(b, second.batch, height, _ROWS, work) as (batch, window):
        columns = [scores.position(first.column[0])]
        b.keep_local(scores.tensor, columns, scores.position(to_scores[row]), window)
        Product(b, first, window).write_window({to_scores[var]: at for var, at in batch.items()})

        along, root = to_weights[row], weights.root
        columns = [root.position(var) for var, _ in weights.inner_loops(root)]
        b.keep_local(root.tensor, columns, root.position(along), window)
        point = {to_weights[var]: at for var, at in batch.items()}
        if rows_at_once(weights) >= _ROWS // 2:
            write_rows(b, weights, point, along, window)
        else:
            with b.counting(window.size, "row") as offset:
                write_rows(b, weights, point, along, Window(window.start + offset, 1))

        Product(b, second, window).write_window(batch)
