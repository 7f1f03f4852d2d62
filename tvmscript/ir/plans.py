"""The order in which equality and hashing take a node's fields, and the role that each has.

Both go through bare values. A `Role` among them is the role of the values that follow, so the many
fields that bind nothing need no bookkeeping.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias
from zlib import crc32

from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.node import Field, Node, Role, tuple_getter

_MARKS = {Role.PLAIN: "_plain", Role.BINDS: "_binds", Role.PATTERN: "_pattern"}
# What a walk does with a node, beside taking its fields. A scope's variables are forgotten after
# it. Expressions and types may be shared, exponentially often, so their results are remembered.
PART, VARIABLE, SCOPE, EXPRESSION, TYPE = range(5)
# A plan's `sort`, `tag`, `parts` and `first`.
Step: TypeAlias = tuple[int, int, Callable[[Node], Iterable[object]], "Plans"]


class Plan:
    """How to walk the nodes of one class in one role. `parts` gives what `names` names: the
    fields, and the roles between them. `first` has the plans for the first field."""

    __slots__ = ("first", "names", "parts", "reversed_parts", "sort", "tag")

    def __init__(self, kind: type[Node], role: Role) -> None:
        # Below a pattern, everything is part of the pattern.
        in_pattern = role is Role.PATTERN and not kind.opens_scope
        roles = [role if in_pattern else _role_of(field) for field in kind.compared_fields]
        roles.append(role)  # What follows the node has the node's own role again.
        self.names: tuple[str, ...] = ()
        for field, own, following in zip(kind.compared_fields, roles, roles[1:]):
            self.names += (field.name,) if following is own else (field.name, _MARKS[following])
        self.first = PLANS[roles[0]]
        binds_first = roles[:2] == [Role.BINDS, Role.PLAIN]
        if binds_first and kind.compared_fields[0].annotation in ("Var", "Buffer"):
            self.first, self.names = _BINDS_ONE, self.names[:1] + self.names[2:]
        self.parts = tuple_getter(self.names)
        self.reversed_parts = tuple_getter(self.names[::-1])
        self.sort = _sort_of(kind)
        self.tag = crc32(kind.__name__.encode())  # The same in every process.


class Plans(dict[type, Plan | None]):
    """The plan for each class of node in one role, and None for other classes. `next` has
    the plans for what follows a variable that the role has introduced. `steps` is hashing's
    digest of the plans, since Python reads a plain dict of plain tuples twice as fast."""

    __slots__ = ("binds", "next", "role", "steps")

    def __init__(self, role: Role, after_variable: Plans | None = None) -> None:
        self.role, self.binds = role, role is Role.BINDS
        self.next = self if after_variable is None else after_variable
        self.steps: dict[type, Step] = {}

    def __missing__(self, kind: type) -> Plan | None:
        plan = self[kind] = Plan(kind, self.role) if issubclass(kind, Node) else None
        return plan


def _role_of(field: Field) -> Role:
    """An axis binds its own variable, so a tuple of them needs no role of its own."""
    return Role.PLAIN if field.annotation == "tuple[IterVar, ...]" else field.role


def _sort_of(kind: type[Node]) -> int:
    if issubclass(kind, Var):
        return VARIABLE
    if kind.opens_scope:
        return SCOPE
    return EXPRESSION if issubclass(kind, Expr) else TYPE if issubclass(kind, Type) else PART


PLANS = {role: Plans(role) for role in _MARKS}
PLAIN, PATTERN = PLANS[Role.PLAIN], PLANS[Role.PATTERN]
# A binding, a loop or an axis binds one variable, which ends the role with no mark to say so.
_BINDS_ONE = Plans(Role.BINDS, after_variable=PLAIN)
