"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers.arrays import Array, R, constant, scalar
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.control_flow import conditional
from tvmscript.importers.loops import loop, trip_count
from tvmscript.importers.onnx.table import Node, Subgraph, Value, converts
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, replaced


def _tensors(values: Sequence[Value]) -> list[Array]:
    if len(tensors := [each for each in values if isinstance(each, Array)]) != len(values):
        raise IRError("bad-model", "expected a tensor, not a sequence or an empty optional")
    return tensors


@converts("If")
def _if(condition: Array, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(conditional(_tensors([condition])[0], then_branch, else_branch))


@converts("Loop")
def _loop(*_: Value, body: Subgraph, node: Node) -> tuple[Value, ...]:
    limit, condition, *carried = [*node.inputs, None, None][: max(len(node.inputs), 2)]
    if (collected := len(body.proto.output) - 1 - len(carried)) < 0:
        raise IRError("bad-model", f"its body must give a condition and {len(carried)} values")
    trips = None if limit is None else trip_count(_tensors([limit])[0])
    first = None if condition is None else _tensors([condition])[0]
    # The two keep the rank that the body declares, which some exporters make 1.
    ranks = [len(each.type.tensor_type.shape.dim) for each in body.proto.input[:2]]

    def one_round(number: Dim, values: list[Value]) -> tuple[Array, list[Value]]:
        given = (x.reshape(*[1] * rank) for x, rank in zip((scalar(number), constant(True)), ranks))
        goes_on, *results = body(*given, *values)
        return _tensors([goes_on])[0], results

    return tuple(loop(one_round, carried, trips, first, collected))


def _each(given: Sequence[int] | None, count: int, name: str) -> Sequence[int]:
    if given is not None and len(given) != count:
        raise IRError("bad-model", f"{name} must have {count} elements, not {len(given)}")
    return given or [0] * count


@converts("Scan")
def _scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] | None = None,
    scan_input_directions: Sequence[int] | None = None,
    scan_output_axes: Sequence[int] | None = None,
    scan_output_directions: Sequence[int] | None = None,
    directions: Sequence[int] | None = None,
    node: Node,
) -> tuple[Value, ...]:
    is_batched = node.opset < 9
    if is_batched and inputs[0] is not None:
        raise IRError("unsupported", "the sequence_lens of opset 8 cannot be imported")
    tensors = _tensors(inputs[is_batched:])
    states = len(tensors) - num_scan_inputs
    if not 0 <= states < len(tensors) or (collected := len(body.proto.output) - states) < 0:
        raise IRError("bad-model", f"its inputs and body do not suit {num_scan_inputs} scan inputs")
    axes = _each(scan_input_axes, num_scan_inputs, "scan_input_axes")
    backwards = _each(scan_input_directions or directions, num_scan_inputs, "scan_input_directions")
    output_axes = _each(scan_output_axes, collected, "scan_output_axes")
    prepended = _each(scan_output_directions, collected, "scan_output_directions")

    def scan(given: list[Array]) -> list[Array]:
        scanned, trips = _of_one_length(given[states:], axes)

        def one_round(number: Dim, values: list[Value]) -> tuple[None, list[Value]]:
            places = (trips - 1 - number if is_back else number for is_back in backwards)
            rows = (R.take(x, scalar(at), axis) for (x, axis), at in zip(scanned, places))
            return None, body(*values, *rows)

        results = _tensors(loop(one_round, given[:states], trips, collected=collected))
        stacks = (R.flip(x, 0) if flip else x for x, flip in zip(results[states:], prepended))
        moved = (x.moveaxis(0, axis_of(axis, x.ndim)) for x, axis in zip(stacks, output_axes))
        return [*results[:states], *moved]

    if not is_batched:
        return tuple(scan(tensors))
    batches, size = _of_one_length(tensors, [0] * len(tensors))
    return tuple(
        loop(
            lambda at, _: (None, scan([x[at] for x, _ in batches])),
            [],
            size,
            collected=states + collected,
        )
    )


def _of_one_length(
    tensors: Sequence[Array], axes: Sequence[int]
) -> tuple[list[tuple[Array, int]], Dim]:
    """Each tensor with its axis, and the length that they all have along those."""
    axes = [axis_of(axis, x.ndim) for x, axis in zip(tensors, axes)]
    found = []
    for x, axis in zip(tensors, axes):
        dims = replaced(x.shape, axis, tensors[0].shape[axes[0]])
        found.append((checked_shape(x, dims), axis))
    return found, tensors[0].shape[axes[0]]
