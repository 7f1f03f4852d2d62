"""The packed functions through which `<tvmscript/ir.h>` makes and reads IR nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from tvmscript.ir import late, scalars
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import Node


@cache
def node_class(kind: str) -> type[Node]:
    classes: dict[str, type[Node]] = {}
    unseen = [Node]
    while unseen:
        found = unseen.pop()
        # `@node` replaces the class that it is given, and the replacement is the later one.
        if found.__module__.startswith("tvmscript.ir."):
            classes.setdefault(found.__name__, found)
        unseen += found.__subclasses__()
    if kind not in classes:
        raise IRError("unknown-node", f"there is no node {kind!r}", did_you_mean(kind, classes))
    return classes[kind]


FUNCTIONS: dict[str, Callable[..., object]] = {
    "tvmscript.ir.make": lambda kind, *fields: node_class(kind)(*fields),
    "tvmscript.ir.field": getattr,
    "tvmscript.ir.kind": lambda value: type(value).__name__,
    "tvmscript.ir.is_a": lambda value, kind: isinstance(value, node_class(kind)),
    "tvmscript.ir.literal": scalars.literal,
    "tvmscript.ir.apply": lambda symbol, *operands: late.apply_operator(symbol, *operands),
    "tvmscript.ir.script": lambda node: node.script(),
    "tvmscript.ir.structural_equal": lambda a, b: late.structural_equal(a, b),
}
