"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple
from zlib import crc32

from tvmscript.ir.core import Expr, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.equality import plan
from tvmscript.ir.node import NO_ATTRS, Node, Role, tuple_getter
from tvmscript.ir.traversal import collector_paused, nodes_in

_NO_ENTRIES = -5
_END = object()  # On the stack, after the parts of a value whose hash is remembered.


@lru_cache(maxsize=1 << 12)
def _text_hash(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def _leaf_hash(value: object) -> int:
    if isinstance(value, tuple):
        return hash(tuple([item if type(item) is int else _leaf_hash(item) for item in value]))
    if isinstance(value, str):
        return _text_hash(value)
    if isinstance(value, TensorData):
        return hash((value.shape, _text_hash(value.dtype), crc32(value.raw)))
    return -7 if value is None or value != value else hash(value)


class _Layout(NamedTuple):
    """How to hash the nodes of one class."""

    tag: int
    is_variable: bool
    is_value: bool  # It may be shared, exponentially often, so its hash is remembered.
    parts: Callable[
        [Node], tuple[object, ...]
    ]  # What to push: fields, last first, and their roles.


class _Layouts(dict[type, _Layout | None]):
    """The layouts of nodes in one role. On the stack, it says that this role comes next."""

    def __init__(self, role: Role) -> None:
        self.role = role

    def __missing__(self, kind: type) -> _Layout | None:
        self[kind] = self._layout(kind) if issubclass(kind, Node) else None
        return self[kind]

    def _layout(self, kind: type[Node]) -> _Layout:
        steps = plan(kind, self.role)  # type: ignore[arg-type]  # mypy sees `Node.__hash__`.
        fields = tuple_getter(tuple(name for name, _ in steps))
        parts: Callable[[Node], tuple[object, ...]] = fields
        roles = (self, *(_LAYOUTS[role] for _, role in steps))
        if any(role is not self for role in roles):
            # Each change of role is pushed above its fields. The node's own role goes below them
            # all, so that it is restored afterwards.
            order: list[int] = []
            for at in range(len(steps)):
                order += [at] * (roles[at] is not roles[at + 1]) + [len(roles) + at]
            pick = itemgetter(*order, len(steps))

            def parts(node: Node) -> tuple[object, ...]:
                return pick(roles + fields(node))

        is_value = issubclass(kind, Expr | Type) or kind.opens_scope
        return _Layout(_text_hash(kind.__name__), issubclass(kind, Var), is_value, parts)


_LAYOUTS = {role: _Layouts(role) for role in Role}
_PLAIN, _BINDS, _PATTERN = (_LAYOUTS[role] for role in (Role.PLAIN, Role.BINDS, Role.PATTERN))


def _entries(mapping: Mapping[str, object]) -> tuple[tuple[str, object], ...]:
    return tuple([(key, mapping[key]) for key in sorted(mapping, key=str)])


def _plain_hash(attrs: Mapping[str, object], known: dict[Hashable, int]) -> int | None:
    """The hash of attributes without nodes in them. A network has few that differ."""
    if not attrs:
        return _NO_ENTRIES
    key = tuple(attrs.items())
    try:
        found = known.get(key)
    except TypeError:
        return None
    if found is None and not nodes_in(key):
        found = known[key] = _leaf_hash(_entries(attrs))
    return found


def structural_hash(root: object, map_free_vars: bool = False) -> int:
    """Equal for structurally equal nodes. A variable counts by when it was introduced."""
    if isinstance(root, Type):  # Small, and hashed often.
        return _hash(root, map_free_vars)
    with collector_paused():
        return _hash(root, map_free_vars)


def _hash(root: object, map_free_vars: bool) -> int:
    # By `id`: the hashes of what has no variables in it, and the numbers of the variables in scope.
    known: dict[Hashable, int] = {id(NO_ATTRS): _NO_ENTRIES, id(()): 0}
    introduced: list[int] = []
    shared: dict[int, int] = {}  # Hashes that hold while the variables keep their numbers.
    unfinished: list[tuple[Node, int, int, int]] = []
    tokens: list[int] = []
    stack, role, count = list[Any]([root]), _PLAIN, 0
    emit = tokens.append
    while stack:
        key = id(value := stack.pop())
        if key in known and not (role is _BINDS and isinstance(value, Var)):
            emit(known[key])
        elif (kind := type(value)) is _Layouts:
            role = value
        elif kind is tuple or kind is list:
            emit(len(value))
            stack += value[::-1]
        elif value is _END:
            owner, start, before, earlier_count = unfinished.pop()
            combined = hash(tuple(tokens[start:]))
            tokens[start:] = (combined,)
            if owner.is_closed:
                known[id(owner)] = combined
            elif owner.opens_scope:
                for var in introduced[before:]:
                    known.pop(var, None)
                del introduced[before:]
                shared.clear()
            elif count == earlier_count:  # Otherwise a second visit would differ.
                shared[id(owner)] = combined
        elif kind is int:
            emit(value)
        elif (layout := role[kind]) is not None:
            tag, is_variable, is_value, parts = layout
            if key in shared:
                emit(shared[key])
                continue
            emit(tag)
            if is_variable:
                if role is not _PLAIN or map_free_vars:
                    if key in known:
                        shared.clear()
                    known[key] = len(introduced)
                    introduced.append(key)
                    count += 1
                    emit(hash(value.is_size))
                    if id(value.ty) in known:
                        emit(known[id(value.ty)])
                    else:
                        stack += (role, value.ty, _PATTERN)
                continue
            if is_value:
                unfinished.append((value, len(tokens) - 1, len(introduced), count))
                stack.append(_END)
            stack += parts(value)
        elif isinstance(value, dict):
            found = _plain_hash(value, known)
            if found is None:
                stack.append(_entries(value))
            else:
                emit(found)
        elif isinstance(value, tuple | list):
            stack.append(tuple(value))
        else:
            known[key] = token = _leaf_hash(value)
            emit(token)
    return hash(tuple(tokens)) & (1 << 63) - 1
