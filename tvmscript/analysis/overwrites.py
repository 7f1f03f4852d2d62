"""Which values a program may change in place."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from tvmscript.analysis.calls import reachable
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, GlobalVar, Op, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Call, Function, If, SeqExpr, Tuple
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import outside_variables, variables, walk

_FILL_OUTPUTS = ("call_tir", "call_tir_with_grad", "call_tir_inplace", "call_dps_packed")
# They hand their operands to code that we cannot see.
_CALL_ANYTHING = (
    "call_inplace_packed", "call_builtin_with_ctx", "call_py_func",
    "invoke_closure", "invoke_pure_closure", "make_closure", "vm.call_tir_dyn",
)  # fmt: skip
_VIEWS = ("memory.view", "memory.alloc_tensor", "vm.alloc_tensor")
_MAY_ALIAS = ("call_pure_packed", *_VIEWS)


def makes_views(module: IRModule, name: str) -> bool:
    """Whether a function, or one that it calls, looks at a tensor's bytes as another tensor."""
    parts = walk([module[each] for each in reachable(module, [name])], outside_variables)
    return any(type(part) is Op and part.name.removeprefix("relax.") in _VIEWS for part in parts)


class Overwrites:
    """A conservative analysis of in-place writes. `written` gives the buffers that a PrimFunc
    writes to; the functions named in `harmless` are known to write only to their fresh outputs.

    `variables` has the Relax variables whose tensors may change after they are bound, and
    `parameters` the positions of such parameters in each function.
    """

    def __init__(
        self,
        module: IRModule,
        written: Callable[[PrimFunc], Collection[Var | None]],
        harmless: Collection[str] = (),
    ) -> None:
        self.variables: set[Var] = set()
        self.parameters: dict[str, set[int]] = {}
        functions = {}
        for name in reachable(module, module.definitions):
            function = module[name]
            if isinstance(function, Function):
                functions[name], self.parameters[name] = function, set()
            elif name in harmless:
                self.parameters[name] = set()
            elif isinstance(function, PrimFunc):
                buffers = written(function)
                self.parameters[name] = {
                    at
                    for at, param in enumerate(function.params)
                    if param in buffers
                    or (not isinstance(param, Buffer) and param.dtype == "handle")
                }
        known = -1
        # Callees come first, so only recursion needs more rounds.
        while known < len(self.variables):
            known = len(self.variables)
            for name, function in functions.items():
                self._visit(function.body, is_overwritten=False)
                changed = (
                    at for at, param in enumerate(function.params) if param in self.variables
                )
                self.parameters[name].update(changed)

    def happen_in(self, function: Function) -> bool:
        """Whether it may change a tensor that it has a variable for."""
        return bool(self.variables) and not self.variables.isdisjoint(variables(function))

    def operands(self, call: Call) -> Sequence[Expr]:
        """The operands that the call itself may change."""
        if not isinstance(call.op, Op):
            return self._passed(call.op, call.args, otherwise=call.args)
        name = call.op.name.removeprefix("relax.")
        if name not in _FILL_OUTPUTS:
            return call.args if name in _CALL_ANYTHING else ()
        callee, inputs = call.args[:2]
        if not isinstance(inputs, Tuple):
            return [inputs]
        in_place = [inputs.fields[at] for at in call.attrs.get("inplace_indices") or () if at >= 0]
        return [*in_place, *self._passed(callee, inputs.fields, otherwise=())]

    def _passed(
        self, callee: Expr, args: Sequence[Expr], otherwise: Sequence[Expr]
    ) -> Sequence[Expr]:
        if isinstance(callee, GlobalVar) and callee.name_hint in self.parameters:
            return [arg for at, arg in enumerate(args) if at in self.parameters[callee.name_hint]]
        return otherwise

    def _visit(self, expr: Expr, is_overwritten: bool) -> None:
        """If a value `is_overwritten`, so is all that it may share memory with."""
        if isinstance(expr, SeqExpr):
            self._visit(expr.body, is_overwritten)
            for binding in reversed(list(expr.bindings())):
                self._visit(binding.value, binding.var in self.variables)
        elif isinstance(expr, If):
            self._visit(expr.true_branch, is_overwritten)
            self._visit(expr.false_branch, is_overwritten)
        elif isinstance(expr, Function):
            self._visit(expr.body, is_overwritten=True)
        elif isinstance(expr, Call):
            is_fresh = (
                isinstance(expr.op, Op) and expr.op.name.removeprefix("relax.") not in _MAY_ALIAS
            )
            if changed := expr.args if is_overwritten and not is_fresh else self.operands(expr):
                self.variables.update(variables(changed))
        elif is_overwritten:
            self.variables.update(variables(expr))
