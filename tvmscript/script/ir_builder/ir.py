"""`I`, but `ir_module` is a frame."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from tvmscript.aliases import late_attributes
from tvmscript.ir.global_infos import OPEN_MODULE
from tvmscript.ir.module import IRModule
from tvmscript.script.ir_builder.base import IRBuilder


@contextmanager
def ir_module() -> Iterator[None]:
    """A module of the functions that are built inside."""
    builder, module = IRBuilder.current(), IRModule()
    token = OPEN_MODULE.set(module)
    try:
        yield
    finally:
        OPEN_MODULE.reset(token)
    builder.finish_with(module)


__getattr__ = late_attributes(__name__, {}, otherwise="script:ir")
