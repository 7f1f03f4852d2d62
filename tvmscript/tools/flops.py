"""Counting the operations on floats that a program does, as it is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from tvmscript import arith
from tvmscript.arith.requirements import collect_requirements
from tvmscript.arith.subtyping import match_symbols
from tvmscript.builder.translation import Translator
from tvmscript.ir import prim, relax, tir
from tvmscript.ir.core import Expr, GlobalVar, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import children, outside_variables, substitute, variables, walk
from tvmscript.ir.types import Dim, TensorType, as_dim
from tvmscript.ops.inference import signature
from tvmscript.ops.lowering import has_lowering, tensors_in
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import fields_of
from tvmscript.te.tensor import ComputeOp, Reduce, producers_first
from tvmscript.tools.functions import callee_of, calls_in
from tvmscript.transform.legalize import is_spelled_out


class FlopCounter:
    """Counts are ints, or formulas in symbolic sizes. None says that the text does not tell.

    A multiplication with an addition counts as two, `exp` as one, and both sides of a branch count.
    """

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._functions: dict[str, Dim | None] = {}
        self._operators: dict[Hashable, Dim | None] = {}

    def of_function(self, name: str) -> Dim | None:
        if name not in self._functions:
            self._functions[name] = None  # A recursive call then counts as unknown.
            function = self._module[name]
            if isinstance(function, tir.PrimFunc):
                self._functions[name] = _of_statement(function.body)
            elif isinstance(function, relax.Function):
                self._functions[name] = total([self.of_call(call) for call in calls_in(function)])
        return self._functions[name]

    def of_call(self, call: relax.Call) -> Dim | None:
        callee, args = callee_of(call)
        if isinstance(callee, GlobalVar):
            return self._of_callee(callee, [*map(type_of, args), *fields_of(type_of(call))])
        if not has_lowering(call):
            gives_tensors = any(isinstance(ty, TensorType) for ty in fields_of(type_of(call)))
            return None if gives_tensors else 0
        key = signature(call) or id(call)
        if key not in self._operators:
            self._operators[key] = _of_operator(call)
        return self._operators[key]

    def _of_callee(self, callee: GlobalVar, types: list[Type]) -> Dim | None:
        count = self.of_function(callee.name_hint)
        if count is None or type(count) is int:
            return count
        sizes: dict[Var, Expr] = {}
        for wanted, given in zip(self._module[callee].ty.params, types):
            match_symbols(wanted, given, sizes)
        return (
            as_dim(substitute(count, sizes, True)) if set(variables(count)) <= set(sizes) else None
        )


def total(counts: Sequence[Dim | None]) -> Dim | None:
    if any(count is None for count in counts):
        return None
    analyzer = arith.Analyzer(sizes=True)
    result: Dim = sum(count for count in counts if type(count) is int)
    for count, times in Counter(count for count in counts if isinstance(count, Expr)).items():
        result = as_dim(analyzer.simplify(result + count * times))
    return result


def _of_formula(formula: Expr | Reduce | None) -> Dim:
    if isinstance(formula, Reduce):
        terms = arith.product(as_dim(axis.dom.extent) for axis in formula.axis if axis.dom)
        return terms * (_of_formula(formula.source) + formula.dtype.is_float)
    return sum(
        part.dtype.lanes
        for part in walk(formula, outside_variables)
        if isinstance(part, prim.BinaryOp | prim.PrimCall)
        and getattr(part.dtype, "is_float", False)
        and prim.intrinsic_name(part) != "if_then_else"
    )


def _of_operator(call: relax.Call) -> Dim | None:
    if not all(is_spelled_out(type_of(each)) for each in (call, *call.args)):
        return None
    try:
        with collect_requirements():
            results = tensors_in(Translator().operator(call))
    except IRError:  # A call can pass type inference and still be impossible to lower.
        return None
    counts = []
    for op in producers_first(results):
        if isinstance(op, ComputeOp):
            counts.append(arith.product(op.outputs[0].shape) * _of_formula(op.body))
        elif op.input_tensors:
            return None
    return total(counts)


def _of_statement(statement: tir.Stmt) -> Dim | None:
    if isinstance(statement, tir.While):
        return None
    if isinstance(statement, tir.SBlock):  # `init` is left out: it runs once per reduction.
        return _of_statement(statement.body)
    parts = children(statement)
    count = total(
        [_of_statement(part) for part in parts if isinstance(part, tir.Stmt)]
        + [_of_formula(getattr(statement, "value", None))]
    )
    if not isinstance(statement, tir.For) or count is None:
        return count
    if any(var is statement.loop_var for var in variables(count)):
        return None
    return count * as_dim(statement.extent)
