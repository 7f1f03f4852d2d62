"""Scheduling equal layers once.

A schedule may depend on a group's stages, on where their tensors lie, on which of those are
constants, and on which variables are sizes. Groups that agree in all that get the same kernels, so
those of the first are called again with the tensors of the next. A schedule that reads the elements
of a constant, other than through `precomputed`, is run for every group.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from tvmscript import te
from tvmscript.backend.graph.constants import Precomputed, constant_data
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.groups import StageGroup
from tvmscript.backend.graph.indexing import Point, replaced
from tvmscript.backend.graph.stages import Stage
from tvmscript.backend.launches import Launch
from tvmscript.ir.core import Var
from tvmscript.ir.data import DeferredBytes, TensorData
from tvmscript.ir.flat import Form, NotFlatError, Table, flattened, form_of
from tvmscript.ir.node import Node, Role, tuple_getter
from tvmscript.ir.traversal import variables
from tvmscript.te.tensor import PlaceholderOp

# The first only names a kernel, and the second follows from the stage's loops.
_UNSEEN_FIELDS = ("origins", "facts")


class _Scheduled(NamedTuple):
    stages: Sequence[Stage]
    distinct: Sequence[object]  # The group's tensors and variables.
    launches: Sequence[Launch]


class Repeats:
    """The groups that have been scheduled for one target."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, _Scheduled] = {}

    def launches(
        self, graph: Graph, group: StageGroup, schedule: Callable[[], Iterable[Launch]]
    ) -> Iterable[Launch]:
        """What `schedule` gives for `group`."""
        try:
            rows, distinct = _described(graph, group)
        except NotFlatError:
            return schedule()
        sizes = set(graph.sizes)
        key = tuple(rows), tuple(each in sizes for each in distinct)
        if first := self._seen.get(key):
            return _again(first, group.stages, distinct)
        with _watching(each for each in distinct if isinstance(each, te.Tensor)) as watched:
            launches = list(schedule())
        is_unread = all(isinstance(data.content, DeferredBytes) for data in watched)
        if is_unread and _need_only(launches, set(distinct)):
            self._seen[key] = _Scheduled(group.stages, distinct, launches)
        return launches


@cache
def _form(kind: type) -> Form:
    """Without names, and with the classes of graphs."""
    if issubclass(kind, te.Tensor):
        return Form("Tensor", lambda x: [x.shape, x.dtype, constant_data(x) is None], True)
    if issubclass(kind, Node):
        seen = (each for each in kind.node_fields if each.role not in (Role.IGNORED, Role.DERIVED))
        return form_of(kind)._replace(parts=tuple_getter(tuple(each.name for each in seen)))
    if dataclasses.is_dataclass(kind):
        names = (each.name for each in dataclasses.fields(kind) if each.name not in _UNSEEN_FIELDS)
        return Form(kind.__name__, tuple_getter(tuple(names)))
    return Form(kind.__name__, tuple) if issubclass(kind, tuple) else form_of(kind)


def _described(graph: Graph, group: StageGroup) -> Table:
    """The group, with the storage of each tensor that it or that storage names."""
    tensors = [
        x for stage in group.stages for x in (stage.tensor, *(y.tensor for y in stage.loads))
    ]
    tensors += [graph.layout[tensor].memory for tensor in tensors]
    while True:
        storage = {tensor: graph.layout[tensor] for tensor in tensors}
        table = flattened((group, storage), _form)
        tensors = [each for each in table.distinct if isinstance(each, te.Tensor)]
        if len(tensors) == len(storage):
            return table


@contextmanager
def _watching(tensors: Iterable[te.Tensor]) -> Iterator[list[TensorData]]:
    """Within the block, constants have stand-ins, whose content is deferred until it is read."""
    ops = (tensor.op for tensor in tensors if isinstance(tensor.op, PlaceholderOp))
    own = {op: op.value for op in ops if op.value is not None}
    watched = [_stand_in(data) for data in own.values()]
    for op, data in zip(own, watched):
        op.value = data
    try:
        yield watched
    finally:
        for op, data in own.items():
            op.value = data


def _stand_in(data: TensorData) -> TensorData:
    return TensorData(data.shape, data.dtype, DeferredBytes(len(data.content), lambda: data.raw))


def _recipe(tensor: te.Tensor) -> Precomputed | None:
    content = getattr(constant_data(tensor), "content", None)
    return content if isinstance(content, Precomputed) else None


def _need_only(launches: Sequence[Launch], known: set[object]) -> bool:
    """Whether all that the launches take is `known`, or is made of that."""

    def is_known(tensor: te.Tensor) -> bool:
        recipe = _recipe(tensor)
        return tensor in known or (
            recipe is not None and all(map(is_known, recipe.sources.values()))
        )

    for launch in launches:
        dims = [launch.arithmetic, *launch.scalars, *(x.shape for x in launch.outputs)]
        if not (all(map(is_known, launch.inputs)) and known.issuperset(variables(dims))):
            return False
        known.update(launch.outputs)
    return True


def _again(
    first: _Scheduled, stages: Sequence[Stage], distinct: Sequence[object]
) -> Iterator[Launch]:
    tensors: dict[te.Tensor, te.Tensor] = {}
    symbols: dict[Var, Var] = {}
    for old, new in zip(first.distinct, distinct):
        if isinstance(old, te.Tensor) and isinstance(new, te.Tensor):
            tensors[old] = new
        elif isinstance(old, Var) and isinstance(new, Var):
            symbols[old] = new
    point: Point = {**symbols}

    def tensor(old: te.Tensor) -> te.Tensor:
        if old not in tensors:
            if (recipe := _recipe(old)) is not None:
                sources = {read: tensor(source) for read, source in recipe.sources.items()}
                tensors[old] = Precomputed(recipe.stage, sources).tensor()
            else:  # One kernel of the group makes it for another.
                tensors[old] = te.placeholder(replaced(old.shape, point), old.dtype, old.name)
        return tensors[old]

    for launch in first.launches:
        own = (new for old, new in zip(first.stages, stages) if {*old.origins} & {*launch.origins})
        yield launch._replace(
            origins=[op for stage in own for op in stage.origins],
            inputs=[tensor(each) for each in launch.inputs],
            scalars=[symbols[var] for var in launch.scalars],
            outputs=[tensor(each) for each in launch.outputs],
            arithmetic=replaced(launch.arithmetic, point),
        )
