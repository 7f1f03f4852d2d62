"""Python's literals, spelled as TVM spells them."""

from __future__ import annotations

import math

_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"}


class Verbatim(str):
    """Text that is already printed."""


class Parenthesized(tuple[object, ...]):
    """Values that print as a tuple. Other sequences print as lists."""


def string(text: str) -> str:
    """A literal for any text. What a terminal would not show as itself is escaped."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    escaped = (_ESCAPES.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)
    return f'"{"".join(escaped)}"'


def number(value: float) -> str:
    """A float with all the digits of a double. Python has no literal for an infinity or NaN."""
    if not math.isfinite(value):
        return f'float("{value}")'
    return f"{value:.1f}" if value.is_integer() else f"{value:.17g}"


def parenthesized(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
