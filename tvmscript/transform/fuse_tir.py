"""Each group of `FuseOps` made one PrimFunc."""

from __future__ import annotations

from tvmscript.analysis.calls import reachable
from tvmscript.arith.requirements import collect_requirements
from tvmscript.arith.subtyping import match_symbols
from tvmscript.builder.kernels import KernelDraft
from tvmscript.ir.core import Expr, GlobalVar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, VarBinding
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import substitute
from tvmscript.ir.types import TensorType
from tvmscript.ops.lowering import tensors_in
from tvmscript.ops.rules import type_of
from tvmscript.ops.system.calls import fields_of
from tvmscript.transform.legalize import is_spelled_out
from tvmscript.transform.passes import Pass, named_pass
from tvmscript.transform.rewriter import Rewriter


class _Fuser(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        # For each group, the group as it was and the one call that does its work.
        self._fused: dict[str, tuple[Function, Call]] = {}
        for name, function in module.definitions.items():
            is_group = isinstance(function, Function) and function.attrs.get("Primitive")
            if is_group and (call := self._as_one_call(name, function)) is not None:
                self._fused[name] = function, call

    def _as_one_call(self, name: str, group: Function) -> Call | None:
        if "global_symbol" in group.attrs or not is_spelled_out(group.ret_ty):
            return None

        def add(func: PrimFunc, name: str) -> GlobalVar:
            self.module[name] = func
            return self.module.get_global_var(name)

        kernel = KernelDraft()
        try:
            with collect_requirements() as checks:
                kernel.values.update({param: kernel.operand(param) for param in group.params})
                for binding in group.body.bindings():
                    value = binding.value
                    if isinstance(value, Call):
                        result = kernel.raised(value, self.module)
                    else:
                        result = kernel.operand(value)
                    if result is None or type(binding) is not VarBinding:
                        return None
                    kernel.values[binding.var] = result
                results = tensors_in(kernel.operand(group.body.body))
        except IRError:
            return None
        if [type(ty) for ty in fields_of(group.ret_ty)] != [TensorType] * len(results):
            return None
        return kernel.call(add, name, results, group.ret_ty, checks)

    def value(self, value: Expr) -> Expr:
        if not (
            isinstance(value, Call)
            and isinstance(value.op, GlobalVar)
            and value.op.name_hint in self._fused
        ):
            return super().value(value)
        group, call = self._fused[value.op.name_hint]
        given: dict[Var, Expr] = {}
        args = [self.updated(arg) for arg in value.args]
        for param, arg in zip(group.params, args):
            match_symbols(type_of(param), type_of(arg), given)
        given |= zip(group.params, args)
        parts = substitute((call.args, call.ty_args), given, fold_constants=True)
        return self.emitter.normalize(Call(call.op, parts[0], call.attrs, parts[1]))


def FuseTIR() -> Pass:
    """Replace each private function with the attribute "Primitive" by one PrimFunc, and drop the
    kernels that only it called. A group stays unless all its kernels are tensor expressions."""

    def transform(mod: IRModule) -> IRModule:
        groups = [name for name, func in mod.definitions.items() if func.attrs.get("Primitive")]
        parts = set(reachable(mod, groups))
        fused = _Fuser(mod).run()
        parts = {name for name in parts if "global_symbol" not in mod[name].attrs}
        for name in parts.difference(reachable(fused, sorted(fused.definitions.keys() - parts))):
            del fused[name]
        return fused

    return named_pass("FuseTIR", transform)
