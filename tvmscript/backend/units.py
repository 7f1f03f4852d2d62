"""Dividing a graph into the pieces of work that become kernels, on any target."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tvmscript.backend.attention import Attention, as_attention
from tvmscript.backend.rows import Group, row_groups
from tvmscript.backend.stages import Stage
from tvmscript.backend.storage import Layouts
from tvmscript.te.tensor import ProcedureOp


def units_of_work(
    layouts: Layouts, kind: type[Group], can_fuse: Callable[[Attention], bool] = lambda _: True
) -> Iterator[ProcedureOp | Attention | Group]:
    """In the order to run them: each stands where its last stage stood."""
    groups = row_groups(layouts, kind)
    fused: dict[Stage, Attention] = {}
    for stage in layouts.graph.stages:
        attention = as_attention(layouts, groups, stage)
        if attention and attention.scores not in fused and can_fuse(attention):
            fused |= dict.fromkeys(attention.stages, attention)
    for step in layouts.graph.steps:
        if isinstance(step, ProcedureOp):
            yield step
        elif step in fused:
            if step is fused[step].result:
                yield fused[step]
        elif step is groups[step].root:
            yield groups[step]
