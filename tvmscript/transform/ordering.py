"""Which bindings of a block must come before which."""

from __future__ import annotations

import heapq
from collections.abc import Container, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from tvmscript.analysis.liveness import has_effects
from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir.core import Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Binding, Call, If, MatchCast
from tvmscript.ir.traversal import variables


def is_movable(binding: Binding) -> bool:
    """Whether only its operands decide where a binding must stand. A write in place counts as
    pure, but what reads the same memory may not pass it."""
    value = binding.value
    overwrites = type(value) is Call and "inplace_indices" in value.attrs
    return not (overwrites or type(value) is If or has_effects(value))


def runs(bindings: Sequence[Binding]) -> Iterator[list[Binding]]:
    """The stretches within which bindings may move. Any other binding is a stretch by itself."""
    for are_movable, run in groupby(bindings, is_movable):
        stretch = list(run)
        yield from [stretch] if are_movable else ([each] for each in stretch)


def producers(bindings: Sequence[Binding], outside: Container[Var] = ()) -> list[list[int]]:
    """For each binding, the numbers of those whose variables or dimensions it uses. The dimensions
    in `outside` were defined earlier."""
    places = {each.var: at for at, each in enumerate(bindings)}
    for at, each in enumerate(bindings):
        for symbol in defined_symbols(each.ty) if type(each) is MatchCast else ():
            if symbol not in outside:
                places.setdefault(symbol, at)
    used = (variables((each.value, each.var.ty)) for each in bindings)
    return [
        [places[var] for var in inputs if places.get(var, at) != at]
        for at, inputs in enumerate(used)
    ]


def delayed(bindings: Sequence[Binding], outside: Container[Var] = ()) -> list[Binding]:
    """The bindings in their order, except that each waits for what it uses."""
    sorter = TopologicalSorter(dict(enumerate(producers(bindings, outside))))
    try:
        sorter.prepare()
    except CycleError as error:
        names = " and ".join(bindings[at].var.name for at in error.args[1][1:])
        raise IRError("cycle", f"the new values of {names} depend on one another") from None
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        sorter.done(at := heapq.heappop(ready))
        order.append(bindings[at])
    return order
