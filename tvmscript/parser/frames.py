"""The forms of `T` that take a body, as Python's own `with` uses them.

A script's call of such a form opens the body at once, and the parser ends it. Python's call gives
a frame, which does so when it is entered: in a helper of a script, or under `IRBuilder`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper

from tvmscript.ir.errors import IRError
from tvmscript.parser.functions import active_parser
from tvmscript.tir.builder import Builder


class Frame:
    def __init__(self, opening: Callable[[], object]) -> None:
        self._opening = opening

    def begin(self) -> object:
        """Open the body, and give what `as` names."""
        return self._opening()

    def __enter__(self) -> object:
        builder = active_builder()
        self._end, self._drop = partial(builder.close_to, builder.depth), builder.checkpoint()
        return self.begin()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        (self._drop if error else self._end)()


class Framed:
    """A form that opens a body."""

    __wrapped__: Callable[..., object]

    def __init__(self, form: Callable[..., object]) -> None:
        update_wrapper(self, form)

    def __call__(self, *args: object, **keywords: object) -> Frame:
        return Frame(partial(self.__wrapped__, *args, **keywords))


def active_builder() -> Builder:
    builder = getattr(active_parser(), "builder", None)
    if not isinstance(builder, Builder):
        raise IRError("misplaced", "a frame can only be entered in a PrimFunc or an IRBuilder")
    return builder
