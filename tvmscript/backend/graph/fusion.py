"""Deciding which tensors of a graph are stored. The others are computed where they are used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tvmscript import te
from tvmscript.backend.graph.constants import constant_data
from tvmscript.backend.graph.contractions import (
    as_contraction,
    as_grouped,
    is_view,
    is_widening,
    slides,
)
from tvmscript.backend.graph.decoding import as_affine, is_byte, stored_element
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import (
    estimate,
    extents,
    is_constant,
    knowing,
    replaced,
    simplified,
    stride,
)
from tvmscript.backend.graph.stages import Procedure, Reduction, Stage, Step, reducing
from tvmscript.backend.graph.storage import is_direct
from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import outside_variables, rewrite, variables, walk
from tvmscript.te.tensor import ProducerLoad

# A kernel takes in no more stages than this, which bounds its registers and our time.
_MOST_STAGES = 48


def _inlined_into(reader: Stage, stage: Stage) -> Stage:
    reader = reader.with_loads(stage.tensor, lambda load: stage.at(load.indices))
    if isinstance(stage.body, prim.Cast):
        reader = reader.rewritten(lambda each: rewrite(each, widened_last, outside_variables))
    origins = () if is_direct(stage.body) else stage.origins
    return replace(reader, origins=origins + reader.origins) if origins else reader


def inline(graph: Graph) -> Graph:
    """Compute in its reader each stage that costs less to compute there than to store.

    It goes from the results backwards, so that a stage's readers have their final form.
    """
    kept: dict[te.Tensor, Stage] = {}
    readers = defaultdict[te.Tensor, dict[te.Tensor, None]](dict)

    def keep(stage: Stage) -> None:
        kept[stage.tensor] = stage
        for load in stage.loads:
            readers[load.tensor][stage.tensor] = None

    for stage in reversed(graph.stages):
        own = [kept[tensor] for tensor in readers.pop(stage.tensor, ())]
        if stage.tensor in graph.pinned or not _is_better_inlined(graph, stage, own):
            keep(stage)
        else:
            for reader in own:
                keep(_inlined_into(reader, stage))
    return _with_stages(graph, kept)


def _with_stages(graph: Graph, kept: dict[te.Tensor, Stage]) -> Graph:
    steps = (step if isinstance(step, Procedure) else kept.get(step.tensor) for step in graph.steps)
    return graph.with_steps(step for step in steps if step is not None)


def _is_better_inlined(graph: Graph, stage: Stage, readers: Sequence[Stage]) -> bool:
    if not readers or stage.body.is_closed:
        return True
    if is_direct(stage.body):
        return not any(_breaks_windows(stage, reader) for reader in readers)
    if stage.over or any(as_contraction(each) or as_grouped(each) for each in readers):
        return False
    is_cast = isinstance(stage.body, prim.Cast) and is_direct(stage.body.value)
    if is_cast and _is_cheap_view(graph, stage):
        return not any(reader.border for reader in readers)
    if _only_dequantizes(stage) and not any(each.over or each.border for each in readers):
        return True
    (reader, *others) = readers
    sites = {reader.place_of(x): x for x in reader.loads if x.tensor is stage.tensor}
    if others or len(sites) > 1 or len(reader.origins) >= _MOST_STAGES:
        return False
    if reader.border or (stage.border and reader.over):
        return False  # The border is better stored around the tensor.
    is_shuffled = any(map(_shuffles, sites.values()))
    # Bytes are cheap to store, and then cheaper to shuffle than what they are made of.
    if is_byte(stage.body) and (_has_rival(graph, stage, reader) or is_shuffled):
        return False
    if "seams" in getattr(stage.tensor.op, "attrs", ()) and is_shuffled:
        return False  # Its pieces would be chosen element by element.
    loops, used = reader.loops + reader.over, set(variables(list(sites.values())))
    is_broadcast = any(var not in used for var, _ in loops)
    return not is_broadcast and estimate(extents(loops)) <= 2 * estimate(stage.shape)


def _only_dequantizes(stage: Stage) -> bool:
    element = stored_element(stage.body)
    return element is not None and is_byte(element) and as_affine(stage.body, element) is not None


def _shuffles(site: ProducerLoad) -> bool:
    """Whether an index is a quotient plus a remainder, which a mere reshape's is not."""
    sums = (index for index in site.indices if isinstance(index, prim.Add))
    kinds = (set(map(type, walk(index, outside_variables))) for index in sums)
    return any({prim.FloorDiv, prim.FloorMod} <= each for each in kinds)


def _has_rival(graph: Graph, stage: Stage, reader: Stage) -> bool:
    """Whether `stage` and another operand both come of reductions. Only one can end in `reader`."""
    whole = (x.tensor for x in reader.loads if estimate(x.tensor.shape) == estimate(reader.shape))
    ends = {tensor for tensor in whole if _ends_a_reduction(graph, tensor)}
    return stage.tensor in ends and len(ends) > 1


