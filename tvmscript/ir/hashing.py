"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

from tvmscript.ir.core import Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.node import NO_ATTRS, Node, Role
from tvmscript.ir.plans import EXPRESSION, PART, PATTERN, PLAIN, PLANS, SCOPE, VARIABLE
from tvmscript.ir.traversal import SEQUENCES, nodes_in

_NO_ENTRIES = -5
# An expression may be shared exponentially often, so we remember its hash. That doubles its cost,
# so after each definition this many are simply written out. Inside a remembered one, none is.
_ALLOWANCE = 32


@lru_cache(maxsize=1 << 12)
def _text_hash(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def _leaf_hash(value: object) -> int:
    if isinstance(value, str):
        return _text_hash(value)
    if isinstance(value, tuple):
        if {int}.issuperset(map(type, value)):
            return hash(value)
        return hash(tuple(map(_leaf_hash, value)))
    if isinstance(value, TensorData):
        return hash((value.shape, _text_hash(value.dtype), crc32(value.raw)))
    return -7 if value is None or value != value else hash(value)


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
    if found is None and not nodes_in(attrs.values()):
        pairs = zip(map(_leaf_hash, attrs), map(_leaf_hash, attrs.values()))
        found = known[key] = hash(frozenset(pairs))
    return found


def structural_hash(root: object, map_free_vars: bool = False) -> int:
    """Equal for structurally equal nodes. A variable counts by when it was introduced.

    The values are written out as a list of tokens. This is one loop because a call for each
    value, or even for each node, would cost as much as the rest of the work.
    """
    # By `id`: the hashes of what has no variables in it, and the numbers of the variables in scope.
    known: dict[Hashable, int] = {id(NO_ATTRS): _NO_ENTRIES, id(()): 0}
    introduced: list[int] = []
    shared: dict[int, int] = {}  # Hashes that hold while the variables keep their numbers.
    tokens: list[int] = []
    outer: list[Iterator[Any]] = []  # What is left of the nodes and tuples around `parts`.
    parts: Iterator[Any] = iter((root,))
    # The nodes whose tokens are to become one hash: each with its depth, its first token, and
    # `count`, `allowance` and the number of variables in scope at its start.
    unfinished: list[tuple[Node, int, int, int, int, int]] = []
    # `count` is that of all definitions so far.
    plans, count, allowance, finishing_depth = PLAIN, 0, _ALLOWANCE, -1
    while True:
        for value in parts:
            token = known.get(id(value))
            if token is not None and not (plans.binds and isinstance(value, Var)):
                tokens.append(token)
                continue
            kind = type(value)
            if kind is tuple:
                tokens.append(len(value))
                inner = value
            elif kind is Role:
                plans = PLANS[value]
                continue
            elif (plan := plans[kind]) is None:
                if isinstance(value, dict):
                    token = _plain_hash(value, known)
                elif not isinstance(value, SEQUENCES):
                    token = _leaf_hash(value)
                if token is not None:
                    known[id(value)] = token
                    tokens.append(token)
                    continue
                inner = (_entries(value) if isinstance(value, dict) else tuple(value),)
            elif (sort := plan.sort) == VARIABLE:
                tokens.append(plan.tag)
                if plans is PLAIN and not map_free_vars:
                    continue
                if token is not None:  # It is bound again, and so gets another number.
                    shared.clear()
                key = id(value)
                known[key] = len(introduced)
                introduced.append(key)
                count += 1
                if allowance:
                    allowance = _ALLOWANCE
                if value.is_size is not False:
                    tokens.append(hash(value.is_size))
                key, plans = id(value.ty), plans.next
                token = known.get(key) or shared.get(key)
                if token is not None:
                    tokens.append(token)
                    continue
                inner, plans = (value.ty, plans.role), PATTERN
            else:
                if sort == EXPRESSION and allowance > 1 and not value.is_closed:
                    allowance -= 1
                elif sort != PART or value.is_closed:
                    if id(value) in shared:
                        tokens.append(shared[id(value)])
                        continue
                    finishing_depth = len(outer)
                    start = len(tokens), count, allowance, len(introduced)
                    unfinished.append((value, finishing_depth, *start))
                    allowance = _ALLOWANCE if sort == SCOPE else 0
                tokens.append(plan.tag)
                parts_of, plans = plan.parts, plan.first
                inner = parts_of(value)
            outer.append(parts)
            parts = iter(inner)
            break
        else:
            if not outer:
                return hash(tuple(tokens)) & (1 << 63) - 1
            parts = outer.pop()
            if len(outer) == finishing_depth:
                owner, _, first, earlier_count, allowance, in_scope = unfinished.pop()
                finishing_depth = unfinished[-1][1] if unfinished else -1
                token = hash(tuple(tokens[first:]))
                tokens[first:] = (token,)
                if owner.opens_scope:
                    for key in introduced[in_scope:]:
                        known.pop(key, None)
                    del introduced[in_scope:]
                    shared.clear()
                elif owner.is_closed:
                    known[id(owner)] = token
                elif count == earlier_count:  # Otherwise a second visit would differ.
                    shared[id(owner)] = token
