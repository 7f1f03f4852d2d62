"""A hash that agrees with structural equality, and is the same in every process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from zlib import crc32

from tvmscript.ir import relax, tir
from tvmscript.ir.buffer import BufferLoad, BufferRegion
from tvmscript.ir.core import GlobalVar, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.node import NO_ATTRS, Node, Role, tuple_getter
from tvmscript.ir.plans import EXPRESSION, PART, PATTERN, PLAIN, PLANS, SCOPE, VARIABLE, Plans, Step
from tvmscript.ir.traversal import SEQUENCES, nodes_in

_NO_ENTRIES = -5
# An expression may be shared exponentially often, so we remember its hash. That doubles its cost,
# so after each definition this many are simply written out. Inside a remembered one, none is.
_ALLOWANCE = 32
# Further sorts: a part that is never closed, a function's name, a role, and all that is no node.
_OPEN_PART, _REFERENCE, _ROLE, _OTHER = range(-4, 0)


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


def _parts_of_binding(binding: relax.VarBinding) -> tuple[object, ...]:
    if type(value := binding.value) is relax.Call:
        return (binding.var, value.op, *value.args, value.attrs, value.ty_args)
    return binding.var, value


def _parts_of_block(block: tir.SBlock) -> tuple[object, ...]:
    own = block.alloc_buffers, block.match_buffers
    defined = (Role.BINDS, *own, Role.PLAIN) if own[0] or own[1] else ()
    regions = (*block.reads, block.annotations, *block.writes)
    return (*block.iter_vars, *defined, *regions, block.body, block.init)


def _parts_of_region(region: BufferRegion) -> list[object]:
    parts: list[object] = [region.buffer]
    for span in region.region:
        parts += span.min, span.extent
    return parts


# Going into a tuple costs as much as going into a node, and a third of what a module holds are
# the tuples of these few classes. So they give the items in place of the tuple. A test
# fails if one of them leaves a field out.
_FLAT_PARTS: dict[type, Callable[[Any], Iterable[object]]] = {
    relax.Call: lambda call: (call.op, *call.args, call.attrs, call.ty_args),
    relax.Tuple: lambda node: (*node.fields, None),
    relax.VarBinding: _parts_of_binding,
    BufferLoad: lambda load: (load.buffer, *load.indices),
    BufferRegion: _parts_of_region,
    tir.BufferStore: lambda store: (store.buffer, store.value, *store.indices),
    tir.SBlock: _parts_of_block,
    tir.SBlockRealize: lambda node: (*node.iter_values, node.predicate, node.block),
}


def _step(plans: Plans, kind: type) -> Step:
    if (plan := plans[kind]) is None:
        return _ROLE if kind is Role else _OTHER, 0, tuple_getter(()), plans
    is_open = plan.sort == PART and getattr(kind, "is_closed", None) is False
    sort = _REFERENCE if kind is GlobalVar else _OPEN_PART if is_open else plan.sort
    parts = plan.parts if plans.binds else _FLAT_PARTS.get(kind, plan.parts)
    return sort, plan.tag, parts, plan.first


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
    parts: Iterator[Any] = iter((root,))
    # The nodes whose tokens are to become one hash. The innermost ends when `resuming` is taken up
    # again. Each has its first token, and as they were at its start `resuming`, `count`,
    # `allowance` and the number of variables in scope.
    unfinished: list[tuple[Node, int, Iterator[Any], int, int, int]] = []
    resuming: Iterator[Any] = iter(())
    outer = [resuming]  # What is left of the nodes and tuples around `parts`.
    plans, count, allowance = PLAIN, 0, _ALLOWANCE  # `count` is that of all definitions so far.
    while True:
        for value in parts:
            token = known.get(id(value))
            if token is not None and not (plans.binds and isinstance(value, Var)):
                tokens.append(token)
                continue
            kind = type(value)
            if kind is tuple:
                tokens.append(len(value))
                outer.append(parts)
                parts = iter(value)
                break
            try:
                sort, tag, parts_of, first = plans.steps[kind]
            except KeyError:
                sort, tag, parts_of, first = plans.steps[kind] = _step(plans, kind)
            if sort == _OPEN_PART:
                inner, plans = parts_of(value), first
            elif sort == VARIABLE:
                if plans is PLAIN and not map_free_vars:
                    tokens.append(tag)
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
                    tag += hash(value.is_size)
                key, plans = id(value.ty), plans.next
                token = known.get(key) or shared.get(key)
                if token is not None:
                    tokens.append(tag)
                    tokens.append(token)
                    continue
                inner, plans = (value.ty, plans.role), PATTERN
            elif sort == EXPRESSION and allowance > 1 and not value.is_closed:
                allowance -= 1
                inner, plans = parts_of(value), first
            elif sort == _ROLE:
                plans = PLANS[value]
                continue
            elif sort == _REFERENCE:
                tokens.append(tag + _leaf_hash(value.name_hint))
                continue
            elif sort == _OTHER:
                if isinstance(value, dict):
                    token = _plain_hash(value, known)
                elif not isinstance(value, SEQUENCES):
                    token = _leaf_hash(value)
                if token is not None:
                    known[id(value)] = token
                    tokens.append(token)
                    continue
                outer.append(parts)
                parts = iter((_entries(value) if isinstance(value, dict) else tuple(value),))
                break
            else:
                if sort != PART or value.is_closed:
                    if id(value) in shared:
                        tokens.append(shared[id(value)])
                        continue
                    unfinished.append(
                        (value, len(tokens), resuming, count, allowance, len(introduced))
                    )
                    resuming, allowance = parts, _ALLOWANCE if sort == SCOPE else 0
                inner, plans = parts_of(value), first
            tokens.append(tag)
            outer.append(parts)
            parts = iter(inner)
            break
        else:
            parts = outer.pop()
            if parts is resuming:
                if not unfinished:
                    return hash(tuple(tokens)) & (1 << 63) - 1
                owner, start, resuming, earlier_count, allowance, in_scope = unfinished.pop()
                token = hash(tuple(tokens[start:]))
                tokens[start:] = (token,)
                if owner.opens_scope:
                    for key in introduced[in_scope:]:
                        known.pop(key, None)
                    del introduced[in_scope:]
                    shared.clear()
                elif owner.is_closed:
                    known[id(owner)] = token
                elif count == earlier_count:  # Otherwise a second visit would differ.
                    shared[id(owner)] = token
