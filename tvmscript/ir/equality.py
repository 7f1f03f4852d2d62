"""Structural equality: the same IR but for the names of its variables."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from tvmscript.ir import late
from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.node import Node, Role
from tvmscript.ir.prim import PrimExpr
from tvmscript.ir.traversal import SEQUENCES, collector_paused


class Key(NamedTuple):
    """A step into a mapping."""

    key: str | int


# A step down from a node: into a field by its name, a sequence by an index, or a mapping.
Step: TypeAlias = str | int | Key
# The steps from the root as a linked list, the last one outermost.
_Trail: TypeAlias = "tuple[_Trail, Step] | None"


class Mismatch(NamedTuple):
    """The first difference: the fields, indices and keys that lead to it, and what is there."""

    steps: tuple[Step, ...]
    reason: str

    @property
    def path(self) -> str:
        return "<root>" + "".join(map(_spelled, self.steps))


def _spelled(step: Step) -> str:
    if isinstance(step, Key):
        return f"[{step.key!r}]"
    return f"[{step}]" if isinstance(step, int) else f".{step}"


def float_bits(value: float) -> bytes:
    """What floats compare by: -0.0 is not 0.0, and NaN is NaN."""
    return struct.pack("<d", value) if value == value else b"nan"


def role_of(field_role: Role, context: Role) -> Role:
    """Below a pattern, everything that does not bind afresh is part of the pattern."""
    if field_role is Role.PLAIN:
        return context if context is Role.PATTERN else Role.PLAIN
    return Role.PATTERN if context is Role.PATTERN else field_role


@cache
def plan(kind: type[Node], context: Role) -> tuple[tuple[str, Role], ...]:
    """The compared fields of a class with their roles, last first, ready to be pushed."""
    context = Role.PLAIN if kind.opens_scope else context
    return tuple((f.name, role_of(f.role, context)) for f in reversed(kind.compared_fields))


_END_OF_SCOPE = object()
_SHAREABLE = (Expr, Type)
_SMALL = (Type, PrimExpr, Var)


def first_mismatch(left: object, right: object, map_free_vars: bool = False) -> Mismatch | None:
    """Where `left` and `right` first differ, or None if they are structurally equal."""
    if left is right:
        return None
    if isinstance(left, _SMALL):  # Small, and compared often.
        return _compare(left, right, map_free_vars)
    with collector_paused():
        return _compare(left, right, map_free_vars)


def _compare(left: object, right: object, map_free_vars: bool) -> Mismatch | None:
    partner: dict[Var, Var] = {}
    backwards: dict[Var | None, Var] = {}
    paired: list[Var] = []
    compared: dict[int, object] = {}  # An expression may be shared exponentially often.
    stack: list[tuple[Any, Any, Role, _Trail]] = [(left, right, Role.PLAIN, None)]
    push = stack.append

    def mismatch(trail: _Trail, reason: str) -> Mismatch:
        steps = []
        while trail is not None:
            trail, step = trail
            steps.append(step)
        return Mismatch(tuple(reversed(steps)), reason)

    while stack:
        a, b, role, trail = stack.pop()
        kind = type(a)
        if isinstance(a, Node):
            if kind is not type(b):
                return mismatch(trail, f"{_brief(a)} is not {_brief(b)}")
            if isinstance(a, Var):
                if role is not Role.BINDS and (a in partner or b in backwards):
                    if partner.get(a) is not b or backwards.get(b) is not a:
                        return mismatch(trail, f"{a.name} does not correspond to {b.name}")
                elif role is not Role.PLAIN or map_free_vars:
                    if a.is_size != b.is_size:
                        reason = f"only one of {a.name} and {b.name} is a size"
                        return mismatch((trail, "is_size"), reason)
                    partner[a], backwards[b] = b, a
                    paired.append(a)
                    if a.ty is not b.ty or not (a.ty is None or a.ty.is_closed):
                        push((a.ty, b.ty, Role.PATTERN, (trail, "ty")))
                elif a is not b:
                    return mismatch(trail, f"{a.name} and {b.name} are different free variables")
                continue
            if a is b and a.is_closed:
                continue
            if kind.opens_scope:
                push((_END_OF_SCOPE, len(paired), role, None))
            elif isinstance(a, _SHAREABLE):
                if compared.get(id(a)) is b:
                    continue
                compared[id(a)] = b
            for name, its_role in plan(kind, role):  # type: ignore[arg-type]
                push((getattr(a, name), getattr(b, name), its_role, (trail, name)))
        elif isinstance(a, SEQUENCES) and isinstance(b, SEQUENCES):
            if len(a) != len(b):  # Reported after the items that both have.
                push((_Length(len(a)), _Length(len(b)), role, (trail, min(len(a), len(b)))))
            for index in range(min(len(a), len(b)) - 1, -1, -1):
                push((a[index], b[index], role, (trail, index)))
        elif isinstance(a, dict) and isinstance(b, dict):
            if not (a or b):
                continue
            if a.keys() != b.keys():
                key = min(a.keys() ^ b.keys(), key=str)
                return mismatch((trail, Key(key)), f"only one side has {key!r}")
            for key in sorted(a, key=str, reverse=True):
                push((a[key], b[key], role, (trail, Key(key))))
        elif a is _END_OF_SCOPE:
            for var in paired[b:]:
                backwards.pop(partner.pop(var, None), None)
            del paired[b:]
            compared.clear()
        elif a is not b and not _same_leaf(a, b):
            look_alike = _brief(a) == _brief(b)
            reason = "the contents differ" if look_alike else f"{_brief(a)} is not {_brief(b)}"
            return mismatch(trail, reason)
    return None


class _Length(int):
    def __repr__(self) -> str:
        return f"a length of {int(self)}"


def _same_leaf(a: object, b: object) -> bool:
    if isinstance(a, float):
        return isinstance(b, float) and float_bits(a) == float_bits(b)
    if isinstance(b, Node | float) or isinstance(a, bool) != isinstance(b, bool):
        return False
    return bool(a == b)


def _brief(value: object) -> str:
    return f"a {type(value).__name__}" if isinstance(value, Node) else f"{value!r:.60}"


def structural_equal(left: object, right: object, map_free_vars: bool = False) -> bool:
    """Whether two nodes are the same but for names. Floats and constants compare by their bits.

    A variable that neither side binds equals only itself, unless `map_free_vars` is set.
    """
    if isinstance(left, Node) and type(left) is not type(right):
        return False
    return first_mismatch(left, right, map_free_vars) is None


def assert_structural_equal(left: object, right: object, map_free_vars: bool = False) -> None:
    """Raise ValueError, with the first difference underlined on both sides, unless equal."""
    found = first_mismatch(left, right, map_free_vars)
    if found is not None:
        raise ValueError(
            f"not structurally equal at {found.path}: {found.reason}\n"
            f"left:\n{late.underlined(left, found.steps)}\n"
            f"right:\n{late.underlined(right, found.steps)}"
        )
