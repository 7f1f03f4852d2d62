"""Which keys an attention's mask hides."""

from __future__ import annotations

from tvmscript.backend.graph.groups import Attention
from tvmscript.backend.graph.indexing import is_constant, stride
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ir.types import as_dim
from tvmscript.ops.nn.attention import MASKED
from tvmscript.te.tensor import ComputeOp, loads
from tvmscript.tir.failures import chained_operands


def last_seen(attention: Attention) -> Expr | None:
    """The last key that a row of the scores sees, which grows with the row, if the later keys need
    not be read. Only the operator promises that: written out, it multiplies them by zero."""
    first, (row, _) = attention.scores, attention.scores.rows[0]
    stage, body = first.stage, first.stage.body
    is_marked = any(isinstance(op, ComputeOp) and MASKED in op.attrs for op in stage.origins)
    if not (is_marked and isinstance(body, prim.Select) and len(attention.result.stage.over) == 1):
        return None
    if attention.result.left.tensor.dtype is not attention.result.accumulator:
        return None
    mask = body.condition
    for test in chained_operands(mask) if isinstance(mask, prim.And) else [mask]:
        if not isinstance(test, prim.LT | prim.LE | prim.GT | prim.GE) or loads(test):
            continue
        # The test is that `room` is not negative.
        room = test.b - test.a if isinstance(test, prim.LT | prim.LE) else test.a - test.b
        line = stage.facts.linear(room - int(isinstance(test, prim.LT | prim.GT)), first.column[0])
        steps = line and (as_dim(line[1]), stride(line[0], row, stage.facts))
        if line and steps and all(map(is_constant, steps, (-1, 1))):
            return line[0]
    return None
