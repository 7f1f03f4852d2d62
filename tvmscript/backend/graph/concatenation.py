"""Concatenating without copies: the producer of each piece writes it where it belongs."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate, pairwise

from tvmscript import te
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import cuts, estimate, is_static, simplified
from tvmscript.backend.graph.stages import Reduction, Seams, Stage, Step, part_of, stage_of
from tvmscript.backend.graph.storage import Layout, Storage
from tvmscript.ir.types import as_dim
from tvmscript.te.tensor import ComputeOp, Extent, Operation, ProducerLoad

_MOST_PIECES = 8
_FEWEST_ELEMENTS = 4096  # Fewer are copied in less time than more kernels take to compile.


def _joining(graph: Graph, stage: Stage, seams: Seams) -> Stage:
    """`stage` with a formula that only concatenates."""
    joined = stage_of(te.concatenate(seams.pieces, seams.axis), graph.sizes)
    return replace(
        stage,
        body=simplified(joined.at(stage.indices), stage.facts),
    )


def _stated_seams(op: Operation) -> Seams | None:
    return Seams(*op.attrs["seams"]) if isinstance(op, ComputeOp) and "seams" in op.attrs else None


def share_prefixes(graph: Graph) -> Graph:
    """Let a concatenation that adds a piece to an earlier one read that, as in a DenseNet."""
    earlier: dict[Seams, te.Tensor] = {}
    steps: list[Step] = []
    for step in graph.steps:
        if isinstance(step, Stage) and (stated := _stated_seams(step.tensor.op)):
            axis, pieces = seams = stated
            if prefix := earlier.get(Seams(axis, pieces[:-1])):
                step = _joining(graph, step, Seams(axis, (prefix, pieces[-1])))
            earlier[seams] = step.tensor
        steps.append(step)
    return graph.with_steps(steps)


def cut_concatenations(graph: Graph) -> Graph:
    """Give each piece of a stored concatenation a stage, with whatever was fused into that."""
    steps: list[Step] = []
    for step in graph.steps:
        steps += _in_pieces(graph, step) if isinstance(step, Stage) else [step]
    return graph.with_steps(steps)


def _in_pieces(graph: Graph, stage: Stage) -> list[Stage]:
    if stage.over or stage.border or not graph.is_movable(stage.tensor):
        return [stage]
    # The memory is allocated for the first piece, when only the inputs' sizes are known.
    is_early = not any(isinstance(size, Extent) for size in graph.sizes)
    if not is_early or estimate(stage.shape) < _FEWEST_ELEMENTS:
        return [stage]
    found = [
        (var, n, at) for var, n in stage.loops if (at := cuts(stage.body, var, n, stage.facts))
    ]
    if len(found) != 1 or len(found[0][2]) >= _MOST_PIECES or not is_static(found[0][2]):
        return [stage]
    ((var, length, inner),) = found
    axis, pieces = stage.position(var), []
    for start, stop in pairwise((0, *inner, length)):
        shape = tuple(stop - start if at == axis else n for at, n in enumerate(stage.shape))
        corner = [start if at == axis else 0 for at in range(len(shape))]
        pieces.append(part_of(stage, corner, shape, graph.sizes))
    if not any(_saves_a_copy(graph, piece) for piece in pieces):
        return [stage]

    seams = Seams(axis, tuple(piece.tensor for piece in pieces))
    return [*pieces, replace(_joining(graph, stage, seams), seams=seams)]


def _saves_a_copy(graph: Graph, piece: Stage) -> bool:
    """Whether `piece` may become a reduction's epilogue, or is only another stage's tensor."""
    return any(
        graph.is_movable(load.tensor)
        and (load is piece.body or isinstance(graph.producers[load.tensor], Reduction))
        and (load is piece.body or len(graph.readers(load.tensor)) == 1)
        and _is_same_element(piece, load)
        for load in piece.loads
    )


def _is_same_element(stage: Stage, load: ProducerLoad) -> bool:
    own = stage.indices
    pairs = (*load.indices, *load.tensor.shape), (*own, *stage.shape)
    return len(own) == len(load.indices) and all(map(stage.facts.can_prove_equal, *pairs))


def place_pieces(graph: Graph) -> Graph:
    """Drop the stages that join pieces, and those that only copy a tensor into its piece."""
    special, dropped = dict(graph.layout.special), set[Step]()
    layout = Layout(special)
    for stage in reversed(graph.stages):
        if stage.seams is None:
            continue
        (axis, pieces), whole = stage.seams, layout[stage.tensor]
        if whole.border and (whole.border.before[axis] or whole.border.after[axis]):
            continue
        dropped.add(stage)
        for tensor, start in zip(pieces, accumulate((x.shape[axis] for x in pieces), initial=0)):
            offset = as_dim(whole.offset + start * whole.strides[axis])
            special[tensor] = place = whole._replace(offset=offset, is_alias=True)
            source = (copy := graph.producers[tensor]).body
            if not (isinstance(source, ProducerLoad) and _is_same_element(copy, source)):
                continue
            if graph.is_movable(source.tensor) and _may_move(layout[source.tensor], place):
                special[source.tensor] = place
                dropped.add(copy)
    kept = graph.with_steps(s for s in graph.steps if not isinstance(s, Stage) or s not in dropped)
    return replace(kept, layout=layout)


def _may_move(storage: Storage, place: Storage) -> bool:
    return not (storage.is_alias or storage.border) and storage.order[-1] == place.order[-1]
