"""Operators on `nn.Tensor`s, with TVM's signatures. `name` is for the result's variable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Scalar
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.types import Dim
from tvmscript.nn.calls import (
    debug_func,
    extern,
    print_,
    tensor_expr_op,
    tensor_ir_inplace_op,
    tensor_ir_op,
)
from tvmscript.nn.functional import (
    conv1d,
    conv1d_transpose,
    conv2d,
    conv3d,
    get_timestep_embedding,
    group_norm,
    interpolate,
    layer_norm,
    rms_norm,
    scaled_dot_product_attention,
)
from tvmscript.nn.sampling import (
    multinomial_from_uniform,
    renormalize_top_p_top_k_prob,
    sample_top_p_top_k_from_sorted_prob,
)
from tvmscript.nn.tensor import (
    Operand,
    Tensor,
    apply,
    as_expr,
    combine,
    converted,
    get_default_dtype,
    wrap_nested,
)
from tvmscript.parser.namespaces import OPERATORS as R

__all__ = [
    "IntExpr", "Tensor", "add", "arange", "argsort", "astype", "broadcast_to", "ccl_allgather",
    "ccl_allreduce", "ccl_broadcast_from_worker0", "chunk", "concat", "conv1d", "conv1d_transpose",
    "conv2d", "conv3d", "cumsum", "debug_func", "divide", "empty", "equal", "exp", "extern",
    "floor", "full", "gelu", "get_default_dtype", "get_timestep_embedding", "greater",
    "greater_equal", "group_norm", "interpolate", "layer_norm", "less", "less_equal", "log",
    "matmul", "max", "maximum", "min", "minimum", "multinomial_from_uniform", "multiply",
    "negative", "not_equal", "ones", "pad", "permute", "permute_dims", "prelu", "print_", "relu",
    "relu6", "renormalize_top_p_top_k_prob", "repeat", "reshape", "rms_norm",
    "sample_top_p_top_k_from_sorted_prob", "scaled_dot_product_attention", "sigmoid", "silu",
    "softmax", "softplus", "sort", "split", "sqrt", "square", "squeeze", "subtract", "sum", "take",
    "tanh", "tensor_expr_op", "tensor_ir_inplace_op", "tensor_ir_op", "topk", "triu", "unsqueeze",
    "where", "wrap_nested", "zeros",
]  # fmt: skip

IntExpr: TypeAlias = Dim
_Axes: TypeAlias = int | Sequence[int] | None
_Operator: TypeAlias = Callable[..., Expr]


def _named(function: Callable[..., Tensor], operator: _Operator) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = operator.__name__
    function.__doc__ = operator.__doc__
    return function


def _unary(operator: _Operator, default_name: str = "") -> Callable[..., Tensor]:
    def function(x: Tensor, name: str = default_name or operator.__name__) -> Tensor:
        return apply(name, operator, x)

    return _named(function, operator)


def _binary(operator: _Operator, default_name: str = "") -> Callable[..., Tensor]:
    def function(a: Operand, b: Operand, name: str = default_name or operator.__name__) -> Tensor:
        return combine(name, operator, a, b)

    return _named(function, operator)


def _reduction(operator: _Operator) -> Callable[..., Tensor]:
    def function(
        x: Tensor, axis: _Axes = None, keepdims: bool = False, name: str = operator.__name__
    ) -> Tensor:
        return apply(name, operator, x, axis, keepdims)

    return _named(function, operator)


def _filled(operator: _Operator) -> Callable[..., Tensor]:
    def function(
        shape: Sequence[Dim], dtype: DTypeLike = "float32", name: str = operator.__name__
    ) -> Tensor:
        return apply(name, operator, shape, dtype)

    return _named(function, operator)


exp, log, floor, sqrt, square = map(_unary, (R.exp, R.log, R.floor, R.sqrt, R.square))
relu, relu6, silu = map(_unary, (R.nn.relu, R.nn.relu6, R.nn.silu))
sigmoid, tanh, negative = _unary(R.sigmoid), _unary(R.tanh), _unary(R.negative, "neg")
add, subtract, divide = map(_binary, (R.add, R.subtract, R.divide))
multiply = _binary(R.multiply, "mul")
less, less_equal, equal = map(_binary, (R.less, R.less_equal, R.equal))
greater, greater_equal, not_equal = map(_binary, (R.greater, R.greater_equal, R.not_equal))
sum, max, min = map(_reduction, (R.sum, R.max, R.min))
zeros, ones = _filled(R.zeros), _filled(R.ones)
astype = converted


def maximum(x1: Operand, x2: Operand, name: str = "maximum") -> Tensor:
    return combine(name, R.maximum, x1, x2)


def minimum(x1: Operand, x2: Operand, name: str = "minimum") -> Tensor:
    return combine(name, R.minimum, x1, x2)


def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Tensor:
    return apply(name, R.where, condition.astype("bool"), x1, x2)


def matmul(
    a: Tensor, b: Tensor, out_dtype: DTypeLike | None = None, name: str = "matmul"
) -> Tensor:
    return apply(name, R.matmul, a, b, out_dtype)


# Activations


def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    if approximate not in (None, "none", "tanh"):
        raise ValueError(f'approximate must be None or "tanh", not {approximate!r}')
    return apply(name, R.nn.gelu_tanh if approximate == "tanh" else R.nn.gelu, x)


def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    return apply(name, R.nn.softmax, x, axis)


def softplus(
    x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus"
) -> Tensor:
    return apply(name, R.nn.softplus, x, beta, threshold)


def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    return apply(name, R.nn.prelu, x, alpha)


# New tensors


def full(
    shape: Sequence[Dim], fill_value: Operand, dtype: DTypeLike = "float32", name: str = "full"
) -> Tensor:
    value = fill_value.value if isinstance(fill_value, IntImm | FloatImm) else fill_value
    fill = value if isinstance(value, Tensor | Expr) else relax.const(value, dtype)
    return apply(name, R.full, shape, fill, dtype)


def empty(shape: Sequence[Dim], dtype: DTypeLike = "float32", name: str = "empty") -> Tensor:
    """A tensor for a kernel to fill in place."""
    return apply(name, R.builtin.alloc_tensor, shape, dtype, 0)


def arange(
    start: Scalar,
    end: Scalar | None = None,
    step: Scalar = 1,
    dtype: DTypeLike | None = "float32",
    name: str = "arange",
) -> Tensor:
    return apply(name, R.arange, start, end, step, dtype)


# Shapes and positions


def reshape(x: Tensor, shape: Sequence[Dim], name: str = "reshape") -> Tensor:
    return apply(name, R.reshape, x, shape)


def broadcast_to(x: Tensor, shape: Sequence[Dim], name: str = "broadcast_to") -> Tensor:
    return apply(name, R.broadcast_to, x, shape)


def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    return apply(name, R.expand_dims, x, dim)


def squeeze(x: Tensor, axis: _Axes = -1, name: str = "squeeze") -> Tensor:
    return apply(name, R.squeeze, x, axis)


def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    # TVM names a linear layer's transposed weight after the product that it is for.
    own = getattr(as_expr(x), "name", "")
    default = own.replace("linear", "matmul") if "linear" in own else "permute_dims"
    return apply(name or default, R.permute_dims, x, axes)


def permute(x: Tensor, axes: Sequence[int] | None, name: str = "permute") -> Tensor:
    return permute_dims(x, axes, name)


def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    return apply(name, R.repeat, x, repeats, axis)


def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    return apply(name, R.concat, as_expr(x), dim)


def split(
    ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0, name: str = "split"
) -> tuple[Tensor, ...]:
    return wrap_nested(R.split(as_expr(ary), indices_or_sections, axis), name)


def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> tuple[Tensor, ...]:
    return split(x, chunks, dim, name)


def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    return apply(name, R.take, x, indices, axis)


def triu(x: Tensor, diagonal: Dim = 0, name: str = "triu") -> Tensor:
    return apply(name, R.triu, x, diagonal)


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad"
) -> Tensor:
    """`pad` has the widths before and after each axis, from the first axis on."""
    return apply(name, R.nn.pad, x, pad, mode, value)


# Along an axis


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    exclusive: bool | None = None,
    name: str = "cumsum",
) -> Tensor:
    return apply(name, R.cumsum, data, axis, dtype, bool(exclusive))


def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    return apply(name, R.sort, x, axis, descending)


def argsort(
    data: Tensor,
    axis: int = -1,
    descending: bool = False,
    dtype: DTypeLike = "int32",
    name: str = "argsort",
) -> Tensor:
    return apply(name, R.argsort, data, axis, descending, dtype)


def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: DTypeLike = "int32",
    name: str = "topk",
) -> Tensor | tuple[Tensor, Tensor]:
    return wrap_nested(R.topk(as_expr(data), k, axis, ret_type, largest, dtype), name)


# Among workers


def ccl_allreduce(
    x: Tensor, op_type: str = "sum", in_group: bool = True, name: str = "ccl_allreduce"
) -> Tensor:
    return apply(name, R.ccl.allreduce, x, op_type, in_group)


def ccl_allgather(x: Tensor, num_workers: int, name: str = "ccl_allgather") -> Tensor:
    return apply(name, R.ccl.allgather, x, num_workers)


def ccl_broadcast_from_worker0(x: Tensor, name: str = "broadcast_from_worker") -> Tensor:
    return apply(name, R.ccl.broadcast_from_worker0, x)
