"""Each group of `FuseOps` made one PrimFunc."""

from __future__ import annotations

from tvmscript.analysis.calls import reachable
from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.arith.subtyping import match_symbols
from tvmscript.ir.core import Expr, GlobalVar, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, Tuple
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import TensorType
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import call_tir, call_tir_inplace
from tvmscript.tir.nests import plain_kernel
from tvmscript.transform.canonicalize import canonicalized
from tvmscript.transform.concatenation import concatenated
from tvmscript.transform.legalize import is_spelled_out
from tvmscript.transform.linking import called_by_name
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


class _Fuser(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        # For each group, the group as it was and the one call that does its work.
        self.fused: dict[str, tuple[Function, Call]] = {}
        # These call nothing, which saves a walk over each of them.
        self.plain_kernels = {
            name: kernel
            for name, func in module.definitions.items()
            if isinstance(func, PrimFunc) and (kernel := plain_kernel(func))
        }
        for name, group in module.definitions.items():
            is_group = isinstance(group, Function) and group.attrs.get("Primitive")
            is_private = "global_symbol" not in group.attrs
            if is_group and is_private and (found := concatenated(group, self.plain_kernels)):
                self.module[name], operands, indices = found
                callee = self.module.get_global_var(name)
                args, ty_args = (callee, Tuple(operands)), (group.ret_ty,)
                if max(indices) == -1:
                    call = call_tir.call(*args, ty_args=ty_args)
                else:
                    call = call_tir_inplace.call(*args, inplace_indices=indices, ty_args=ty_args)
                self.fused[name] = group, call

    def value(self, value: Expr) -> Expr:
        if not (
            isinstance(value, Call)
            and isinstance(value.op, GlobalVar)
            and value.op.name_hint in self.fused
        ):
            return super().value(value)
        group, call = self.fused[value.op.name_hint]
        given: dict[Var, Expr] = {}
        args = [self.updated(arg) for arg in value.args]
        for param, arg in zip(group.params, args):
            if not type_of(param).is_closed:
                match_symbols(type_of(param), type_of(arg), given)
        given |= zip(group.params, args)
        callee, operands = call.args[0], list(call.args[1])
        ty_args = substitute(call.ty_args, given, fold_constants=True)
        fields = [given[each] for each in operands if isinstance(each, Var) and each in given]
        if len(fields) == len(operands) and all(map(_is_shaped, fields)):
            # The kernel takes what the group took, so there is nothing to check again.
            return Call.make(call.op, (callee, Tuple(fields)), call.attrs, ty_args, ty_args[0])
        return self.emitter.normalize(
            Call(call.op, substitute(call.args, given, fold_constants=True), call.attrs, ty_args)
        )


def _is_shaped(operand: Expr) -> bool:
    return type(operand.ty) is TensorType and is_spelled_out(operand.ty)


def _has_aliases(function: Function) -> bool:
    """Only a binding that is not a call may be one."""
    return any(type(binding.value) is not Call for binding in function.body.bindings())


def _drop_unused_kernels(mod: IRModule, leaves: set[str]) -> None:
    """The `leaves` call nothing, which saves a walk over each of them."""
    private = {
        name
        for name, each in mod.definitions.items()
        if isinstance(each, PrimFunc) and "global_symbol" not in each.attrs
    }
    roots = sorted(mod.definitions.keys() - private)
    unused = private.difference(reachable(mod, roots, leaves))
    if unused:
        named = called_by_name(mod, leaves=leaves).values()
        for name in unused.difference(reachable(mod, named, leaves)):
            del mod[name]


def FuseTIR() -> Pass:
    """Replace each private function with the attribute "Primitive" by one PrimFunc, and drop the
    private kernels that nothing calls. A group stays unless all its kernels are plain loop nests.

    As in TVM, aliases and unused bindings go too.
    """

    def transform(mod: IRModule) -> IRModule:
        fuser = _Fuser(mod)
        fused, plain = fuser.run(), fuser.plain_kernels
        callers = {
            name: each
            for name, each in fused.definitions.items()
            if isinstance(each, Function) and not each.attrs.get("Primitive")
        }
        tidy = canonicalized(fused.clone()) if any(map(_has_aliases, callers.values())) else fused
        fused.update({name: remove_all_unused(tidy[name]) for name in callers})
        _drop_unused_kernels(fused, {*plain, *fuser.fused})
        return fused

    return named_pass("FuseTIR", transform)
