"""Structural equality: the same IR but for the names of its variables."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from tvmscript.ir import late
from tvmscript.ir.core import Op, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.node import NO_ATTRS, Node, Role
from tvmscript.ir.plans import EXPRESSION, PATTERN, PLAIN, PLANS, SCOPE, VARIABLE
from tvmscript.ir.prim import IntImm
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import SEQUENCES


class Key(NamedTuple):
    """A step into a mapping."""

    key: str | int


# A step down from a node: into a field by its name, a sequence by an index, or a mapping.
Step: TypeAlias = str | int | Key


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


_END_OF_SCOPE = object()
# A value of one of these classes holds no variable, so it equals itself in any scope.
_ATOMS = frozenset([IntImm, NoneType, bool, int, str, DataType, Op, ForKind])


class _Trail:
    """The way from the root to the pair on top of the stack, kept only to explain a mismatch."""

    def __init__(self) -> None:
        # For each open pair, the height at which its parts start, and the steps to them.
        self._open: list[tuple[int, Sequence[Step]]] = []

    def enter(self, height: int, steps: Sequence[Step]) -> None:
        """The pair that lay at `height` gives way to its parts, which `steps` lead to."""
        self._leave(height)
        self._open.append((height, steps))

    def _leave(self, height: int) -> None:
        while self._open and self._open[-1][0] > height:
            self._open.pop()

    def steps_to(self, height: int) -> tuple[Step, ...]:
        self._leave(height)
        heights = [start for start, _ in self._open[1:]] + [height]
        return tuple([steps[at - start] for (start, steps), at in zip(self._open, heights)])


class _Difference(NamedTuple):
    """Two values that differ, and the height of the stack at which they lay."""

    height: int
    left: object
    right: object
    reason: str = ""
    steps: tuple[Step, ...] = ()  # From those values on.


def first_mismatch(left: object, right: object, map_free_vars: bool = False) -> Mismatch | None:
    """Where `left` and `right` first differ, or None if they are structurally equal."""
    if structural_equal(left, right, map_free_vars):
        return None
    trail = _Trail()
    found = _compare(left, right, map_free_vars, trail)
    assert found is not None
    a, b = _brief(found.left), _brief(found.right)
    reason = found.reason or ("the contents differ" if a == b else f"{a} is not {b}")
    return Mismatch(trail.steps_to(found.height) + found.steps, reason)


def _compare(
    left: object, right: object, map_free_vars: bool, trail: _Trail | None = None
) -> _Difference | None:
    partner: dict[Var, Var] = {}
    backwards: dict[Var | None, Var] = {}
    paired: list[Var] = []
    compared: dict[int, object] = {}  # An expression may be shared exponentially often.
    lefts: list[Any] = [left]
    rights: list[Any] = [right]
    plans = PLAIN
    while lefts:
        a = lefts.pop()
        b = rights.pop()
        kind = type(a)
        if a is b:
            if kind in _ATOMS or a is NO_ATTRS:
                continue
            if kind is Role:
                plans = PLANS[a]
                continue
            if not a if kind is tuple else isinstance(a, Node) and a.is_closed:
                continue
        elif kind is Var and partner.get(a) is b and backwards.get(b) is a and not plans.binds:
            continue
        if kind is tuple and type(b) is tuple and len(a) == len(b):
            if trail is not None:
                trail.enter(len(lefts), range(len(a))[::-1])
            lefts += a[::-1]
            rights += b[::-1]
        elif (plan := plans[kind]) is not None:
            if kind is not type(b):
                return _Difference(len(lefts), a, b)
            sort = plan.sort
            if sort == VARIABLE:
                if not plans.binds:
                    if partner.get(a) is b and backwards.get(b) is a:
                        continue
                    if a in partner or b in backwards:
                        reason = f"{a.name} does not correspond to {b.name}"
                        return _Difference(len(lefts), a, b, reason)
                    if plans is PLAIN and not map_free_vars:
                        if a is b:
                            continue
                        reason = f"{a.name} and {b.name} are different free variables"
                        return _Difference(len(lefts), a, b, reason)
                if a.is_size != b.is_size:
                    reason = f"only one of {a.name} and {b.name} is a size"
                    return _Difference(len(lefts), a, b, reason, ("is_size",))
                partner[a] = b
                backwards[b] = a
                paired.append(a)
                ty, plans = a.ty, plans.next
                if (ty is b.ty and (ty is None or ty.is_closed)) or compared.get(id(ty), a) is b.ty:
                    continue
                if trail is not None:
                    trail.enter(len(lefts), ("", "ty"))
                lefts += plans.role, ty
                rights += plans.role, b.ty
                plans = PATTERN
                continue
            if sort >= EXPRESSION:
                if compared.get(id(a)) is b:
                    continue
                compared[id(a)] = b
            if trail is not None:
                trail.enter(len(lefts), ("",) * (sort == SCOPE) + plan.names[::-1])
            if sort == SCOPE:
                lefts.append(_END_OF_SCOPE)
                rights.append(len(paired))
            parts = plan.reversed_parts
            lefts += parts(a)
            rights += parts(b)
            plans = plan.first
        elif isinstance(a, dict) and isinstance(b, dict):
            if a.keys() != b.keys():
                key = min(a.keys() ^ b.keys(), key=str)
                return _Difference(len(lefts), a, b, f"only one side has {key!r}", (Key(key),))
            keys = sorted(a, key=str, reverse=True) if len(a) > 1 else a
            if trail is not None:
                trail.enter(len(lefts), [*map(Key, keys)])
            for key in keys:
                lefts.append(a[key])
                rights.append(b[key])
        elif isinstance(a, SEQUENCES) and isinstance(b, SEQUENCES):
            common = min(len(a), len(b))
            if trail is not None:
                trail.enter(len(lefts), range(common + 1)[::-1])
            # A difference in length is reported after the items that both have.
            lefts += _Length(len(a)), *a[:common][::-1]
            rights += _Length(len(b)), *b[:common][::-1]
        elif a is _END_OF_SCOPE:
            for var in paired[b:]:
                backwards.pop(partner.pop(var, None), None)
            del paired[b:]
            compared.clear()
        elif a is not b and not _same_leaf(a, b):
            return _Difference(len(lefts), a, b)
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
    return left is right or _compare(left, right, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise ValueError, with the first difference underlined on both sides, unless equal."""
    found = first_mismatch(lhs, rhs, map_free_vars)
    if found is not None:
        error = ValueError(late.difference(lhs, rhs, found))
        error.add_note(f"not structurally equal at {found.path}: {found.reason}")
        raise error
