"""Convolutions that both read and write images in a given order, a plane for each channel."""

from __future__ import annotations

from dataclasses import replace

from tvmscript.backend.graph.contractions import Operand, as_grouped, deep_axis, factors, slides
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import estimate, extents, stride
from tvmscript.backend.graph.layouts import is_given, wants_other_order
from tvmscript.backend.graph.stages import Stage
from tvmscript.ir.traversal import variables

_LANES = 16
_LIGHT = 32  # Terms of a sum, which take less time than transposing its result.


def keep_planes(graph: Graph) -> Graph:
    """Let the vectors of such a convolution run along the rows of its image, if packing its windows
    moves less than transposing the images would, or its filters would leave most lanes idle."""

    def along_rows(stage: Stage) -> Stage:
        for reduction, data, weights in factors(stage):
            if not (weights.is_constant and is_given(graph, data.tensor)):
                continue
            if not (stage.loops and wants_other_order(stage) and _has_rows(stage, data)):
                continue
            readers = graph.readers(stage.tensor)
            is_result = stage.tensor in graph.pinned
            is_last = is_result or all(x.tensor in graph.pinned and not x.over for x in readers)
            if (is_result and _packs_well(stage, data)) or (is_last and _is_thin(stage, weights)):
                return replace(reduction, column=stage.loops[-1][0])
        return stage

    return graph.with_steps(along_rows(s) if isinstance(s, Stage) else s for s in graph.steps)


def _is_window(stage: Stage, data: Operand) -> bool:
    spatial = data.element.indices[2:]  # A group's channels would look like a window too.
    return any(slides(stage, index) for index in spatial)


def _has_rows(stage: Stage, data: Operand) -> bool:
    """Whether the rows fill their vectors well enough. Those of a whole plane count as one, if the
    convolution reads them as they lie."""
    var, last = stage.loops[-1][0], data.element.indices[-1]
    if data.decoded.dtype.bits < 32 or stride(last, var, stage.facts) is None:
        return False
    is_flat = all(map(stage.facts.can_prove_equal, data.tensor.shape[2:], stage.shape[2:]))
    length = estimate((is_flat and stage.shape[2:]) or extents(stage.loops[-1:]))
    idle = -length % _LANES / max(length, 1)  # Lanes for each one in use.
    return idle <= (1 if estimate(extents(stage.over)) <= _LIGHT else 1 / 3)


def _is_thin(stage: Stage, weights: Operand) -> bool:
    used = set(variables(weights.element))
    filters = estimate(extent for var, extent in stage.loops if var in used)
    return 2 * filters <= _LANES and not as_grouped(stage)


def _packs_well(stage: Stage, data: Operand) -> bool:
    is_unknown = type(stage.loops[-1][1]) is not int
    if _is_window(stage, data) and (is_unknown or deep_axis(stage, data, _LANES) is not None):
        return False  # Its rows may turn out to be short, or a method that saves products applies.
    used = set(variables(data.element))
    windows = estimate(extent for each, extent in stage.loops + stage.over if each in used)
    packed = windows // (groups.run if (groups := as_grouped(stage)) else 1)
    return packed <= estimate(data.tensor.shape) + estimate(stage.shape)
