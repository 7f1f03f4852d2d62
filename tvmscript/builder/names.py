"""Fresh names for variables and functions."""

from __future__ import annotations


class NameSupply:
    """Gives `x`, then `x1`, `x2`, ..., skipping those that are taken."""

    def __init__(self) -> None:
        self._next: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        count = self._next.get(hint, 0)
        while name in self._next:
            count += 1
            name = f"{hint}{count}"
        self._next[name] = 0
        self._next[hint] = count
        return name

    def reserve(self, name: str) -> None:
        self._next.setdefault(name, 0)
