"""Names for variables: valid in Python, distinct where both are visible, and close to the hints."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain, count

# Names that the printed text itself uses, so that no variable may take them.
RESERVED = frozenset(
    (
        *keyword.kwlist,
        "__debug__",
        "I",
        "R",
        "T",
        "Module",
        "TypeVar",
        "cls",
        "metadata",
        "tvm",
        "tvmscript",
        "range",
        "float",
    )
)


def identifier(hint: str) -> str:
    """`hint` with what Python would refuse or respell replaced. It may still be reserved."""
    if hint.isascii() and hint.isidentifier():
        return hint
    normal = unicodedata.normalize("NFKC", hint)
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in normal)
    return name if name.isidentifier() else f"v{name}"


class Names:
    """The name of each variable in scope."""

    def __init__(self, reserved: frozenset[str] = RESERVED) -> None:
        self.of: dict[Hashable, str] = {}
        self._taken = set(reserved)
        self._suffixes: dict[str, int] = {}
        self._defined: list[tuple[Hashable, str]] = []
        self._numbered: dict[str, tuple[str, int]] = {}  # Each one's stem, and its suffix before.
        # By `id`, nodes with their texts, which hold until a variable loses its name.
        self.texts: dict[int, tuple[object, str]] = {}

    def define(self, var: Hashable, hint: str) -> str:
        """Name `var` until the current `scope` ends: `x`, or else `x_1`, `x_2`, ..."""
        name = identifier(hint)
        if name in self._taken:
            stem, earlier = name, self._suffixes.get(name, 0)
            suffix = earlier
            while name in self._taken:
                suffix += 1
                name = f"{stem}_{suffix}"
            self._suffixes[stem] = suffix
            self._numbered[name] = stem, earlier
        self._taken.add(name)
        self._defined.append((var, name))
        if var in self.of:
            self.texts.clear()
        self.of[var] = name
        return name

    def hint_outside(self, avoided: Container[str], hint: str) -> str:
        """`hint`, or another if defining it would give one of the `avoided` names."""
        stem = identifier(hint)
        numbered = (f"{stem}_{suffix}" for suffix in count(self._suffixes.get(stem, 0) + 1))
        free = (name for name in chain([stem], numbered) if name not in self._taken)
        if next(free) not in avoided:
            return hint
        return next(name for name in free if name not in avoided)

    def alias(self, var: Hashable, text: str) -> None:
        """Write `var` as `text`, which takes no name, until the current `scope` ends."""
        self._defined.append((var, text))
        self.texts.clear()
        self.of[var] = text

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = self.open()
        yield
        self.close(mark)

    def open(self) -> int:
        return len(self._defined)

    def close(self, mark: int) -> None:
        """Free the names defined since `open` returned `mark`."""
        defined = self._defined
        while len(defined) > mark:
            var, name = defined.pop()
            if name in self._numbered:
                stem, self._suffixes[stem] = self._numbered.pop(name)
            self._taken.discard(name)
            self.of.pop(var, None)
        self.texts.clear()
