"""Numbers as people read them."""

from __future__ import annotations


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(count: int | str | None, unit: str = "") -> str:
    if not isinstance(count, int):
        return count or "unknown"
    power = min((len(str(count)) - 1) // 3, 6)
    figure = f"{count / 1000**power:.1f}" if power else str(count)
    return f"{figure} {' kMGTPE'[power].strip()}{unit}".strip()
