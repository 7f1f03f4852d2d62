"""Moving groups of a dataflow block's bindings into functions of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tvmscript.analysis.variables import outer_vars
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import Expr, GlobalVar, Op, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Function,
    SeqExpr,
    Tuple,
    TupleGetItem,
    VarBinding,
)
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import ShapeExpr, ShapeType
from tvmscript.ops.rules import type_of
from tvmscript.transform.copying import copy_with_new_vars
from tvmscript.transform.fuse_ops import is_kernel_call
from tvmscript.transform.legalize import FunctionAdder
from tvmscript.transform.ordering import producers, runs


@dataclass(eq=False)
class Group:
    """Bindings, by their numbers, that are to become a function with `attrs`; or one binding that
    stays, if `attrs` is None."""

    members: list[int]
    attrs: Mapping[str, object] | None = None
    outputs: dict[Var, None] = field(default_factory=dict)  # In the order of their first uses.


class Outliner(FunctionAdder):
    """A subclass says what the `groups` are. Functions that came of a group are left alone."""

    keeps_constants = True

    def groups(self, bindings: Sequence[Binding]) -> list[Group]:
        """Groups among bindings that may be reordered. No binding is in two."""
        raise NotImplementedError

    def function(self, function: Function) -> Function:
        is_outlined = any(map(function.attrs.get, ("Primitive", "Composite", "Codegen")))
        return function if is_outlined else super().function(function)

    def block(self, block: BindingBlock) -> None:
        if type(block) is not DataflowBlock:
            return super().block(block)
        self.dataflow_block = block
        self.shapes = {b.var: b.value for b in block.bindings if type(b.value) is ShapeExpr}
        groups: list[Group] = []
        for run in runs(block.bindings):
            own = {at: group for group in self.groups(run) for at in group.members}
            for group in set(own.values()):
                group.members = sorted(len(groups) + at for at in group.members)
            groups += [own.get(at) or Group([len(groups) + at]) for at in range(len(run))]
        if any(group.attrs is not None for group in groups):
            block = DataflowBlock(self._regrouped(block.bindings, groups))
        super().block(block)

    def _regrouped(self, bindings: Sequence[Binding], groups: list[Group]) -> Iterator[Binding]:
        needs: dict[Group, dict[Group, None]] = {group: {} for group in groups}
        used = producers(bindings, self.emitter.scopes.visible)
        for group, sources in zip(groups, used):
            needs[group] |= {groups[at]: None for at in sources if groups[at] is not group}
        in_order = list(_needs_first(needs, bindings))
        for at in (at for group in in_order for at in group.members):
            for source in (source for source in used[at] if groups[source] is not groups[at]):
                groups[source].outputs[bindings[source].var] = None
            if type(bindings[at].var) is not DataflowVar:
                groups[at].outputs[bindings[at].var] = None
        for group in in_order:
            members = [bindings[at] for at in group.members]
            if group.attrs is None:
                yield from members
            elif group.outputs:  # Otherwise it is dead code.
                yield from self._called(group, members)

    def _called(self, group: Group, members: list[Binding]) -> Iterator[Binding]:
        """Bindings that give the group's outputs their values, by a call."""
        outputs = list(group.outputs)
        draft = _Draft(members, self.shapes, self.keeps_constants)
        function = draft.function(outputs, group.attrs or {})
        callee = self.builder.add_normalized_func(
            function, "_".join(["fused", *_callee_names(members)])
        )
        yield from draft.fields
        whole = outputs[0] if len(outputs) == 1 else DataflowVar("lv", Tuple(outputs).ty)
        yield VarBinding(
            whole, Call(callee, draft.arguments.values(), ty=whole.ty), members[-1].span
        )
        places = {var: at for at, var in enumerate(outputs) if var is not whole}
        for var in (each.var for each in members if each.var in places):
            yield VarBinding(var, TupleGetItem(whole, places[var]))


def _needs_first(
    needs: Mapping[Group, Mapping[Group, None]], bindings: Sequence[Binding]
) -> Iterator[Group]:
    """The groups by their first members, each after those that it needs."""
    done: set[Group] = set()
    for root in needs:
        path = {} if root in done else {root: iter(needs[root])}
        while path:
            group, pending = next(reversed(path.items()))
            needed = next((each for each in pending if each not in done), None)
            if needed is None:
                done.add(path.popitem()[0])
                yield group
            elif needed in path:
                a, b = (bindings[each.members[-1]].var.name for each in (needed, group))
                message = f"A cyclic dependency detected: the group of {a} and {b} need each other"
                hint = "refuse such a match in the pattern's check"
                raise IRError("cycle", message, hint)
            else:
                path[needed] = iter(needs[needed])


