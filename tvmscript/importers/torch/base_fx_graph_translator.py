"""What a function of `custom_convert_map` is given. The names are TVM's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import torch
from torch import fx

from tvmscript.builder import BlockBuilder
from tvmscript.importers.arrays import Array
from tvmscript.importers.builder import current
from tvmscript.importers.torch.graphs import Walk
from tvmscript.importers.torch.signatures import expression
from tvmscript.importers.torch.table import Value
from tvmscript.importers.torch.tensors import dtype_of
from tvmscript.ir.core import Expr, TupleType, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import ShapeExpr, TensorType

Argument: TypeAlias = "Expr | float | str | Sequence[Argument] | Mapping[str, Argument] | None"
CustomConverter: TypeAlias = "Callable[[fx.Node, BaseFXGraphImporter], Expr | Sequence[Expr]]"


class _Environment(Mapping[fx.Node, Argument]):
    """Relax's values for the nodes so far. A weight is bound only if it is asked for."""

    def __init__(self, values: Mapping[fx.Node, Value]) -> None:
        self._values = values

    def __getitem__(self, node: fx.Node) -> Argument:
        value = self._values[node]
        return value if isinstance(value, int | float | None) else expression(value)

    def __iter__(self) -> Iterator[fx.Node]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class BaseFXGraphImporter:
    block_builder: BlockBuilder
    env: Mapping[fx.Node, Argument]

    def retrieve_args(self, node: fx.Node) -> Sequence[Argument]:
        """`node.args`, with Relax's values in place of nodes."""
        return fx.map_arg(node.args, self.env.__getitem__)

    @staticmethod
    def shape_of(tensor: Expr | torch.Tensor) -> ShapeExpr | torch.Size:
        if isinstance(tensor, torch.Tensor):
            return tensor.shape
        if not isinstance(ty := getattr(tensor, "ty", None), TensorType) or ty.dims is None:
            raise IRError("argument-type", f"expected a tensor of known shape, not {tensor!r}")
        return ShapeExpr(ty.dims)

    def _custom(self, convert: CustomConverter, node: fx.Node, walk: Walk) -> Value:
        self.block_builder, self.env = current().block_builder, _Environment(walk.values)
        return _value(convert(node, self), node.meta.get("val"), walk)


def _value(result: Argument, example: object, walk: Walk) -> Value:
    """What a user's function gave. Where Relax cannot tell its shape, PyTorch's is taken."""
    builder = current()
    if isinstance(result, Expr):
        result = builder.block_builder.normalize(result)
        if isinstance(result.ty, TupleType):
            whole = builder.block_builder.emit(result, builder.hint)
            result = [whole[at] for at in range(len(result.ty.fields))]
    if isinstance(example, tuple | list) and isinstance(result, tuple | list):
        return [_value(*pair, walk) for pair in zip(result, example)]
    if not isinstance(example, torch.Tensor | tuple | list):
        return result  # type: ignore[return-value]
    if not (isinstance(result, Expr) and isinstance(example, torch.Tensor)):
        wanted = "a tensor" if isinstance(example, torch.Tensor) else "a tuple"
        raise IRError("argument-type", f"its function must give {wanted}, not {result!r}")
    if not isinstance(result, Var):
        result = builder.block_builder.emit(result, builder.hint)
    if not (isinstance(ty := result.ty, TensorType) and ty.dims is not None and ty.dtype):
        dims = [builder.symbol("size") if dim is None else dim for dim in walk.shape_of(example)]
        stated = TensorType(dims, dtype_of(example.dtype))
        result = builder.block_builder.match_cast(result, stated, builder.hint)
    return Array.of(result)
