"""`IRBuilder`. It sets a parser with nothing to read where the forms of `T` look for one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from tvmscript.aliases import lacks
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node, settle
from tvmscript.ir.tir import IterVar
from tvmscript.parser.functions import activated, active_parser
from tvmscript.parser.tir import TirParser

V = TypeVar("V")
_current: ContextVar[IRBuilder | None] = ContextVar("ir_builder", default=None)


@lacks("frames result with_source_span", "the stack of frames (use get)")
class IRBuilder:
    """Inside `with IRBuilder() as ib:` a module, a function or statements are built for `get`."""

    def __init__(self) -> None:
        self._result: Node | None = None
        self._loose = TirParser.without_source()  # It takes the statements outside any function.

    def __enter__(self) -> Self:
        self._result, self._loose = None, TirParser.without_source()
        self._token, self._activation = _current.set(self), activated(self._loose)
        self._activation.__enter__()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._activation.__exit__(None, None, None)
        _current.reset(self._token)
        if error is None and not self._loose.builder.is_empty:
            self.finish_with(self._loose.builder.finish())

    def finish_with(self, result: Node) -> None:
        if self._result is not None:
            hint = "put several functions in `with I.ir_module():`"
            raise IRError("misplaced", "an IRBuilder builds one thing", hint)
        self._result = result

    def get(self) -> Any:
        """What was built."""
        if self._result is None and not self._loose.builder.is_empty:
            return self._loose.builder.finish()
        if self._result is None:
            raise IRError("no-definition", "nothing has been built yet")
        return self._result

    def same_as(self, other: object) -> bool:
        return self is other

    @staticmethod
    def current() -> IRBuilder:
        if (builder := _current.get()) is None:
            raise IRError("misplaced", "no builder is open", "write `with IRBuilder() as ib:`")
        return builder

    @staticmethod
    def is_in_scope() -> bool:
        """Whether the forms of `T` have something to add to, as in a script too."""
        return active_parser() is not None

    @staticmethod
    def name(s: str, v: V) -> V:
        """Give the variable or the buffer `v` the name `s`."""
        var = v.var if isinstance(v, IterVar) else v
        if not isinstance(var, Var):
            raise IRError("argument-type", f"only a variable has a name, not {v!r}")
        settle(var, name=s)
        return v

    @staticmethod
    def name_many(s: Sequence[str], vs: Iterable[V]) -> list[V]:
        return [IRBuilder.name(*pair) for pair in zip(s, vs, strict=True)]
