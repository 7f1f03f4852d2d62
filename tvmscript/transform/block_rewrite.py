"""Editing one dataflow block of a function, a step at a time."""

from __future__ import annotations

from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.variables import all_vars, used_vars
from tvmscript.builder.emitter import Emitter
from tvmscript.builder.names import NameSupply
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import (
    Binding,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    SeqExpr,
    VarBinding,
)
from tvmscript.ir.traversal import outside_variables, rewrite, substitute, variables, walk


class DataflowBlockRewrite:
    """Keeps edited copies of the block `dfb` and of `root_fn`, which holds it."""

    def __init__(self, dfb: DataflowBlock, root_fn: Function) -> None:
        if not any(part is dfb for part in walk(root_fn, outside_variables)):
            raise IRError("unknown-block", "the block is not part of the function")
        self.dfb, self.root_fn, self._original = dfb, root_fn, root_fn
        self._edited = root_fn  # It keeps the block even while that is empty.

    def _set(self, bindings: list[Binding], function: Function | None = None) -> None:
        old, new = self.dfb, DataflowBlock(bindings)

        def without_block(part: Node) -> Node:
            if type(part) is SeqExpr and any(block is new for block in part.blocks):
                return part.replace(blocks=[block for block in part.blocks if block is not new])
            return part

        self.dfb = new
        self._edited = self.root_fn = rewrite(
            function or self._edited, lambda part: new if part is old else part, outside_variables
        )
        if not bindings:
            self.root_fn = rewrite(self._edited, without_block, outside_variables)

    def add_binding(self, binding: Binding) -> None:
        """Insert `binding` after the last one that it uses, or else after the first."""
        bindings, used = list(self.dfb.bindings), set(variables(binding.value))
        after = max((at for at, each in enumerate(bindings) if each.var in used), default=0)
        self._set([*bindings[: after + 1], binding, *bindings[after + 1 :]])

    def add(self, expr: Expr, name: str | None = None, is_dfvar: bool = False) -> None:
        """Bind `expr`, after the calls nested in it, to a new variable."""
        emitter = Emitter(checks=False)
        emitter.begin_body()
        emitter.begin_dataflow()
        value = emitter.normalize(expr)
        if name is None:
            names = NameSupply()
            for var in all_vars(self.root_fn):
                names.reserve(var.name)
            name = names.fresh("tmp")
        last = VarBinding((DataflowVar if is_dfvar else Var)(name, value.ty), value)
        for binding in (*emitter.bodies[-1].bindings, last):
            self.add_binding(binding)

    def replace_all_uses(self, old_var: Var, new_var: Var) -> None:
        """Use `new_var` wherever `old_var` is used. The binding of `old_var` stays."""
        for var in {old_var, new_var} - set(all_vars(self.root_fn)):
            raise IRError("undefined-variable", f"the function has no variable {var.name}")

        def swapped(part: Node) -> Node:
            if isinstance(part, Binding) and not isinstance(part.value, If | Function):
                return part.replace(value=substitute(part.value, {old_var: new_var}))
            if isinstance(part, If):
                return part.replace(cond=substitute(part.cond, {old_var: new_var}))
            if isinstance(part, SeqExpr):
                return part.replace(body=substitute(part.body, {old_var: new_var}))
            return part

        def enter(part: Node) -> bool:
            return part is not self.dfb and outside_variables(part)

        around = rewrite(self._edited, swapped, enter)
        self._set(list(rewrite(self.dfb.bindings, swapped, enter)), around)

    def remove_unused(self, var: Var, allow_undef: bool = False) -> None:
        """Drop the binding of `var`, which nothing may use."""
        kept = [each for each in self.dfb.bindings if each.var is not var]
        if len(kept) == len(self.dfb.bindings):
            if allow_undef:
                return
            raise IRError("undefined-variable", f"the block does not bind {var.name}")
        if var in set(used_vars(self.root_fn)):
            raise IRError("still-used", f"{var.name} is still used", "replace its uses first")
        self._set(kept)

    def remove_all_unused(self) -> None:
        """Drop the block's bindings that nothing needs."""
        needed = set(all_vars(remove_all_unused(self.root_fn)))
        kept = [each for each in self.dfb.bindings if each.var in needed]
        if len(kept) < len(self.dfb.bindings):
            self._set(kept)

    def mutated_dfb(self) -> DataflowBlock:
        return self.dfb

    def mutated_root_fn(self) -> Function:
        return self.root_fn

    def mutate_irmodule(self, irmodule: IRModule) -> IRModule:
        """A copy of `irmodule`, with the edited function in the original's place."""
        names = [name for name, each in irmodule.definitions.items() if each is self._original]
        if not names:
            raise IRError("unknown-function", "the module does not hold the edited function")
        return irmodule.replace(
            definitions=irmodule.definitions | dict.fromkeys(names, self.root_fn)
        )
