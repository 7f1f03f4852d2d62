"""Runs of `call_tir` moved into Relax functions of their own, each to become one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
from tvmscript.ops.system.calls import call_tir
from tvmscript.transform.legalize import FunctionAdder
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.patterns import OpPatternKind as Kind

_MOST_MEMBERS = 256
_LONGEST_NAME = 120
# A binding joins its users' group if nothing between it and the group's result is heavier than:
_HEAVIEST_AFTER: dict[int, int] = {
    Kind.kElemWise: Kind.kCommReduce,
    Kind.kBroadcast: Kind.kCommReduce,
    Kind.kInjective: Kind.kInjective,
    Kind.kOutEWiseFusable: Kind.kBroadcast,
}


def is_kernel_call(value: Expr) -> bool:
    return isinstance(value, Call) and value.op is call_tir.op and len(value.args) == 2


def kernel_of(module: IRModule, callee: Expr) -> BaseFunc | None:
    """The function that the first operand of a `call_tir` names."""
    return module[callee] if isinstance(callee, GlobalVar) else None


class _Group:
    """Bindings to fuse, in reverse order. Only the last binding's value is used outside them."""

    def __init__(self) -> None:
        self.members: list[Binding] = []
        self.has_anchor = False


class _Grouper(FunctionAdder):
    def function(self, function: Function) -> Function:
        return function if function.attrs.get("Primitive") else super().function(function)

    def block(self, block: BindingBlock) -> None:
        # Fusion delays a binding, which must not move past an in-place write to its input.
        overwrites = any("inplace_indices" in getattr(b.value, "attrs", ()) for b in block.bindings)
        if isinstance(block, DataflowBlock) and not overwrites:
            block = DataflowBlock(self._regrouped(block.bindings))
        super().block(block)

    def _kind(self, binding: Binding) -> int:
        value = binding.value
        if type(binding) is VarBinding and isinstance(value, Call) and is_kernel_call(value):
            kernel = kernel_of(self.module, value.args[0])
            return int(kernel.attrs.get("op_pattern", Kind.kOpaque)) if kernel else Kind.kOpaque
        is_item = type(binding) is VarBinding and isinstance(value, TupleGetItem)
        return Kind.kElemWise if is_item else Kind.kOpaque

    def _groups(self, bindings: Sequence[Binding]) -> list[_Group]:
        """From the end backwards, a binding joins the group that has all its users."""
        groups: list[_Group] = []
        users: dict[Var, set[_Group]] = {}
        heaviest: dict[Var, int] = {}
        for binding in reversed(bindings):
            var, kind = binding.var, self._kind(binding)
            group, *others = users.get(var) or [_Group()]
            is_anchor, after = kind == Kind.kOutEWiseFusable, heaviest.get(var, Kind.kOpaque)
            joins = (
                isinstance(var, DataflowVar)
                and not others
                and after <= _HEAVIEST_AFTER.get(kind, -1)
                and not (is_anchor and group.has_anchor)
                and len(group.members) < _MOST_MEMBERS
            )
            if not joins:
                group, after = _Group(), kind if is_kernel_call(binding.value) else Kind.kOpaque
                groups.append(group)
            group.members.append(binding)
            group.has_anchor |= is_anchor
            for used in variables(binding.value):
                users.setdefault(used, set()).add(group)
                heaviest[used] = max(heaviest.get(used, 0), after, kind)
        return groups[::-1]

    def _regrouped(self, bindings: Sequence[Binding]) -> tuple[Binding, ...]:
        regrouped: list[Binding] = []
        for group in self._groups(bindings):
            inside: dict[Expr, Binding] = {}
            for member in reversed(group.members):
                if (
                    isinstance(member.value, TupleGetItem)
                    and member.value.tuple_value not in inside
                ):
                    regrouped.append(member)  # A kernel takes the field, not the tuple.
                else:
                    inside[member.var] = member
            members = list(inside.values())
            regrouped += [self._outlined(members)] if len(members) > 1 else members
        return tuple(regrouped)

    def _outlined(self, members: list[Binding]) -> Binding:
        """A binding that does what `members` do, by calling a new function."""
        calls: list[Any] = [member.value for member in members if isinstance(member.value, Call)]
        own = {member.var for member in members}
        operands = (field for call in calls for field in call.args[1].fields)
        tensors = list(dict.fromkeys(
            each for each in operands if each not in own and not is_prim(each)
        ))  # fmt: skip
        bound = {symbol for each in tensors for symbol in defined_symbols(each.ty)}
        mentioned = variables([(call.ty_args, call.args[1].fields) for call in calls])
        mentioned += variables([each.ty for each in tensors])
        symbols = list(
            dict.fromkeys(v for v in mentioned if v not in own and v not in set(tensors))
        )
        renamed = {symbol: Var(symbol.name, symbol.ty) for symbol in symbols}
        fresh: dict[Expr, Var] = dict(renamed.items())
        for at, each in enumerate(tensors):
            name = each.name if isinstance(each, Var) else f"param_{at}"
            fresh[each] = Var(name, substitute(each.ty, renamed))
        args = [*tensors, *(symbol for symbol in symbols if symbol not in bound)]
        params = [fresh[arg] for arg in args]

        emitter = Emitter(self.module, checks=False)
        emitter.begin_body(params, allows_effects=False)
        emitter.begin_dataflow()
        for member in members:
            value: Any = member.value
            if isinstance(value, TupleGetItem):
                value = TupleGetItem(fresh[value.tuple_value], value.index)
            else:
                fields = [substitute(f, renamed) if is_prim(f) else fresh[f] for f in value.args[1]]
                ty_args = substitute(value.ty_args, renamed)
                value = Call(value.op, (value.args[0], Tuple(fields)), value.attrs, ty_args)
            is_last = member is members[-1]
            name = "gv" if is_last else member.var.name
            fresh[member.var] = emitter.bind(emitter.normalize(value), name, is_output=is_last)
        result = members[-1].var
        function = emitter.end_function(params, fresh[result], None, True, {"Primitive": True})
        name = "_".join(["fused", *(call.args[0].name_hint for call in calls)])[:_LONGEST_NAME]
        callee = self.builder.add_func(function, name)
        return members[-1].replace(value=Call(callee, tuple(args), ty=result.ty))


def FuseOps(fuse_opt_level: int = -1) -> Pass:
    """Group the `call_tir`s of each dataflow block by their "op_pattern": elementwise and injective
    ones with each other, with a reduction after them, or with one matmul or the like before."""

    def transform(mod: IRModule) -> IRModule:
        return _Grouper(mod).run() if fuse_opt_level else mod

    return named_pass("FuseOps", transform)
