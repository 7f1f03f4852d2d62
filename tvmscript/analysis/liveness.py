"""Effects, and the bindings that nothing needs."""

from __future__ import annotations

from typing import TypeVar

from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Binding, BindingBlock, Call, Function, If, MatchCast, SeqExpr
from tvmscript.ir.traversal import variables, walk
from tvmscript.ops.inference import is_pure

E = TypeVar("E", bound=Expr)


def find_impure_call(expr: Expr, own_name: Expr | None = None) -> Call | None:
    """The first call with effects that evaluating `expr`, or calling it, would make.

    Calls of `own_name` do not count, and nor do those in nested functions.
    """

    def enter(part: Node) -> bool:
        return part is expr or not isinstance(part, Var | Type | Function)

    for part in walk(expr, enter):
        if type(part) is Call and not is_pure(part) and not _is_same(part.op, own_name):
            return part
    return None


def _is_same(callee: Expr, name: Expr | None) -> bool:
    return type(callee) is type(name) and bool(callee == name)


def contains_impure_call(expr: Expr, own_name: Expr | None = None) -> bool:
    """Whether `find_impure_call` finds one."""
    return find_impure_call(expr, own_name) is not None


def has_effects(value: Expr) -> bool:
    """Whether binding the normalised `value` does more than compute it."""
    if type(value) is Call:
        return not is_pure(value)
    return type(value) is If and contains_impure_call(value)


def last_uses(body: SeqExpr) -> dict[Var, int]:
    """For each variable that `body` reads, the number of the last binding that does. The result
    counts as one more binding."""
    last: dict[Var, int] = {}
    uses = [(binding.value, binding.var.ty) for binding in body.bindings()]
    for at, used in enumerate([*uses, body.body]):
        last.update(dict.fromkeys(variables(used), at))
    return last


def remove_all_unused(func: E) -> E:
    """`func` without the bindings that nothing uses. Effects stay, and so does every match_cast,
    which is a check."""
    return _pruned(func, set())


def _pruned(expr: E, live: set[Var]) -> E:
    """`expr` without its dead bindings. The variables that it uses are added to `live`."""
    if isinstance(expr, Function):
        live.update(variables([expr.ret_ty, *(param.ty for param in expr.params)]))
        body = _pruned(expr.body, live)
        return expr if body is expr.body else expr.replace(body=body)
    if isinstance(expr, If):
        live.update(variables(expr.cond))
        then, otherwise = _pruned(expr.true_branch, live), _pruned(expr.false_branch, live)
        is_same = then is expr.true_branch and otherwise is expr.false_branch
        return expr if is_same else expr.replace(true_branch=then, false_branch=otherwise)
    if isinstance(expr, SeqExpr):
        blocks = _live_blocks(expr, live)
        return expr if blocks is None else expr.replace(blocks=blocks)
    live.update(variables(expr))
    return expr


def _live_blocks(sequence: SeqExpr, live: set[Var]) -> list[BindingBlock] | None:
    """The blocks without their dead bindings, or None if there are none to drop."""
    live.update(variables(sequence.body))
    blocks: list[tuple[type[BindingBlock], list[Binding]]] = []
    is_same = True
    for block in reversed(sequence.blocks):
        kept = []
        for binding in reversed(block.bindings):
            is_match = type(binding) is MatchCast
            if not (binding.var in live or is_match or has_effects(binding.value)):
                is_same = False
                continue
            live.update(variables((binding.var.ty, getattr(binding, "ty", None))))
            value = _pruned(binding.value, live)
            is_same &= value is binding.value
            kept.append(binding if value is binding.value else binding.replace(value=value))
        # Dropping a block may bring two of one kind together, which text cannot tell apart.
        if kept and blocks and blocks[-1][0] is type(block):
            blocks[-1][1].extend(kept)
        elif kept:
            blocks.append((type(block), kept))
    return None if is_same else [kind(kept[::-1]) for kind, kept in reversed(blocks)]
