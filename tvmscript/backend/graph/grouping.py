"""Dividing a graph into the groups of stages that become kernels, on any target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tvmscript.backend.graph.contractions import Contraction, as_contraction
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import Attention, Group, RowGroup
from tvmscript.backend.graph.indexing import estimate
from tvmscript.backend.graph.stages import Procedure, Stage

_MOST_MEMBERS = 16


def grouped_by_rows(
    graph: Graph, is_good: Callable[[Graph, RowGroup], bool], stores_more: bool = False
) -> Graph:
    """Put each stage in the group of its readers, if the target `is_good` at that larger group.

    A group stands where its last stage stood. If the target `stores_more` than one tensor in a
    kernel, a group that rounds to narrow numbers also takes in what later kernels read too.
    """
    roots: dict[Stage, Stage] = {}
    groups: dict[Stage, RowGroup] = {}
    places = {stage: at for at, stage in enumerate(graph.stages)}

    def larger_groups(stage: Stage) -> Iterator[RowGroup]:
        readers = graph.readers(stage.tensor)
        if not (readers and graph.is_private(stage.tensor)) or as_contraction(stage):
            return
        group = groups[root := roots[readers[-1]]]
        if len(group.shared) >= _MOST_MEMBERS or as_contraction(root):
            return
        inside = [reader for reader in readers if roots[reader] is root]
        joined = group.joined_by(stage, inside)
        is_rounding = stores_more and root.tensor.dtype.bits < 32 and graph.is_private(root.tensor)
        if len(inside) < len(readers):
            is_later = all(roots[x] is root or places[x] > places[root] for x in readers)
            if not (is_rounding and is_later):
                return
            joined = replace(joined, stored=(*joined.stored, stage))
        yield joined
        if is_rounding and len(joined.rows) > 1:  # Elementwise stages share whole rows too.
            yield replace(joined, rows=joined.rows[:-1])

    for stage in reversed(graph.stages):
        good = (group for group in larger_groups(stage) if is_good(graph, group))
        group = next(good, None) or RowGroup.of(stage)
        roots[stage], groups[group.root] = group.root, group
    found = (step if isinstance(step, Procedure) else groups.get(step) for step in graph.steps)
    return replace(graph, groups=tuple(group for group in found if group is not None))


def group_attention(graph: Graph, is_good: Callable[[Attention], bool] = lambda _: True) -> Graph:
    """Join the three groups of attention, however it was written, if the target `is_good` at it."""
    by_root = {group.root: group for group in graph.groups if isinstance(group, RowGroup)}
    fused: dict[Stage, Attention] = {}
    for stage in by_root:
        attention = _as_attention(graph, by_root, stage)
        if attention and attention.scores.stage not in fused and is_good(attention):
            fused |= dict.fromkeys(attention.stages, attention)
    groups: list[Group] = []
    for group in graph.groups:
        if isinstance(group, Procedure) or group.root not in fused:
            groups.append(group)
        elif group.root is fused[group.root].root:
            groups.append(fused[group.root])
    return replace(graph, groups=tuple(groups))


def _of_activations(stage: Stage) -> Contraction | None:
    """Weights are too large to be read again for every few rows."""
    parts = as_contraction(stage)
    if parts is None or not parts.rows or parts.right.is_constant:
        return None
    # Heads that share their keys are rows too, but only the longest axis is cut in windows.
    row = max(reversed(parts.rows), key=lambda loop: estimate([loop[1]]))
    heads = tuple(loop for loop in parts.rows if loop is not row)
    return parts._replace(batch=parts.batch + heads, rows=(row,))


def _as_attention(graph: Graph, groups: dict[Stage, RowGroup], last: Stage) -> Attention | None:
    result = _of_activations(last)
    if result is None or not graph.is_private(result.left.tensor):
        return None
    root, outer = graph.producers[result.left.tensor], result.batch + result.rows
    if as_contraction(root) or graph.readers(root.tensor) != [last]:
        return None
    if (weights := groups[root]).stored:
        return None
    if len(weights.shared) == 1 and root.loops:  # With no reduction, any axes may be its rows.
        weights = RowGroup.of(root, root.loops[:-1])
    to_weights = RowGroup.of(last, outer).matching_axes(root, [last])
    if len(to_weights) != len(outer) or {*to_weights.values()} != dict(weights.rows).keys():
        return None
    for tensor in dict.fromkeys(load.tensor for stage in weights.shared for load in stage.loads):
        readers = graph.readers(tensor)
        if not graph.is_private(tensor) or not all(each in weights.shared for each in readers):
            continue
        first = graph.producers[tensor]
        scores, matched = _of_activations(first), weights.matching_axes(first, readers)
        if scores and len(matched) == len(outer) == len(first.loops) - 1:
            to_scores = {var: matched[axis] for var, axis in to_weights.items()}
            has_same_rows = to_scores[result.rows[0][0]] is scores.rows[0][0]
            if has_same_rows and scores.column[0] not in set(matched.values()):
                return Attention(scores, weights, result, to_weights, to_scores)
    return None
