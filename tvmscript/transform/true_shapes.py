"""Forgetting shapes that are only upper bounds, before anything relies on them.

TVM types the rows of `all_class_non_max_suppression` as if every box were kept, and dumps say so,
but the tensor has only the rows that are.
"""

from __future__ import annotations

from typing import Any, TypeGuard

from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import ANY, Expr, GlobalVar, TupleType, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, VarBinding
from tvmscript.ir.traversal import outside_variables, post_order, substitute, walk
from tvmscript.ops.vision.nms import all_class_non_max_suppression


def _overstates_rows(value: Expr) -> TypeGuard[Call]:
    return (
        type(value) is Call
        and value.op is all_class_non_max_suppression.op
        and value.attrs.output_format == "onnx"
    )


def _retyped(function: Function, module: IRModule, changed: set[str]) -> Function:
    """`function` with the types inferred anew that follow from such rows, or from a call of one
    of the `changed` functions."""
    fresh: dict[Var, Expr] = {}
    for binding in post_order(function, outside_variables):
        if type(binding) is not VarBinding:
            continue
        var, value = binding.var, binding.value
        if _overstates_rows(value) and isinstance(value.ty, TupleType):
            rows, count = value.ty.fields
            fresh[var] = var.replace(ty=TupleType((rows.replace(shape=None), count)))
        elif (fresh or changed) and any(
            part.name_hint in changed if type(part) is GlobalVar else part in fresh
            for part in walk(value, outside_variables)
            if isinstance(part, Var | GlobalVar)
        ):
            fresh[var] = var.replace(ty=None)
    if not fresh:
        return function
    loosened: Any = Emitter(module).normalize(substitute(function, fresh).replace(ret_ty=ANY))
    return loosened


def with_true_shapes(module: IRModule) -> IRModule:
    """`module`, in which no type claims a shape that its value may not have."""
    module, changed = module.clone(), set[str]()
    while True:
        before = dict(module.definitions)
        for name, function in before.items():
            if isinstance(function, Function):
                module[name] = _retyped(function, module, changed)
        changed = {name for name, old in before.items() if module[name].ty != old.ty}
        if not changed:
            return module
