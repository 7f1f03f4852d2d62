"""Runs of `call_tir` moved into Relax functions of their own, each to become one kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.builder.emitter import Emitter
from tvmscript.ir.core import BaseFunc, Expr, GlobalVar, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Function,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import ShapeExpr, ShapeType
from tvmscript.ops.system.calls import call_tir, call_tir_inplace
from tvmscript.transform.fusion_groups import fusion_groups
from tvmscript.transform.legalize import FunctionAdder
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.patterns import OpPatternKind as Kind

_LONGEST_NAME = 120


def is_kernel_call(value: Expr) -> bool:
    return isinstance(value, Call) and value.op is call_tir.op and len(value.args) == 2


def kernel_of(module: IRModule, callee: Expr) -> BaseFunc | None:
    """The function that the first operand of a `call_tir` names."""
    return module[callee] if isinstance(callee, GlobalVar) else None


def _is_fusable(call: Call) -> bool:
    return call.op in (call_tir.op, call_tir_inplace.op) and len(call.args) == 2


def _overwrites_only_temporaries(bindings: Sequence[Binding]) -> bool:
    """Fusion delays a binding, which must not move past an in-place write to its input. None can
    if each tensor that is overwritten comes from a kernel, and only its overwriter uses it."""
    overwritten = [
        [*(value.args[1] if value.op is call_tir_inplace.op else value.args[1:])][index]
        for binding in bindings
        if isinstance(value := binding.value, Call)
        for index in value.attrs.get("inplace_indices", ())
        if index != -1
    ]
    if not overwritten:
        return True
    uses = Counter(var for binding in bindings for var in variables(binding.value))
    fresh = {b.var for b in bindings if isinstance(b.value, Call) and _is_fusable(b.value)}
    return all(
        type(each) is DataflowVar and each in fresh and uses[each] == 1 for each in overwritten
    )


class _Grouper(FunctionAdder):
    def reset(self) -> None:
        super().reset()
        # Networks repeat their layers. By `_outline`, a group's function and the symbols it takes.
        self._alike: dict[Hashable, tuple[GlobalVar, list[Expr]]] = {}

    def function(self, function: Function) -> Function:
        if function.attrs.get("Primitive"):
            return function
        return remove_all_unused(super().function(function))

    def block(self, block: BindingBlock) -> None:
        if isinstance(block, DataflowBlock) and _overwrites_only_temporaries(block.bindings):
            block = DataflowBlock(self._regrouped(block.bindings))
        super().block(block)

    def _kind(self, binding: Binding) -> int:
        value = binding.value
        if type(binding) is VarBinding and isinstance(value, Call) and _is_fusable(value):
            kernel = kernel_of(self.module, value.args[0])
            return int(kernel.attrs.get("op_pattern", Kind.kOpaque)) if kernel else Kind.kOpaque
        is_item = type(binding) is VarBinding and isinstance(value, TupleGetItem)
        return Kind.kInjective if is_item else Kind.kOpaque

    def _regrouped(self, bindings: Sequence[Binding]) -> tuple[Binding, ...]:
        regrouped: list[Binding] = []
        for group in fusion_groups(bindings, [*map(self._kind, bindings)]):
            inside: dict[Expr, Binding] = {}
            for member in group:
                if (
                    isinstance(member.value, TupleGetItem)
                    and member.value.tuple_value not in inside
                ):
                    regrouped.append(member)  # A kernel takes the field, not the tuple.
                else:
                    inside[member.var] = member
            members = list(inside.values())
            has_kernel = any(isinstance(member.value, Call) for member in members)
            regrouped += [self._outlined(members, group)] if has_kernel and group[1:] else members
        return tuple(regrouped)

    def _outlined(self, members: list[Binding], group: Sequence[Binding]) -> Binding:
        """A binding that does what `members` do, by calling a new function. `group` also has the
        bindings that take fields of other tuples, which decide the order of the operands."""
        own = {member.var for member in members}
        calls: list[Any] = [member.value for member in members if isinstance(member.value, Call)]
        by_source: dict[Expr, list[Expr]] = {}  # The fields of one tuple stand together.
        for each in group:
            if isinstance(each.value, Call):
                by_source |= {field: [field] for field in each.value.args[1]}
            elif isinstance(each.value, TupleGetItem):
                by_source.setdefault(each.value.tuple_value, []).append(each.var)
        operands = (operand for same in by_source.values() for operand in same)
        tensors = list(dict.fromkeys(
            each for each in operands if each not in own and not is_prim(each)
        ))  # fmt: skip
        key = _outline(members, tensors)
        if key not in self._alike:
            function, symbols = _function_of(members, tensors, self.module)
            name = "_".join(["fused", *(call.args[0].name_hint for call in calls)])[:_LONGEST_NAME]
            self._alike[key] = self.builder.add_normalized_func(function, name), symbols
        callee, symbols = self._alike[key]
        last = members[-1]
        return VarBinding(last.var, Call(callee, (*tensors, *symbols), ty=last.var.ty), last.span)


def _outline(members: list[Binding], tensors: list[Expr]) -> Hashable:
    """A key that is equal only for groups that do the same, while both are alive."""
    places = {each: at for at, each in enumerate([*tensors, *(member.var for member in members)])}
    key: list[Hashable] = [id(each.ty) for each in tensors]
    for member in members:
        value: Any = member.value
        if isinstance(value, TupleGetItem):
            key.append((places[value.tuple_value], value.index))
        else:
            operands = [(id(each),) if is_prim(each) else places[each] for each in value.args[1]]
            key.append((value.args[0].name_hint, id(value.attrs), id(*value.ty_args), *operands))
    return tuple(key)


def _function_of(
    members: list[Binding], tensors: list[Expr], module: IRModule
) -> tuple[Function, list[Expr]]:
    """A function that does what `members` do, and the symbols that it takes after `tensors`."""
    calls: list[Any] = [member.value for member in members if isinstance(member.value, Call)]
    mentioned = variables([(call.ty_args, call.args[1].fields) for call in calls])
    mentioned += variables([each.ty for each in tensors])
    passed = {*tensors, *(member.var for member in members)}
    renamed = {var: Var(var.name, var.ty) for var in mentioned if var not in passed}
    fresh: dict[Expr, Var] = dict(renamed.items())
    for at, (each, ty) in enumerate(zip(tensors, substitute([t.ty for t in tensors], renamed))):
        fresh[each] = Var(each.name if isinstance(each, Var) else f"param_{at}", ty)
    bound = {symbol for each in tensors for symbol in defined_symbols(each.ty)}
    # As in TVM, the sizes that only types mention are passed as one shape.
    scalars = set(variables([call.args[1] for call in calls])) if renamed else set()
    sizes = [var for var in renamed if is_prim(var) and var not in bound | scalars]
    symbols: list[Expr] = [var for var in renamed if var not in bound.union(sizes)]
    params = [fresh[arg] for arg in (*tensors, *symbols)]
    if sizes:
        symbols.append(ShapeExpr(sizes))
        params.append(Var("tir_vars", ShapeType(renamed[size] for size in sizes)))

    emitter = Emitter(module, checks=False)
    emitter.begin_body(params, allows_effects=False)
    emitter.begin_dataflow()
    results = iter(substitute([call.ty_args for call in calls], renamed))
    for member in members:
        value: Any = member.value
        if isinstance(value, TupleGetItem):
            value = TupleGetItem(fresh[value.tuple_value], value.index)
        else:  # Only names have changed, so the call needs no second check.
            fields = [substitute(f, renamed) if is_prim(f) else fresh[f] for f in value.args[1]]
            ty_args = next(results)
            value = Call.make(
                value.op, (value.args[0], Tuple(fields)), value.attrs, ty_args, *ty_args
            )
        is_last = member is members[-1]
        name = "gv" if is_last else member.var.name
        fresh[member.var] = emitter.bind(value, name, is_output=is_last)
    result = fresh[members[-1].var]
    return emitter.end_function(params, result, None, True, {"Primitive": True}), symbols


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group the `call_tir`s of each dataflow block by their "op_pattern": elementwise and injective
    ones with each other, with a reduction after them, or with one matmul or the like before."""

    def transform(mod: IRModule) -> IRModule:
        return _Grouper(mod).run() if fuse_opt_level else mod

    return named_pass("FuseOps", transform)
