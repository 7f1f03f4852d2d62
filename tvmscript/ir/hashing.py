"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

from functools import lru_cache
from typing import Any
from zlib import crc32

from tvmscript.ir.core import Expr, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.equality import float_bits, plan
from tvmscript.ir.node import Node, Role

_COMBINE: Any = object()


@lru_cache(maxsize=1 << 12)
def _text_hash(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def _leaf_hash(value: Any) -> int:
    if isinstance(value, str):
        return _text_hash(value)
    if isinstance(value, float):
        return crc32(float_bits(value))
    if isinstance(value, TensorData):
        return hash((value.shape, _text_hash(value.dtype), crc32(value.raw)))
    return -7 if value is None else hash(value)


def structural_hash(root: Any, map_free_vars: bool = False) -> int:
    """Equal for structurally equal nodes. A variable counts by when it was introduced."""
    numbers: dict[Var, int] = {}
    introduced: list[Var] = []
    closed: dict[int, int] = {}
    shared: dict[int, int] = {}
    hashes: list[int] = []
    stack: list[tuple[Any, Any]] = [(root, Role.PLAIN)]
    push = stack.append
    while stack:
        value, role = stack.pop()
        if isinstance(value, Node):
            kind = type(value)
            if isinstance(value, Var):
                if role is not Role.BINDS and value in numbers:
                    hashes.append(numbers[value])
                    continue
                if role is Role.PLAIN and not map_free_vars:
                    hashes.append(-3)
                    continue
                numbers[value] = len(introduced)
                introduced.append(value)
                push((_COMBINE, (len(hashes), value, 0)))
                hashes.append(_text_hash(kind.__name__))
                push((value.ty, Role.PATTERN))
                continue
            known = closed.get(id(value)) or shared.get(id(value))
            if known is not None:
                hashes.append(known)
                continue
            push((_COMBINE, (len(hashes), value, len(introduced))))
            hashes.append(_text_hash(kind.__name__))
            for name, its_role in plan(kind, role):
                push((getattr(value, name), its_role))
        elif value is _COMBINE:
            start, owner, before = role
            combined = hash(tuple(hashes[start:]))
            hashes[start:] = (combined,)
            if owner is None or isinstance(owner, Var):
                continue
            if owner.is_closed:
                closed[id(owner)] = combined
            elif owner.opens_scope:
                for var in introduced[before:]:
                    numbers.pop(var, None)
                del introduced[before:]
                shared.clear()
            elif isinstance(owner, Expr):
                if before == len(introduced):  # Otherwise a second visit would differ.
                    shared[id(owner)] = combined
            elif type(owner).compared_fields and type(owner).compared_fields[0].role is Role.BINDS:
                shared.clear()  # Its variables may be bound again, under other numbers.
        elif isinstance(value, tuple | list):
            push((_COMBINE, (len(hashes), None, 0)))
            stack += [(item, role) for item in reversed(value)]
        elif isinstance(value, dict):
            push((_COMBINE, (len(hashes), None, 0)))
            for key in sorted(value, key=str, reverse=True):
                stack += ((value[key], role), (key, role))
        else:
            hashes.append(_leaf_hash(value))
    return hashes[0] & (1 << 63) - 1
