"""How each PrimFunc reads its inputs, which decides what it can be fused with."""

from __future__ import annotations

from enum import IntEnum

from tvmscript.arith.requirements import collect_requirements
from tvmscript.ir import prim
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import PrimFunc
from tvmscript.te.raising import tensors_of
from tvmscript.te.tensor import ComputeOp, Reduce, loads, placeholder, producers_first
from tvmscript.tir.dependence import written_buffers
from tvmscript.tir.unblock import unblocked
from tvmscript.transform.passes import Pass, PassInfo, PrimFuncPass


class OpPatternKind(IntEnum):
    """The values of the attribute "op_pattern", under TVM's names."""

    kElemWise = 0
    kBroadcast = 1
    kInjective = 2
    kCommReduce = 3
    kOutEWiseFusable = 4
    kOpaque = 8


def pattern_of(func: PrimFunc) -> OpPatternKind:
    written = written_buffers(unblocked(func.body))
    args = [
        param if not isinstance(param, Buffer)
        else (param.shape, param.dtype) if param in written
        else placeholder(param.shape, param.dtype)
        for param in func.params
    ]  # fmt: skip
    try:
        with collect_requirements():
            outputs = tensors_of(func, args)
    except IRError:  # It asserts something that never holds.
        outputs = None
    if not outputs:
        return OpPatternKind.kOpaque
    stages = [op for op in producers_first(outputs) if isinstance(op, ComputeOp)]
    kinds = [_pattern_of_stage(op) for op in stages]
    if OpPatternKind.kCommReduce in kinds[:-1]:
        return OpPatternKind.kOutEWiseFusable
    return max(kinds, default=OpPatternKind.kElemWise)


def _pattern_of_stage(op: ComputeOp) -> OpPatternKind:
    reads = loads(op.body)
    is_direct = all(isinstance(i, Var | prim.IntImm) for read in reads for i in read.indices)
    if isinstance(op.body, Reduce):
        is_plain = is_direct and len(op.input_tensors) <= 1
        return OpPatternKind.kCommReduce if is_plain else OpPatternKind.kOutEWiseFusable
    if not is_direct:
        return OpPatternKind.kInjective
    places = {axis.var: at for at, axis in enumerate(op.axis)}
    orders = [[places.get(i, -1) for i in read.indices if isinstance(i, Var)] for read in reads]
    if any(order != sorted(set(order) - {-1}) for order in orders):
        return OpPatternKind.kInjective
    shape = op.outputs[0].shape
    is_same = not reads or any(read.tensor.shape == shape for read in reads)
    return OpPatternKind.kElemWise if is_same else OpPatternKind.kBroadcast


def AnnotateTIROpPattern() -> Pass:
    """Give each PrimFunc that lacks it the attribute "op_pattern", which `FuseOps` goes by."""

    def annotate(func: PrimFunc, *_: object) -> PrimFunc:
        is_known = "op_pattern" in func.attrs
        return func if is_known else func.with_attr("op_pattern", int(pattern_of(func)))

    return PrimFuncPass(annotate, PassInfo(0, "AnnotateTIROpPattern"))
