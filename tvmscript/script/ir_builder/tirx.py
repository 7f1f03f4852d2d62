"""`T`, but `prim_func` is a frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvmscript.aliases import late_attributes
from tvmscript.ir.errors import IRError
from tvmscript.ir.global_infos import OPEN_MODULE
from tvmscript.parser import I
from tvmscript.parser.tir import TirParser
from tvmscript.script.ir_builder.base import IRBuilder


@contextmanager
def prim_func(
    is_private: bool = False,
    s_tir: bool = False,
    persistent: bool = False,
    *,
    private: bool = False,
) -> Iterator[None]:
    """A function. `T.arg` adds its parameters, and it is public once `T.func_name` names it."""
    builder = IRBuilder.current()
    parser = TirParser.without_source(
        private=is_private or private, s_tir=s_tir or None, persistent=persistent
    )
    with parser.active():
        yield
    parser.is_public &= bool(parser.name)
    if OPEN_MODULE.get() is None:
        builder.finish_with(parser.function())
    elif parser.name:
        I.def_function(parser.name, parser.function())
    else:
        raise IRError("bad-name", "a function of a module needs a name", "call T.func_name")


__getattr__ = late_attributes(__name__, {}, otherwise="script:tir")
