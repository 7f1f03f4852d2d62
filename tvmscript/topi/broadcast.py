"""Functions of two tensors or scalars, which broadcast and are converted to a common dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, overload

from tvmscript import te
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.node import Node
from tvmscript.ir.prim import Add
from tvmscript.ir.traversal import rewrite
from tvmscript.ir.types import Dim
from tvmscript.te.tensor import ProducerLoad
from tvmscript.topi.operators import as_tensor, named, result


class Binary(Protocol):
    @overload
    def __call__(self, lhs: te.Tensor, rhs: te.Tensor | Scalar) -> te.Tensor: ...
    @overload
    def __call__(self, lhs: Scalar, rhs: te.Tensor) -> te.Tensor: ...
    @overload
    def __call__(self, lhs: Scalar, rhs: Scalar) -> Expr: ...


def _element(value: te.Tensor | Scalar) -> Scalar:
    return value[[0] * value.ndim] if isinstance(value, te.Tensor) else value


def _binary(name: str) -> Binary:
    def function(lhs: te.Tensor | Scalar, rhs: te.Tensor | Scalar) -> te.Tensor | Expr:
        dtype = scalars.binary(Add, _element(lhs), _element(rhs)).dtype
        a, b = (
            each.astype(dtype) if isinstance(each, te.Tensor) else scalars.cast(each, dtype)
            for each in (lhs, rhs)
        )
        if isinstance(a, te.Tensor) or isinstance(b, te.Tensor):
            return result(name, a, b)
        whole = result(name, as_tensor(a, dtype), b)
        return _inlined(whole[()])

    return named(function, name, name)  # type: ignore[return-value]


def _inlined(element: Expr) -> Expr:
    """An element of a tensor of rank 0 that reads no input, as a formula of its own."""

    def rule(part: Node) -> Node:
        op = part.tensor.op if isinstance(part, ProducerLoad) and not part.indices else None
        return _inlined(op.body) if isinstance(op, te.ComputeOp) and not op.reduce_axis else part

    return rewrite(element, rule)


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
divide = _binary("divide")
floor_divide = _binary("floor_divide")
mod = _binary("mod")
floor_mod = _binary("floor_mod")
power = _binary("power")
maximum = _binary("maximum")
minimum = _binary("minimum")
atan2 = _binary("atan2")
log_add_exp = _binary("log_add_exp")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")


def broadcast_to(data: te.Tensor, shape: Sequence[Dim]) -> te.Tensor:
    return result("broadcast_to", data, shape)
