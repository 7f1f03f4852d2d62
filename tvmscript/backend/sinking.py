"""Moving bindings down to their first use, so that they are in one region with their reader.

Exporters put all that they do to weights at the top of a function. A later region would get the
results as tensors like any other, and could neither pack them nor keep them narrow.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Set

from tvmscript.ir import relax
from tvmscript.ir.core import Op, Var
from tvmscript.ir.traversal import variables
from tvmscript.ops.lowering import has_lowering

_DEQUANTIZE = Op("relax.dequantize")


def sunk(body: relax.SeqExpr, overwritten: Set[Var]) -> relax.SeqExpr:
    """`body` with the operators on constants, and those that dequantize, as late as they can be."""
    waiting: dict[Var, relax.Binding] = {}
    readers = defaultdict[Var, list[Var]](list)  # Those that wait, of each that waits.
    exposed: list[Var] = []  # Those that wait, and read what is already placed.
    known: set[Var] = set()
    placed: list[relax.Binding] = []

    def place_operands(user: object) -> None:
        stack: list[Var | relax.Binding] = [*reversed(variables(user))]
        while stack:
            if not isinstance(top := stack.pop(), Var):
                placed.append(top)
            elif binding := waiting.pop(top, None):
                exposed.extend(readers.pop(top, ()))
                stack += binding, *reversed(variables((binding.value, top.ty)))

    for binding in body.bindings():
        var, value = binding.var, binding.value
        used = variables((value, var.ty))
        is_operator = isinstance(value, relax.Call) and has_lowering(value)
        if isinstance(binding, relax.VarBinding) and overwritten.isdisjoint([var, *used]):
            if (is_operator or isinstance(value, relax.Constant)) and known.issuperset(used):
                known.add(var)
            if var in known or (isinstance(value, relax.Call) and value.op is _DEQUANTIZE):
                waiting[var] = binding
                for operand in used:
                    (readers[operand] if operand in waiting else exposed).append(var)
                continue
        place_operands(used)
        # Any other call may write to a tensor that exists by now, under whatever name.
        while exposed and isinstance(value, relax.Call | relax.If) and not is_operator:
            place_operands(exposed.pop())
        placed.append(binding)
    place_operands([body.body, *waiting])
    return body.replace(blocks=(relax.BindingBlock(tuple(placed)),) if placed else ())
