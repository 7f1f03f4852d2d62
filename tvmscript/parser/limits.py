"""How much a text may compute while it is read. Real scripts stay far below these limits."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice

from tvmscript.grammar.syntax import Syntax
from tvmscript.ir.core import Type
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.prim import IntImm, PrimExpr
from tvmscript.ir.relax import Tuple
from tvmscript.ir.traversal import children, post_order
from tvmscript.ir.types import ShapeExpr

MAX_INTEGER_BITS = 4096
MAX_ITEMS = 1_000_000  # In one value with its shared parts written out, or in one computed string.
MAX_STEPS = 10_000_000  # In one text. A step takes about as long as looking at one item of a list.
STEPS_PER_RUN, STEPS_PER_CHARACTER = 20, 4  # For the body of a loop, a lambda or a macro.
FREE_ITEMS = 64  # Smaller values cost nothing, so a text that computes nothing may be of any size.

CONTAINERS = (list, tuple, dict, str, range, slice)
# The nodes that are written out wherever they are used. A call in Relax gets a name instead.
PASTED = (PrimExpr, Type, Tuple, ShapeExpr)
SIZED = CONTAINERS + PASTED


class _Work:
    def __init__(self) -> None:
        self.steps = 0
        self.sizes: dict[int, tuple[Node, int]] = {}  # With the node, so that its id is not reused.


_work: ContextVar[_Work | None] = ContextVar("work", default=None)


@contextmanager
def metered() -> Iterator[None]:
    """Around the reading of one text."""
    token = _work.set(_Work())
    try:
        yield
    finally:
        _work.reset(token)


def exceeded(what: str, limit: int) -> IRError:
    return IRError("limit", f"this needs more than {limit:,} {what}")


def spend(steps: int) -> None:
    if (work := _work.get()) is not None:
        work.steps += steps
        if work.steps > MAX_STEPS:
            raise exceeded("steps of loops, lambdas, macros and large values", MAX_STEPS)


def count_run(code: Syntax) -> None:
    """Count the steps of running `code` once more."""
    spend(STEPS_PER_RUN + STEPS_PER_CHARACTER * (code.end - code.start))


def check_integer(value: int) -> int:
    if value.bit_length() > MAX_INTEGER_BITS:
        raise exceeded("bits for an integer", MAX_INTEGER_BITS)
    return value


def check_arithmetic(operator: str, left: object, right: object) -> None:
    """Refuse an operation on Python's values whose result would be huge."""
    if isinstance(left, int) and isinstance(right, int):
        bits = {
            "*": left.bit_length() + right.bit_length(),
            "<<": left.bit_length() + right,
            "**": (abs(left) > 1) * left.bit_length() * right,
        }.get(operator, 0)
        if bits > MAX_INTEGER_BITS:
            raise exceeded("bits for an integer", MAX_INTEGER_BITS)
    elif operator == "%" and isinstance(left, str):
        raise IRError("needs-python", "a text cannot format with %", "use an f-string")
    elif operator == "*":
        for items, count in ((left, right), (right, left)):
            if isinstance(items, CONTAINERS) and isinstance(count, int | IntImm):
                check_size(items, max(int(count), 1))
    elif isinstance(left, CONTAINERS) or isinstance(right, CONTAINERS):
        check_size([left, right])


def check_size(value: object, copies: int = 1) -> None:
    """Refuse a value that is huge with its shared parts written out. Its items count as steps."""
    total, pending = 0, [value]
    while pending:
        current = pending.pop()
        if isinstance(current, CONTAINERS):
            parts = _parts(current)
            total += len(parts) * copies
            if total <= MAX_ITEMS and not isinstance(parts, str | range):
                pending += [part for part in parts if type(part) is not int]
        elif isinstance(current, PASTED):
            total += _size_of_node(current) * copies
        if total > MAX_ITEMS:
            raise exceeded("items in one value", MAX_ITEMS)
    if total > FREE_ITEMS:
        spend(total)


def _parts(container: Collection[object] | slice) -> Collection[object]:
    if isinstance(container, dict):
        return [*container, *container.values()]
    if isinstance(container, slice):
        return container.start, container.stop, container.step
    return container[: MAX_ITEMS + 1] if type(container) is range else container


def _size_of_node(root: Node) -> int:
    sizes = (_work.get() or _Work()).sizes

    def is_new(part: Node) -> bool:
        return isinstance(part, PASTED) and id(part) not in sizes

    if is_new(root):
        for part in filter(is_new, post_order(root, is_new)):
            inside = (sizes.get(id(child), (child, 1))[1] for child in children(part))
            sizes[id(part)] = part, 1 + sum(inside)
    return sizes[id(root)][1]


def listed(values: Iterable[object]) -> list[object]:
    """The items of an iterable of any length, unless there are too many."""
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise exceeded("items in one value", MAX_ITEMS)
    if len(items) > FREE_ITEMS:
        spend(len(items))
    return items
