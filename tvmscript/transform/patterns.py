"""How each PrimFunc reads its inputs, which decides what it can be fused with."""

from __future__ import annotations

from enum import IntEnum

from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.tir import IterVar, PrimFunc
from tvmscript.tir.nests import Nest, plain_kernel
from tvmscript.transform.passes import Pass, PassInfo, PrimFuncPass

_REDUCERS = (prim.Add, prim.Mul, prim.Max, prim.Min, prim.And, prim.Or)


class OpPatternKind(IntEnum):
    """The values of the attribute "op_pattern", under TVM's names."""

    kElemWise = 0
    kBroadcast = 1
    kInjective = 2
    kCommReduce = 3
    kOutEWiseFusable = 4
    kOpaque = 8


def pattern_of(func: PrimFunc) -> OpPatternKind:
    kernel = plain_kernel(func)
    if kernel is None or not kernel.nests:
        return OpPatternKind.kOpaque
    kinds = [*map(_pattern_of_nest, kernel.nests)]
    if OpPatternKind.kCommReduce in kinds[:-1]:
        kinds.append(OpPatternKind.kOutEWiseFusable)
    return max(kinds)


def _pattern_of_nest(nest: Nest) -> OpPatternKind:
    store = nest.stores[0]
    if any(not _are_same(other.indices, store.indices) for other in nest.stores[1:]):
        return OpPatternKind.kOpaque
    places: dict[Expr, int] = {}
    for at, index in enumerate(store.indices):
        if type(index) is Var and index not in places:
            places[index] = at
        elif type(index) is not prim.IntImm:
            return OpPatternKind.kOpaque
    written = {each.buffer for each in nest.stores}
    inputs: set[Buffer] = set()
    is_direct = is_in_order = True
    for load in nest.loads:
        if load.buffer in written:
            if not _are_same(load.indices, store.indices):
                return OpPatternKind.kOpaque
            continue
        inputs.add(load.buffer)
        last = -1
        for index in load.indices:
            if type(index) is Var:
                place = places.get(index, -1)
                is_in_order, last = is_in_order and place > last, place
            elif type(index) is not prim.IntImm:
                is_direct = False
    if IterVar.CommReduce in [axis.iter_type for axis in nest.axes]:
        if not all(isinstance(each.value, _REDUCERS) for each in nest.stores):
            return OpPatternKind.kOpaque
        is_plain = is_direct and len(inputs) <= 1
        return OpPatternKind.kCommReduce if is_plain else OpPatternKind.kOutEWiseFusable
    if not (is_direct and is_in_order):
        return OpPatternKind.kInjective
    for buffer in inputs:
        if _are_same(buffer.ty.shape, store.buffer.ty.shape):
            return OpPatternKind.kElemWise
    return OpPatternKind.kBroadcast if inputs else OpPatternKind.kElemWise


def _are_same(left: tuple[Expr, ...], right: tuple[Expr, ...]) -> bool:
    """Variables and constants, which most sizes and indices are, compare without a walk."""
    if len(left) != len(right):
        return False
    for a, b in zip(left, right):
        if type(a) is type(b) is prim.IntImm:
            if a.value != b.value:
                return False
        elif a is not b and not structural_equal(a, b):
            return False
    return True


def AnnotateTIROpPattern() -> Pass:
    """Give each PrimFunc that lacks it the attribute "op_pattern", which `FuseOps` goes by."""

    def annotate(func: PrimFunc, *_: object) -> PrimFunc:
        is_known = "op_pattern" in func.attrs
        return func if is_known else func.with_attr("op_pattern", int(pattern_of(func)))

    return PrimFuncPass(annotate, PassInfo(0, "AnnotateTIROpPattern"))
