"""Walks over any node, derived from the declarations. They keep their own stacks, so depth is
limited only by memory, and they visit a shared node once."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, GlobalVar, Scalar, Var
from tvmscript.ir.node import N, Node, tuple_getter

R = TypeVar("R")
SEQUENCES = (tuple, list)  # `tuple | list` would be built anew at every test.


def nodes_in(values: Iterable[object], found: list[Node] | None = None) -> list[Node]:
    """The nodes among `values` and inside their tuples and dicts, in order."""
    found = [] if found is None else found
    for value in values:
        if isinstance(value, Node):
            found.append(value)
        elif isinstance(value, SEQUENCES):
            nodes_in(value, found)
        elif isinstance(value, dict):
            nodes_in(value.values(), found)
    return found


class _ChildGetters(dict[type[Node], Callable[[Node], Sequence[Node]]]):
    """For each class, what gives a node's children last first, ready to go on a stack."""

    def __missing__(self, kind: type[Node]) -> Callable[[Node], Sequence[Node]]:
        # A function's type belongs to that function, not to each reference to it.
        names = () if kind is GlobalVar else kind.child_fields
        annotations = {field.annotation for field in kind.node_fields if field.name in names}
        if annotations <= {"Expr", "PrimType"}:  # Scalar arithmetic, which is most of any kernel.
            self[kind] = tuple_getter(names[::-1])
        else:
            self[kind] = lambda parent: nodes_in(kind.child_values(parent))[::-1]
        return self[kind]


_REVERSED_CHILDREN = _ChildGetters()


def children(parent: Node) -> list[Node]:
    """The nodes directly inside `parent`, those that introduce variables first."""
    return list(_REVERSED_CHILDREN[type(parent)](parent)[::-1])


def walk(root: object, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node of `root`, parents first. `enter` says whether to look inside one."""
    stack, seen = nodes_in((root,))[::-1], set()
    while stack:
        current = stack.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            if enter is None or enter(current):
                stack += _REVERSED_CHILDREN[type(current)](current)


def post_order(root: object, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node of `root`, children first. `enter` says whether to look inside one."""
    stack: list[Any] = nodes_in((root,))[::-1]
    seen = set()
    while stack:
        current = stack.pop()
        if current is None:
            yield stack.pop()
        elif id(current) not in seen:
            seen.add(id(current))
            if current.child_fields and (enter is None or enter(current)):
                stack += current, None
                stack += _REVERSED_CHILDREN[type(current)](current)
            else:
                yield current


def outside_variables(current: Node) -> bool:
    """An `enter` that stays out of variables' types."""
    return not isinstance(current, Var)


def variables(root: object) -> list[Var]:
    """The variables that occur in `root`, but not only in other variables' types, in order."""
    stack, seen, found = nodes_in((root,))[::-1], set(), []
    while stack:  # As `walk` would go, in half its time: each symbolic type is checked this way.
        current = stack.pop()
        if not current.is_closed and id(current) not in seen:
            seen.add(id(current))
            if isinstance(current, Var):
                found.append(current)
            else:
                stack += _REVERSED_CHILDREN[type(current)](current)
    return found


def fold(
    root: Node,
    combine: Callable[[Node, Callable[[Node], R]], R],
    enter: Callable[[Node], bool] | None = outside_variables,
) -> R:
    """Compute bottom-up: `combine(node, result_of)` may ask for the results of its children."""
    results: dict[int, R] = {}

    def result_of(child: Node) -> R:
        return results[id(child)]

    for current in post_order(root, enter):
        results[id(current)] = combine(current, result_of)
    return results[id(root)]


def rewrite(
    root: R, rule: Callable[[Node], Node], enter: Callable[[Node], bool] | None = None
) -> R:
    """`root` with `rule` applied to each node, children first. Unchanged parts are shared.

    A variable whose type changes becomes one new variable, wherever it occurs.
    """
    changed: dict[int, Node] = {}
    for current in post_order(root, enter):
        updated = current
        if changed and (enter is None or enter(current)):
            updated = with_children(current, changed)
        updated = rule(updated)
        if updated is not current:
            changed[id(current)] = updated
    return replaced(root, changed) if changed else root


def replaced(value: Any, changed: Mapping[int, object]) -> Any:
    if isinstance(value, SEQUENCES):
        items = [replaced(item, changed) for item in value]
        return value if all(a is b for a, b in zip(items, value)) else type(value)(items)
    if isinstance(value, dict):
        old = tuple(value.values())
        new = replaced(old, changed)
        return value if new is old else type(value)(zip(value, new))
    return changed.get(id(value), value)


def with_children(parent: N, changed: Mapping[int, Node]) -> N:
    if isinstance(parent, prim.BinaryOp):  # The commonest case.
        a, b = changed.get(id(parent.a), parent.a), changed.get(id(parent.b), parent.b)
        return parent if a is parent.a and b is parent.b else type(parent)(a, b)
    old = type(parent).child_values(parent)
    new = replaced(old, changed)
    return parent if new is old else parent.replace(**dict(zip(parent.child_fields, new)))


def substitute(root: R, values: Mapping[Var, Scalar], fold_constants: bool = False) -> R:
    """`root` with each variable in `values` replaced. Python's numbers take its dtype."""
    if not values:
        return root

    def rule(current: Node) -> Node:
        if isinstance(current, Var) and current in values:
            value = values[current]
            return value if isinstance(value, Expr) else scalars.cast(value, current.dtype)
        return refolded(current) if fold_constants else current

    def enter(current: Node) -> bool:
        return not (current.is_closed or (isinstance(current, Var) and current in values))

    return rewrite(root, rule, enter)


def refolded(current: Node) -> Node:
    """`current` with its constant operands folded, as the constructors in `scalars` would."""
    if isinstance(current, prim.BinaryOp):
        if isinstance(current.a, prim.IntImm) or isinstance(current.b, prim.IntImm):
            return scalars.on_data(type(current), current.a, current.b)
    elif isinstance(current, prim.Cast) and isinstance(current.value, prim.IntImm):
        return scalars.cast(current.value, current.dtype)
    elif isinstance(current, prim.Not) and isinstance(current.a, prim.IntImm):
        return scalars.logical_not(current.a)
    elif isinstance(current, prim.Select) and isinstance(current.condition, prim.IntImm):
        return current.true_value if current.condition.value else current.false_value
    elif isinstance(current, prim.PrimCall) and prim.intrinsic_name(current) == "if_then_else":
        return (
            scalars.if_then_else(*current.args) if type(current.args[0]) is prim.IntImm else current
        )
    return current


@contextmanager
def collector_paused() -> Iterator[None]:
    """Hold off Python's cycle collector. The IR has no cycles, and while much of it is being
    allocated the collector's passes over it take as long as the work."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
