"""The operators whose arguments are graphs: branches, loops and regions."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers import control_flow, loops
from tvmscript.importers.arrays import Array
from tvmscript.importers.torch.table import Scalar, Subgraph, Value, converts, tensor
from tvmscript.ir.dtype import BOOL, INT64
from tvmscript.ir.types import Dim


def _tensors(values: Sequence[Value]) -> list[Array]:
    """An integer leaves a branch or a round as a tensor."""
    return [each if isinstance(each, Array) else tensor(each, INT64) for each in values]  # type: ignore[arg-type]


@converts("higher_order.cond")
def _cond(test: Scalar, then: Subgraph, otherwise: Subgraph, operands: Sequence[Value]) -> Value:
    return control_flow.conditional(  # type: ignore[return-value]
        tensor(test, BOOL),
        lambda: _tensors(then(*operands)),
        lambda: _tensors(otherwise(*operands)),
    )


@converts("higher_order.while_loop")
def _while_loop(
    test: Subgraph, body: Subgraph, carried: Sequence[Value], others: Sequence[Value]
) -> Value:
    def goes_on(state: Sequence[Array]) -> Array:
        return _tensors(test(*state, *others))[0].astype(BOOL)

    def one_round(_: Dim, state: Sequence[Array]) -> tuple[Array, list[Array]]:
        after = _tensors(body(*state, *others))
        return goes_on(after), after

    first = _tensors(carried)
    return loops.loop(one_round, first, condition=goes_on(first))  # type: ignore[arg-type, return-value]


@converts("higher_order.wrap_with_set_grad_enabled")
def _region(_: bool, body: Subgraph, *operands: Value) -> Value:
    return body(*operands)
