"""The reducer's ways to shrink a module. A result may be ill formed; the reducer rejects those."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from tvmscript.builder.emitter import Emitter
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import UNIT, BaseFunc, Expr, HasAttrs, Var
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import (
    Binding,
    BindingBlock,
    Constant,
    DataflowBlock,
    DataflowVar,
    Function,
    If,
    SeqExpr,
    Tuple,
)
from tvmscript.ir.traversal import children, rewrite, substitute, variables, walk
from tvmscript.tir.blocks import with_root

_NEEDED_ATTRIBUTES = ("global_symbol", "s_tir")
Place = TypeVar("Place")
F = TypeVar("F", bound=BaseFunc)
N = TypeVar("N", bound=Node)
Owner = TypeVar("Owner", bound=HasAttrs)


class ReducerPass(NamedTuple, Generic[Place]):
    """`places` lists where the pass applies in a module, and `apply` runs it at some of them."""

    places: Callable[[IRModule], list[Place]]
    apply: Callable[[IRModule, Sequence[Place]], IRModule]


def _map_functions(module: IRModule, change: Callable[[F], Expr], kind: type[F]) -> IRModule:
    functions = module.definitions.items()
    return module.replace(
        definitions={name: change(f) if isinstance(f, kind) else f for name, f in functions}
    )


def _without_functions(module: IRModule, names: Sequence[str]) -> IRModule:
    return module.replace(
        definitions={n: f for n, f in module.definitions.items() if n not in names}
    )


def _bindings(module: IRModule) -> list[Var]:
    functions = (f for f in module.definitions.values() if type(f) is Function)
    return [binding.var for function in functions for binding in function.body.bindings()]


def _as_plain(given: Sequence[Var]) -> dict[Var, Var]:
    """A plain variable for each dataflow variable among `given`."""
    return {var: Var(var.name, var.ty) for var in given if isinstance(var, DataflowVar)}


def _without_bindings(module: IRModule, dropped: Sequence[Var]) -> IRModule:
    """Dropped variables that are still used become parameters. Unused ones become the result."""
    gone = set(dropped)

    def change(function: Function) -> Function:
        kept = [binding for binding in function.body.bindings() if binding.var not in gone]
        if len(kept) == len(list(function.body.bindings())):
            return function
        used = dict.fromkeys(variables([binding.value for binding in kept]))
        results = [b.var for b in kept if b.var not in used and b.var.ty != UNIT]
        inputs = [var for var in used if var in gone]
        plain = _as_plain([*inputs, *results])
        blocks = [
            type(block)(tuple(binding for binding in block.bindings if binding.var not in gone))
            for block in function.body.blocks
        ]
        body = SeqExpr(tuple(blocks), results[0] if len(results) == 1 else Tuple(results))
        params, body = substitute(([*function.params, *inputs], body), plain)
        return Function(params, body, None, function.is_pure, function.attrs)

    return _map_functions(module, change, Function)


def _local_functions(module: IRModule) -> list[Function]:
    values = (part.value for part in walk(module) if isinstance(part, Binding))
    return [value for value in values if type(value) is Function]


def _hoist_local_function(module: IRModule, chosen: Sequence[Function]) -> IRModule:
    """Replace a function by one that is nested in it, whose captures become parameters."""
    local = chosen[0]

    def change(function: Function) -> Function:
        if not any(part is local for part in walk(function)):
            return function
        outer = {*function.params, *(binding.var for binding in function.body.bindings())}
        captured = [var for var in variables(local.body) if var in outer]
        params = dict.fromkeys([*function.params, *captured, *local.params])
        return Function(params, local.body, None, local.is_pure, function.attrs)

    return _map_functions(module, change, Function)


def _unused_parameters(module: IRModule) -> list[Var]:
    functions = [f for f in module.definitions.values() if hasattr(f, "params")]
    used = set(variables([function.body for function in functions]))
    return [param for function in functions for param in function.params if param not in used]


def _without_parameters(module: IRModule, dropped: Sequence[Var]) -> IRModule:
    gone = set(dropped)

    def change(function: Function | tir.PrimFunc) -> BaseFunc:
        return function.replace(params=tuple(p for p in function.params if p not in gone))

    return _map_functions(_map_functions(module, change, Function), change, tir.PrimFunc)


def _constants(module: IRModule) -> list[Constant]:
    """The constants that are printed in the metadata, which is all but scalars."""
    return [part for part in walk(module) if type(part) is Constant and part.value.shape]


def _constants_as_parameters(module: IRModule, constants: Sequence[Constant]) -> IRModule:
    def change(function: Function) -> Function:
        present = set(map(id, walk(function.body)))
        params = {id(each): Var("weight", each.ty) for each in constants if id(each) in present}
        body = _replaced(function.body, params)
        return function.replace(params=(*function.params, *params.values()), body=body)

    return _map_functions(module, change, Function)


def _attributes(module: IRModule) -> list[tuple[str | None, str]]:
    owners = [(None, module), *module.definitions.items()]
    pairs = [(name, key) for name, owner in owners for key in owner.attrs]
    return [(name, key) for name, key in pairs if key not in _NEEDED_ATTRIBUTES]


def _without_attributes(module: IRModule, dropped: Sequence[tuple[str | None, str]]) -> IRModule:
    def change(name: str | None, owner: Owner) -> Owner:
        return owner.replace(
            attrs={k: v for k, v in owner.attrs.items() if (name, k) not in dropped}
        )

    definitions = {name: change(name, function) for name, function in module.definitions.items()}
    return change(None, module).replace(definitions=definitions)


def _impure(module: IRModule) -> list[Function]:
    return [f for f in module.definitions.values() if type(f) is Function and not f.is_pure]


def _as_pure(module: IRModule, chosen: Sequence[Function]) -> IRModule:
    return _map_functions(module, lambda f: f.replace(is_pure=True) if f in chosen else f, Function)


def _replaced(root: N, replacements: Mapping[int, Node]) -> N:
    def rule(current: Node) -> Node:
        if type(current) is tir.SeqStmt and id(current) not in replacements:
            return tir.sequence(current.seq)
        return replacements.get(id(current), current)

    return rewrite(root, rule, lambda current: id(current) not in replacements)


def _replacing(simpler: Callable[[Node], Node | None]) -> ReducerPass[tuple[Node, Node]]:
    """Put `simpler(part)` in the place of a part, where that is not None."""

    def places(module: IRModule) -> list[tuple[Node, Node]]:
        bodies = [getattr(function, "body", ()) for function in module.definitions.values()]
        parts = walk(bodies, lambda part: not isinstance(part, Var))
        return [(part, found) for part in parts if (found := simpler(part)) is not None]

    def apply(module: IRModule, chosen: Sequence[tuple[Node, Node]]) -> IRModule:
        changed = _replaced(module, {id(part): found for part, found in chosen})
        return _map_functions(changed, lambda f: f.with_body(with_root(f.body)), tir.PrimFunc)

    return ReducerPass(places, apply)


def _no_op(part: Node) -> Node | None:
    return tir.sequence(()) if isinstance(part, tir.Stmt) and type(part) is not tir.SBlock else None


def _body(part: Node) -> Node | None:
    """The body or first branch of a control structure. For a loop, its first iteration."""
    match part:
        case If():
            return part.true_branch
        case DataflowBlock():
            return BindingBlock(part.bindings)
        case tir.For():
            return substitute(part.body, {part.loop_var: part.min})
        case tir.SBlockRealize():
            block = part.block
            values = dict(zip((axis.var for axis in block.iter_vars), part.iter_values))
            body = tir.sequence([*map(tir.AllocBuffer, block.alloc_buffers), block.body])
            return substitute(body, values)
        case tir.IfThenElse():
            return part.then_case
        case tir.While() | tir.AttrStmt():
            return part.body
    return None


def _other_branch(part: Node) -> Node | None:
    return getattr(part, "false_branch" if type(part) is If else "else_case", None)


def _operand(position: int) -> Callable[[Node], Node | None]:
    """An operand of the same type, for a scalar or for the value of a binding."""

    def simpler(part: Node) -> Node | None:
        if not isinstance(part, Binding | prim.PrimExpr) or type(part) is BufferLoad:
            return None
        value = part.value if isinstance(part, Binding) else part
        alike = [each for each in children(value) if isinstance(each, Expr) and each.ty == value.ty]
        if position >= len(alike):
            return None
        return alike[position] if value is part else part.replace(value=alike[position])

    return simpler


def _zero(part: Node) -> Node | None:
    if isinstance(part, prim.PrimExpr) and prim.is_prim(part) and part.dtype != "void":
        return None if part.is_closed else scalars.constant(0, part.dtype)
    return None


def normalized(module: IRModule) -> IRModule:
    """`module` with its types inferred again, and lone branches merged into their functions."""

    def change(function: Function) -> Expr:
        blocks = (part for part in walk(function) if type(part) is BindingBlock)
        bare = _as_plain([binding.var for block in blocks for binding in block.bindings])
        return Emitter(module).normalize(substitute(function, bare))

    return _map_functions(module, change, Function)


# The coarsest come first, since they leave the others less to do.
PASSES: tuple[ReducerPass[Any], ...] = (
    ReducerPass(lambda module: list(module.definitions), _without_functions),
    ReducerPass(_bindings, _without_bindings),
    ReducerPass(_local_functions, _hoist_local_function),
    ReducerPass(_constants, _constants_as_parameters),
    ReducerPass(_unused_parameters, _without_parameters),
    ReducerPass(_attributes, _without_attributes),
    ReducerPass(_impure, _as_pure),
    *map(_replacing, (_no_op, _body, _other_branch, _zero, _operand(0), _operand(1))),
)
