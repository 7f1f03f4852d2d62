"""How much a text may compute while it is read. Real scripts stay far below these limits."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any

from tvmscript.ir.errors import IRError

MAX_INTEGER_BITS = 4096
MAX_ITEMS = 1_000_000  # In one list, tuple or dict with those inside it, or in one computed string.
MAX_STEPS = 2_000_000  # Loop iterations and calls of lambdas and macros, in one text.


def exceeded(what: str, limit: int) -> IRError:
    return IRError("limit", f"this needs more than {limit:,} {what}")


def check_arithmetic(operator: str, left: Any, right: Any) -> None:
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
    elif operator in ("in", "not in") and isinstance(right, range) and not isinstance(left, int):
        listed(right)  # Python would search it.
    elif operator == "+":
        check_size([left, right])
    elif operator == "*":
        for items, count in ((left, right), (right, left)):
            if isinstance(items, list | tuple | str) and isinstance(count, int):
                check_size(items, count)


def check_size(value: Any, copies: int = 1) -> None:
    """Refuse a container that is huge with its shared parts written out."""
    total, pending = 0, [value]
    while pending:
        current = pending.pop()
        if isinstance(current, list | tuple | dict | str):
            total += len(current) * copies
            if total > MAX_ITEMS:
                raise exceeded("items in one value", MAX_ITEMS)
            if not isinstance(current, str):
                pending += current.values() if isinstance(current, dict) else current


def listed(values: Iterable[Any]) -> list[Any]:
    """The items of an iterable of any length, unless there are too many."""
    items = list(islice(values, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise exceeded("items in one value", MAX_ITEMS)
    return items
