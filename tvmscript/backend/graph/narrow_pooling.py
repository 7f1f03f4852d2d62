"""Taking the greatest of some dequantized numbers by dequantizing the greatest of those stored."""

from __future__ import annotations

import math
from dataclasses import replace

from tvmscript import te
from tvmscript.backend.graph.decoder import Decoder
from tvmscript.backend.graph.decoding import as_affine, stored_element
from tvmscript.backend.graph.indexing import Datum, is_constant, replaced, stride, swapped
from tvmscript.backend.graph.stages import Reduction, Stage
from tvmscript.ir import prim
from tvmscript.ir.core import Expr
from tvmscript.ir.traversal import variables
from tvmscript.te.reductions import lowest
from tvmscript.te.tensor import ProducerLoad, Reduce


def pooled_as_stored(decoder: Decoder, stage: Reduction) -> Reduction | None:
    """`stage` on bytes, if it takes a maximum and their decoding keeps their order."""
    load = stage.term
    if not isinstance(load, ProducerLoad) or stage.reducer.extreme is not prim.Max:
        return None
    if not _is_least(stage.reducer.identity):
        return None
    pad = decoder.graph.producers.get(load.tensor)
    if pad and pad.border and not _never_shows(pad, stage, load):
        return None
    source = pad.loads[0].tensor if pad and pad.border else load.tensor
    inner = decoder.formula_of(source)
    element = None if inner is None else stored_element(inner.body)
    if inner is None or element is None or not _keeps_order(inner.body, element):
        return None
    if not all(stage.facts.can_prove(extent > 0) for _, extent in stage.over):
        return None
    stored = decoder.view(inner, element)
    if pad and pad.border:
        stored = decoder.add(te.pad(stored, *pad.border[:2], lowest(element.dtype)), pad)
    term, greatest = stored[load.indices], Datum("accumulator", element.ty)
    reducer = te.max(term, [te.reduce_axis(1)])
    assert isinstance(reducer, Reduce)
    body = replaced(stage.body, {stage.accumulator: swapped(inner.body, {id(element): greatest})})
    return replace(stage, term=term, body=body, accumulator=greatest, reducer=reducer)


def _is_least(number: Expr) -> bool:
    return isinstance(number, prim.FloatImm) and number.value == -math.inf


def _keeps_order(formula: Expr, element: ProducerLoad) -> bool:
    affine = as_affine(formula, element)
    if affine is None or affine.quants is not element or not affine.zero.is_closed:
        return False
    return all(isinstance(x, prim.FloatImm) and 0 < x.value < math.inf for x in affine.scales)


def _never_shows(pad: Stage, pool: Reduction, load: ProducerLoad) -> bool:
    """Whether the border is minus infinity, and each window has an element that is not in it."""
    assert pad.border is not None
    before, after, fill = pad.border
    if len(pad.loads) != 1 or not _is_least(fill):
        return False
    for index, length, low, high in zip(load.indices, pad.shape, before, after):
        if is_constant(low, 0) and is_constant(high, 0):
            continue
        taps = [loop for loop in pool.over if loop[0] in set(variables(index))]
        if len(taps) != 1 or not is_constant(stride(index, taps[0][0], pool.facts), 1):
            return False
        first = replaced(index, {taps[0][0]: 0})
        tests = first + taps[0][1] > low, first < length - high, length > low + high
        if not all(map(pool.facts.can_prove, tests)):
            return False
    return True
