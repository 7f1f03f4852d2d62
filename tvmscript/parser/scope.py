"""The names of a script."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from tvmscript.ir.errors import IRError, ScriptError

UNDEFINED = object()
_T = TypeVar("_T")


class Scope(dict[str, object]):
    """Names defined here, in front of those of `outer`. An unknown name is `UNDEFINED`."""

    __slots__ = ("outer",)

    def __init__(self, outer: Scope | None = None, names: Mapping[str, object] = {}) -> None:
        self.outer = outer
        self.update(names)

    def __missing__(self, name: str) -> object:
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


class Deferred(Generic[_T]):
    """The value of a name at the top of a file, which is worked out only if a definition uses it.

    That way the other Python in the file is left alone.
    """

    def __init__(self, compute: Callable[[], _T]) -> None:
        self._compute, self._is_running = compute, False
        self._result: tuple[_T] | None = None
        self._error: ScriptError | None = None

    def get(self) -> _T:
        if self._is_running:
            raise IRError(
                "undefined-name",
                "this is used in its own definition",
                "a function can call itself inside a module",
            )
        if self._error is not None:
            raise self._error
        if self._result is None:
            self._is_running = True
            try:
                self._result = (self._compute(),)
            except ScriptError as error:  # Without this, each use would compute it all again.
                self._error = error
                raise
            finally:
                self._is_running = False
        return self._result[0]
