"""Walks over any node, derived from the declarations. They keep their own stacks, so depth is
limited only by memory, and they visit a shared node once."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import is_not, itemgetter
from typing import Any, TypeVar

from tvmscript.ir import prim, scalars
from tvmscript.ir.core import Expr, GlobalVar, Scalar, Var
from tvmscript.ir.node import N, Node, tuple_getter

R = TypeVar("R")
SEQUENCES = (tuple, list)  # `tuple | list` would be built anew at every test.
_CONTAINERS = (*SEQUENCES, dict)
_FINISHED = object()  # On a stack, above a node whose children come next.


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


def _reversed_values(mapping: dict[object, object]) -> Iterable[object]:
    return reversed(mapping.values()) if mapping else ()


class _Contents(dict[type, Callable[[Any], Iterable[object]] | None]):
    """For each class, what gives the values inside one, last first and ready to go on a stack.
    A class that can hold no node has None."""

    def __missing__(self, kind: type) -> Callable[[Any], Iterable[object]] | None:
        getter: Callable[[Any], Iterable[object]] | None = None
        if issubclass(kind, SEQUENCES):
            getter = itemgetter(slice(None, None, -1))
        elif issubclass(kind, dict):
            getter = _reversed_values
        # A function's type belongs to that function, not to each reference to it.
        elif issubclass(kind, Node) and kind.child_fields and kind is not GlobalVar:
            getter = tuple_getter(kind.child_fields[::-1])
        self[kind] = getter
        return getter


_CONTENTS = _Contents()


def children(parent: Node) -> list[Node]:
    """The nodes directly inside `parent`, those that introduce variables first."""
    kind = type(parent)
    return nodes_in(kind.child_values(parent)) if _CONTENTS[kind] else []


def walk(root: object, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node of `root`, parents first. `enter` says whether to look inside one."""
    stack, seen = [root], set()
    while stack:
        current = stack.pop()
        if isinstance(current, Node):
            if id(current) in seen:
                continue
            seen.add(id(current))
            yield current
            if enter is not None and not enter(current):
                continue
        if contents := _CONTENTS[type(current)]:
            stack += contents(current)


def post_order(root: object, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Every node of `root`, children first. `enter` says whether to look inside one."""
    stack: list[Any] = [root]
    seen = set()
    while stack:
        current = stack.pop()
        if isinstance(current, Node):
            if id(current) not in seen:
                seen.add(id(current))
                contents = _CONTENTS[type(current)]
                if contents and (enter is None or enter(current)):
                    stack += current, _FINISHED
                    stack += contents(current)
                else:
                    yield current
        elif current is _FINISHED:
            yield stack.pop()
        elif contents := _CONTENTS[type(current)]:
            stack += contents(current)


def outside_variables(current: Node) -> bool:
    """An `enter` that stays out of variables' types."""
    return not isinstance(current, Var)


def variables(root: object) -> list[Var]:
    """The variables that occur in `root`, but not only in other variables' types, in order."""
    return _leaves(root, Var)


def global_vars(root: object) -> list[GlobalVar]:
    """The references to a module's functions in `root`, in order."""
    return _leaves(root, GlobalVar)


def _leaves(root: object, kind: type[N]) -> list[N]:
    """As `walk` would find them, in half its time: each symbolic type is checked this way."""
    stack, seen, found = [root], set(), []
    while stack:
        current = stack.pop()
        if isinstance(current, kind):
            if id(current) not in seen:
                seen.add(id(current))
                found.append(current)
        elif contents := _CONTENTS[type(current)]:
            if isinstance(current, Node):
                if current.is_closed or isinstance(current, Var) or id(current) in seen:
                    continue
                seen.add(id(current))
            stack += contents(current)
    return found


def shared_parts(root: object) -> set[int]:
    """The ids of the nodes that occur in `root` more than once, outside variables' types."""
    stack, seen, shared = [root], set(), set()
    while stack:
        current = stack.pop()
        if isinstance(current, Node):
            if id(current) in seen:
                shared.add(id(current))
                continue
            seen.add(id(current))
        if not isinstance(current, Var) and (contents := _CONTENTS[type(current)]):
            stack += contents(current)
    return shared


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
    results: dict[int, Node] = {}
    outer: list[tuple[Any, Sequence[object], Iterator[object], list[Any]]] = []
    # The node or container at hand, the values in it, those still to do, and the others' results.
    owner: Any = None
    old: Sequence[object] = (root,)
    pending, new = iter(old), list[Any]()
    while True:
        for part in pending:
            if isinstance(part, Node):
                result = results.get(id(part))
                if result is None:
                    kind = type(part)
                    if _CONTENTS[kind] and (enter is None or enter(part)):
                        outer.append((owner, old, pending, new))
                        old = kind.child_values(part)
                        break
                    result = results[id(part)] = rule(part)
                new.append(result)
            elif isinstance(part, _CONTAINERS) and part:
                outer.append((owner, old, pending, new))
                old = tuple(part.values()) if isinstance(part, dict) else part
                break
            else:
                new.append(part)
        else:
            if not outer:
                return new[0]
            rebuilt = _with_values(owner, new) if any(map(is_not, old, new)) else owner
            if isinstance(owner, Node):
                rebuilt = results[id(owner)] = rule(rebuilt)
            owner, old, pending, new = outer.pop()
            new.append(rebuilt)
            continue
        owner, pending, new = part, iter(old), []


def _with_values(owner: Any, values: Sequence[object]) -> Any:
    """A node, a sequence or a dict, with `values` in place of those inside it."""
    kind = type(owner)
    if kind is tuple:
        return tuple(values)
    if not isinstance(owner, Node):
        return kind(zip(owner, values)) if isinstance(owner, dict) else kind(values)
    if owner.is_its_children:
        return kind(*values)
    arguments = owner._arguments()
    arguments.update(zip(owner.child_fields, values))
    return kind(**arguments)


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
    old = type(parent).child_values(parent)
    new = replaced(old, changed)
    return parent if new is old else _with_values(parent, new)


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


def skip_young_collections() -> None:
    """Move all objects to the collector's oldest generation, without looking at them. What an
    import declares lives for good, and the two passes on its way there take a sixth of the time."""
    if not gc.get_freeze_count():  # What the program itself has frozen must stay so.
        gc.freeze()
        gc.unfreeze()
