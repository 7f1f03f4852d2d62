"""The names of a script."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tvmscript.ir.errors import IRError

UNDEFINED: Any = object()


class Scope(dict[str, Any]):
    """Names defined here, in front of those of `outer`. An unknown name is `UNDEFINED`."""

    __slots__ = ("outer",)

    def __init__(self, outer: Scope | None = None, names: Mapping[str, Any] = {}) -> None:
        self.outer = outer
        self.update(names)

    def __missing__(self, name: str) -> Any:
        scope = self.outer
        while scope is not None:
            if name in scope:
                return scope[name]
            scope = scope.outer
        return UNDEFINED

    def all_names(self) -> Iterator[str]:
        scope: Scope | None = self
        while scope is not None:
            yield from scope
            scope = scope.outer


class Deferred:
    """The value of a name at the top of a file, which is worked out only if a definition uses it.

    That way the other Python in the file is left alone.
    """

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute, self._value, self._is_running = compute, UNDEFINED, False

    def get(self) -> Any:
        if self._is_running:
            raise IRError(
                "undefined-name",
                "this is used in its own definition",
                "a function can call itself inside a module",
            )
        if self._value is UNDEFINED:
            self._is_running = True
            try:
                self._value = self._compute()
            finally:
                self._is_running = False
        return self._value
