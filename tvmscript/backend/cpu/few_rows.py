"""Products that turn out to have few rows when they run, as those of a step of decoding do.

Packing the other operand would take longer than the product, so it is read where it lies.
"""

from __future__ import annotations

from tvmscript.backend.cpu.builder import CpuBuilder
from tvmscript.backend.cpu.dots import as_dots
from tvmscript.backend.cpu.loops import write_stage
from tvmscript.backend.graph.contractions import Contraction, is_window
from tvmscript.backend.graph.indexing import Point, points

FEW_ROWS = 2


def may_have_few_rows(b: CpuBuilder, parts: Contraction) -> bool:
    rows, operands = points(parts.rows), (parts.left, parts.right)
    if parts.right.is_constant or any(is_window(parts.stage, each) for each in operands):
        return False
    return type(rows) is not int and not b.facts.can_prove((rows > FEW_ROWS) | (rows == 0))


def write_in_place(b: CpuBuilder, parts: Contraction, fixed: Point | None = None) -> None:
    """All results on every thread, or on this one those where some axes are `fixed`."""
    b.note("few rows")
    if dots := as_dots(b, parts.stage, parts.rows + parts.batch):
        dots.write(fixed)
    else:
        write_stage(b, parts.stage, fixed)
