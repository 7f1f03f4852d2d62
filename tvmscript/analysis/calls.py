"""Which functions of a module refer to which."""

from __future__ import annotations

from collections.abc import Container, Iterable

from tvmscript.ir.core import GlobalVar
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Binding, SeqExpr
from tvmscript.ir.traversal import global_vars


def all_global_vars(expr: Node) -> list[GlobalVar]:
    """The functions of the module that `expr` mentions."""
    return list(dict.fromkeys(global_vars(expr)))


def reachable(mod: IRModule, entries: Iterable[str], leaves: Container[str] = ()) -> list[str]:
    """`entries` and all that they refer to; callees before callers, except in a cycle. The
    functions among `leaves` are not looked into."""
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(entries))]
    while stack:
        name = next((name for name in stack[-1][1] if name not in seen), None)
        if name is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(() if name in leaves else _callees(mod, name))))
    return order[:-1]


def _callees(mod: IRModule, name: str) -> list[str]:
    return [var.name_hint for var in all_global_vars(mod[name]) if var.name_hint in mod.definitions]


def detect_recursion(mod: IRModule) -> list[list[GlobalVar]]:
    """The groups of functions that call themselves or one another."""
    callees = {name: _callees(mod, name) for name in mod.definitions}
    callers: dict[str, list[str]] = {name: [] for name in callees}
    for name, called in callees.items():
        for callee in called:
            callers[callee].append(name)
    groups, placed = [], set()
    # Kosaraju: from the last to finish, whatever reaches a function is in a cycle with it.
    for name in reversed(reachable(mod, sorted(callees))):
        if name not in placed:
            group = [name]
            placed.add(name)
            for member in group:
                group += [caller for caller in callers[member] if caller not in placed]
                placed.update(callers[member])
            if len(group) > 1 or name in callees[name]:
                groups.append([mod.get_global_var(member) for member in sorted(group)])
    return groups


def final_binding(body: SeqExpr) -> Binding | None:
    """The last binding of `body`, if its variable is the result."""
    last = body.blocks[-1].bindings[-1:] if body.blocks else ()
    return last[0] if last and last[0].var is body.body else None