def _ends_a_reduction(graph: Graph, tensor: te.Tensor) -> bool:
    """Whether `tensor` is made element by element of a reduction, on a way that nothing shares."""
    while (stage := graph.producers.get(tensor)) and len(graph.readers(tensor)) == 1:
        alike = (x.tensor for x in stage.loads if estimate(x.tensor.shape) == estimate(stage.shape))
        if stage.over or (tensor := next(alike, stage.tensor)) is stage.tensor:
            return bool(stage.over)
    return False


def _breaks_windows(view: Stage, reader: Stage) -> bool:
    """Whether windows would slide through `view` by uneven steps, as through reflected padding.
    Each tap would then need an address of its own."""
    sites = (zip(view.axes, x.indices) for x in reader.loads if x.tensor is view.tensor)
    sliding = (axis for site in sites for axis, index in site if slides(reader, index))
    indices = view.loads[0].indices
    return any(stride(index, axis, view.facts) is None for axis in sliding for index in indices)


def fuse_epilogues(graph: Graph) -> Graph:
    """Let a reduction whose elements go one each to another stage end in that stage."""
    kept = dict(graph.producers)
    for stage in reversed(graph.stages):
        readers = graph.readers(stage.tensor)
        if not isinstance(stage, Reduction) or stage.tensor in graph.pinned or len(readers) != 1:
            continue
        reader = kept.get(readers[0].tensor)  # It may have been fused since.
        if reader is None or reader.over or reader.border:
            continue
        sites = [load for load in reader.loads if load.tensor is stage.tensor]
        if _is_one_to_one(stage, reader, sites):
            kept[reader.tensor] = _with_epilogue(stage, reader, sites[0], graph.sizes)
            del kept[stage.tensor]
    return _with_stages(graph, kept)


def _is_one_to_one(stage: Stage, reader: Stage, sites: list[ProducerLoad]) -> bool:
    if len({reader.place_of(site) for site in sites}) != 1:
        return False
    sizes = dict(reader.loops)
    pairs = [(i, n) for i, n in zip(sites[0].indices, stage.shape) if not is_constant(n, 1)]
    is_permutation = len({id(index) for index, _ in pairs}) == len(pairs) == len(sizes)
    return is_permutation and all(
        isinstance(i, Var) and i in sizes and reader.facts.can_prove_equal(sizes[i], n)
        for i, n in pairs
    )


def _with_epilogue(
    stage: Reduction, reader: Stage, site: ProducerLoad, sizes: Sequence[Var]
) -> Reduction:
    facts = knowing(sizes, reader.loops + stage.over)
    term = simplified(replaced(stage.term, dict(zip(stage.axes, site.indices))), facts)
    epilogue = reader.with_loads(stage.tensor, lambda _: stage.at(site.indices))
    epilogue = replace(epilogue, facts=facts, origins=stage.origins + reader.origins)
    return reducing(epilogue, stage.reducer, term, stage.over, stage.accumulator)


def inline_views(graph: Graph) -> Graph:
    """Store no padding and no widened copy, for hardware on which both cost nothing as a kernel
    loads. Narrow numbers then reach a contraction as they are stored."""
    views: dict[te.Tensor, Stage] = {}
    steps: list[Step] = []
    for step in graph.steps:
        if isinstance(step, Stage):
            for tensor in dict.fromkeys(x.tensor for x in step.loads if x.tensor in views):
                step = _inlined_into(step, views[tensor])
            # A single element is left alone, since it may fold to a literal.
            if step.loops and step.tensor not in graph.pinned and _is_cheap_view(graph, step):
                views[step.tensor] = step
                continue
            step = replace(step, border=None)
        steps.append(step)
    return graph.with_steps(steps)


def _is_cheap_view(graph: Graph, stage: Stage) -> bool:
    """What is narrowed is better stored narrow, unless that would only copy an input."""
    if not is_view(stage.body):
        return False
    source = stage.loads[0].tensor
    is_input = source not in graph.producers and constant_data(source) is None
    return is_input or stage.body.dtype.bits >= source.dtype.bits


def widened_last(part: Node) -> Node:
    """Cancel a narrowing against the widening inside it, and pad with zeros before widening."""
    if isinstance(part, prim.Cast) and isinstance(wide := part.value, prim.Cast):
        is_exact = is_widening(wide) and wide.dtype.kind == part.dtype.kind
        return wide.value if is_exact and wide.value.dtype is part.dtype else part
    if isinstance(part, prim.PrimCall) and prim.intrinsic_name(part) == "if_then_else":
        condition, inside, padding = part.args
        is_zero = structural_equal(padding, scalars.constant(0, padding.dtype))
        if is_zero and isinstance(inside, prim.Cast) and is_widening(inside):
            zero = scalars.constant(0, inside.value.dtype)
            return prim.Cast(part.ty, scalars.if_then_else(condition, inside.value, zero))
    return part