def _callee_names(members: Sequence[Binding]) -> Iterator[str]:
    for call in (each.value for each in members if isinstance(each.value, Call)):
        callee = call.args[0] if is_kernel_call(call) else call.op
        if isinstance(callee, GlobalVar):
            yield callee.name_hint.removeprefix("fused_")
        elif isinstance(call.op, Op):
            yield call.op.name.replace(".", "_")


class _Draft:
    """The body of a group's function, and for each of its parameters what the caller passes."""

    def __init__(
        self, members: Sequence[Binding], shapes: Mapping[Var, Expr], keeps_constants: bool
    ) -> None:
        self.shapes, self.keeps_constants = shapes, keeps_constants
        self.own = {each.var for each in members}
        self.arguments: dict[Var, Expr] = {}
        self.fields: list[Binding] = []  # The caller takes these from tuples.
        self._literals: dict[int, Var] = {}
        used_whole = set(variables([b.value for b in members if type(b.value) is not TupleGetItem]))
        self.bindings = []
        for each in members:
            value = each.value
            source = value.tuple_value if type(value) is TupleGetItem else None
            if isinstance(source, Var) and source not in self.own and source not in used_whole:
                taken = DataflowVar("lv", each.var.ty)
                self.fields.append(VarBinding(taken, value))
                self.arguments[each.var] = taken
            else:
                self.bindings.append(each.replace(value=self._with_parameters(value)))

    def _with_parameters(self, expr: Expr) -> Expr:
        if isinstance(expr, Call):
            first = 1 if is_kernel_call(expr) else 0
            op = self._with_parameters(expr.op) if isinstance(expr.op, Var) else expr.op
            args = (*expr.args[:first], *map(self._with_parameters, expr.args[first:]))
            return expr.replace(op=op, args=args)
        if isinstance(expr, Tuple):
            return Tuple(map(self._with_parameters, expr.fields))
        if isinstance(expr, TupleGetItem):
            return TupleGetItem(self._with_parameters(expr.tuple_value), expr.index)
        if isinstance(expr, Var):
            if type(shape := self.shapes.get(expr)) is ShapeExpr and shape.is_closed:
                return shape
            if expr not in self.own:
                self.arguments[expr] = expr
            return expr
        is_passed = (
            not self.keeps_constants if isinstance(expr, Constant) else bool(variables(expr))
        )
        if not is_passed:
            return expr
        if id(expr) not in self._literals:
            param = self._literals[id(expr)] = Var(f"param_{len(self._literals)}", expr.ty)
            self.arguments[param] = expr
        return self._literals[id(expr)]

    def function(self, outputs: Sequence[Var], attrs: Mapping[str, object]) -> Function:
        """The function. Variables that only its types mention are added to `arguments`."""
        types = [var.ty for var in (*self.arguments, *(b.var for b in self.bindings))]
        defined = {v for param in self.arguments for v in (param, *defined_symbols(param.ty))}
        missing = [v for v in outer_vars((types, self.bindings)) if v not in defined | self.own]
        shapes = {var: var for var in missing if not is_prim(var)}
        self.arguments = {**shapes, **self.arguments}
        if sizes := [var for var in missing if is_prim(var)]:
            self.arguments[Var("tir_vars", ShapeType(sizes))] = ShapeExpr(sizes)

        kinds: dict[Var, Var] = {var: DataflowVar(var.name, var.ty) for var in self.own}
        kinds |= {var: Var(var.name, var.ty) for var in (*self.arguments, *outputs)}
        kinds = {var: new for var, new in kinds.items() if type(var) is not type(new)}
        result = outputs[0] if len(outputs) == 1 else Tuple(outputs)
        body = SeqExpr([DataflowBlock(self.bindings)] if self.bindings else [], result, result.ty)
        function = Function(self.arguments, body, type_of(result), attrs=attrs)
        return copy_with_new_vars(substitute(function, kinds))
