"""Weights that are tied to an embedding, of which an exporter has stored a transposed copy."""

from __future__ import annotations

from collections.abc import Iterator

from tvmscript import te
from tvmscript.backend.graph.constants import constant_array, constant_data
from tvmscript.backend.graph.graph import Graph
from tvmscript.backend.graph.indexing import estimate
from tvmscript.backend.graph.stages import Stage, Step
from tvmscript.backend.graph.storage import is_direct

_LARGE = 1 << 18  # Elements.
_ROWS_AT_ONCE = 128  # Whose transposed copy stays in a cache while they are compared.


def tie_weights(graph: Graph) -> Graph:
    """Read the table in place of its copy, which then need not be kept."""
    ties = dict(_ties(graph))

    def tied(step: Step) -> Step:
        for copy, table in ties.items():
            if isinstance(step, Stage) and any(load.tensor is copy for load in step.loads):
                step = step.with_loads(copy, lambda load: table[load.indices[::-1]])  # noqa: B023
        return step

    return graph.with_steps(map(tied, graph.steps)) if ties else graph


def _ties(graph: Graph) -> Iterator[tuple[te.Tensor, te.Tensor]]:
    """Each copy, and its table."""
    loads = [
        load
        for stage in graph.stages
        for load in stage.loads
        if load.tensor.ndim == 2 and constant_data(load.tensor)
        if estimate(load.tensor.shape) >= _LARGE
    ]
    tables = dict.fromkeys(load.tensor for load in loads if not is_direct(load))
    for copy in dict.fromkeys(load.tensor for load in loads if load.tensor not in tables):
        yield from ((copy, table) for table in tables if _is_transposed(copy, table))


def _is_transposed(copy: te.Tensor, table: te.Tensor) -> bool:
    if copy.dtype is not table.dtype or tuple(copy.shape) != tuple(table.shape)[::-1]:
        return False
    columns, rows = constant_array(copy).T, constant_array(table)
    parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
    return all(columns[part].tobytes() == rows[part].tobytes() for part in parts)
