"""Tensors, and the operations that compute them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

from tvmscript.aliases import late_attributes
from tvmscript.ir import late, scalars
from tvmscript.ir.buffer import Buffer, Range
from tvmscript.ir.core import Arithmetic, Expr, PrimType, Scalar, Var, prim_type
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs, derived, node
from tvmscript.ir.prim import Add, FloatImm, IntImm, Max, Min, PrimExpr
from tvmscript.ir.tir import CommReducer, Evaluate, IterVar, Stmt
from tvmscript.ir.traversal import outside_variables, post_order, substitute
from tvmscript.ir.types import Dim, Dims, as_dim, dim_expr
from tvmscript.te.broadcasting import broadcast_indices, broadcast_shape
from tvmscript.tir.access import new_buffer
from tvmscript.tir.builder import Builder

Index: TypeAlias = Arithmetic | int  # A `Dim`, or an axis that stands for its variable.
ShapeLike: TypeAlias = Sequence[Index] | Index  # A lone extent is a shape of rank 1.
Output: TypeAlias = tuple[Dims, str]  # The shape and the dtype of a result.
_Operator: TypeAlias = Callable[["Tensor", "Tensor | Scalar"], "Tensor"]


def _apply(symbol: str, *operands: Tensor | Scalar | DataType) -> Tensor:
    return elementwise(lambda *values: late.apply_operator(symbol, *values), *operands)


def _operator_methods(symbol: str) -> tuple[_Operator, _Operator]:
    """The methods for Python's operator `symbol`: the forward and the reflected one."""
    return lambda a, b: _apply(symbol, a, b), lambda a, b: _apply(symbol, b, a)


class Tensor:
    """A result of `op`. Indexing gives an element; arithmetic broadcasts, as NumPy's does."""

    broadcasts_scalars = True
    __iter__ = None

    def __init__(self, op: Operation, shape: Iterable[Index], dtype: str, index: int = 0) -> None:
        self.op, self.value_index = op, index
        self.shape: Dims = tuple(map(as_dim, shape))
        self.dtype = DataType(dtype)

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Index | Sequence[Index]) -> Expr:
        indices = key if isinstance(key, tuple | list) else (key,)
        if 0 < len(indices) < self.ndim:
            return _PartialIndex(self, tuple(indices))  # type: ignore[return-value]
        if len(indices) != self.ndim:
            raise self.index_count_error(len(indices))
        if isinstance(self.op, ComputeOp) and isinstance(self.op.body, IntImm | FloatImm):
            return self.op.body  # So that a lowering can see, say, that an exponent is 2.
        return ProducerLoad(self, tuple([dim_expr(as_dim(index)) for index in indices]))

    def index_count_error(self, count: int) -> IRError:
        message = f"{self.name} has {self.ndim} dimensions, but {count} are indexed"
        return IRError("index-count", message)

    def __call__(self, *indices: Index) -> Expr:
        return self[indices]

    def astype(self, dtype: str) -> Tensor:
        return self if self.dtype == dtype else _apply("astype", self, DataType(dtype))

    __add__, __radd__ = _operator_methods("+")
    __sub__, __rsub__ = _operator_methods("-")
    __mul__, __rmul__ = _operator_methods("*")
    __truediv__, __rtruediv__ = _operator_methods("/")

    def __neg__(self) -> Tensor:
        return _apply("negate", self)

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype!r})"


class _PartialIndex(Arithmetic):
    """`A[i]`, on the way to `A[i][j]`."""

    __iter__ = None

    def __init__(self, tensor: Tensor, indices: tuple[Index, ...]) -> None:
        self._tensor, self._indices = tensor, indices

    def __getitem__(self, rest: Index | tuple[Index, ...]) -> Expr:
        return self._tensor[self._indices + (rest if isinstance(rest, tuple) else (rest,))]

    def as_expr(self) -> Expr:
        raise self._tensor.index_count_error(len(self._indices))


@node
class ProducerLoad(PrimExpr):
    """An element of a tensor expression."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    ty: PrimType = derived(lambda self: prim_type(self.tensor.dtype))


@node
class Reduce(PrimExpr):
    """`source` combined over every point of `axis`. It is the whole body of a `compute`."""

    combiner: CommReducer
    source: Expr
    axis: tuple[IterVar, ...]
    ty: PrimType = derived(lambda self: self.source.ty)

    @property
    def identity(self) -> Expr:
        return self.combiner.identity_element[0]

    @property
    def is_sum(self) -> bool:
        reducer, formula = self.combiner, self.combiner.result[0]
        sides = {*reducer.lhs, *reducer.rhs}
        is_plain = isinstance(formula, Add) and {formula.a, formula.b} == sides
        return is_plain and getattr(self.identity, "value", None) == 0

    @property
    def extreme(self) -> type[Min | Max] | None:
        """`Min` or `Max`, if that is all that it does."""
        reducer, formula = self.combiner, self.combiner.result[0]
        if isinstance(formula, Min | Max) and {formula.a, formula.b} == {
            *reducer.lhs,
            *reducer.rhs,
        }:
            return type(formula)
        return None

    def combine(self, accumulator: Expr, value: Expr) -> Expr:
        reducer = self.combiner
        return substitute(reducer.result[0], {reducer.lhs[0]: accumulator, reducer.rhs[0]: value})


@node
class UnstatedDim(Var):
    """A dimension that the program leaves unknown, and that lowering has given a name."""


@node
class Extent(UnstatedDim):
    """A dimension that depends on data: the value of the rank-0 tensor `source`."""

    # It is always given. The default is there because the fields before it have one.
    source: Tensor = None  # type: ignore[assignment]

    def __new__(cls, name: str, ty: PrimType, source: Tensor, is_size: bool = False) -> Extent:
        extent = cls.make(name, ty, is_size, source)
        if (collected := _extents.get()) is not None:
            collected.append(extent)
        return extent


_extents: ContextVar[list[Extent] | None] = ContextVar("extents", default=None)


@contextmanager
def collect_extents() -> Iterator[list[Extent]]:
    """Gather the `Extent`s that are made, which whoever runs the tensors must give values."""
    token = _extents.set(found := list[Extent]())
    try:
        yield found
    finally:
        _extents.reset(token)


def loads(root: object) -> list[ProducerLoad]:
    return [part for part in post_order(root, outside_variables) if type(part) is ProducerLoad]


_serials = itertools.count()


class Operation:
    """What computes one or more tensors."""

    name: str
    outputs: tuple[Tensor, ...]
    input_tensors: Sequence[Tensor] = ()
    axis: tuple[IterVar, ...]  # Only a `ComputeOp` has them, but `Tensor.op` may be any operation.
    serial: int  # An operation comes after all that it depends on, its dimensions included.

    def __new__(cls, *_: object, **__: object) -> Self:
        op = super().__new__(cls)
        op.serial = next(_serials)
        return op

    def output(self, index: int) -> Tensor:
        return self.outputs[index]


class PlaceholderOp(Operation):
    """An input. `value` has its elements if they are known."""

    def __init__(
        self, name: str, shape: Iterable[Index], dtype: str, value: TensorData | None = None
    ) -> None:
        self.name, self.value = name, value
        self.outputs = (Tensor(self, shape, dtype),)


class ComputeOp(Operation):
    """The element at `axis` is `body`. `attrs` are hints, which never change the values."""

    def __init__(
        self, name: str, axis: tuple[IterVar, ...], body: Expr, attrs: Attrs | None = None
    ) -> None:
        self.name, self.axis, self.body, self.attrs = name, axis, body, attrs or Attrs()
        self.outputs = (Tensor(self, [extent_of(each) for each in axis], body.dtype),)

    @property
    def reduce_axis(self) -> tuple[IterVar, ...]:
        return self.body.axis if isinstance(self.body, Reduce) else ()

    @cached_property
    def input_tensors(self) -> list[Tensor]:  # type: ignore[override]
        return list(dict.fromkeys(load.tensor for load in loads(self.body)))


class ProcedureOp(Operation):
    """Statements that fill `output_buffers` from `input_buffers`, where no formula would do."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Tensor],
        input_buffers: Sequence[Buffer],
        output_buffers: Sequence[Buffer],
        body: Stmt,
    ) -> None:
        self.name, self.input_tensors, self.body = name, tuple(inputs), body
        self.input_buffers, self.output_buffers = tuple(input_buffers), tuple(output_buffers)
        self.outputs = tuple(
            Tensor(self, buffer.shape, buffer.dtype, index)
            for index, buffer in enumerate(output_buffers)
        )


def extent_of(axis: IterVar) -> Dim:
    assert axis.dom is not None
    return as_dim(axis.dom.extent)


def var(name: str = "tindex", dtype: str = "int32") -> Var:
    """A symbolic size."""
    return Var(name, DataType(dtype))


def const(value: float, dtype: str = "int32") -> Expr:
    return scalars.constant(value, dtype)


def _as_shape(shape: ShapeLike) -> Dims:
    if isinstance(shape, Sized) and isinstance(shape, Iterable):
        return tuple(map(as_dim, shape))
    return (as_dim(shape),)


def placeholder(shape: ShapeLike, dtype: str | None = None, name: str = "placeholder") -> Tensor:
    """An input tensor; float32 unless `dtype` says otherwise."""
    return PlaceholderOp(name, _as_shape(shape), dtype or "float32").outputs[0]


def new_axis(name: str, extent: Index, kind: int = IterVar.DataPar, start: Index = 0) -> IterVar:
    domain = Range(dim_expr(as_dim(start)), dim_expr(as_dim(extent)))
    return IterVar(domain, Var(name, INT64), kind)


@overload
def compute(
    shape: ShapeLike,
    fcompute: Callable[..., Scalar],
    name: str = ...,
    tag: str = ...,
    attrs: Mapping[str, object] | None = ...,
    varargs_names: Sequence[str] | None = ...,
) -> Tensor: ...
@overload
def compute(
    shape: ShapeLike,
    fcompute: Callable[..., tuple[Scalar, ...] | list[Scalar]],
    name: str = ...,
    tag: str = ...,
    attrs: Mapping[str, object] | None = ...,
    varargs_names: Sequence[str] | None = ...,
) -> tuple[Tensor, ...]: ...
def compute(
    shape: ShapeLike,
    fcompute: Callable[..., Scalar | tuple[Scalar, ...] | list[Scalar]],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose element at `indices` is `fcompute(*indices)`, or a tuple of tensors if
    that is a tuple. `tag` is TVM's, and has no effect."""
    dims, code = _as_shape(shape), getattr(fcompute, "__code__", None)
    names = (*(code.co_varnames[: code.co_argcount] if code else ()), *(varargs_names or ()))
    axis = tuple(
        new_axis(names[position] if position < len(names) else f"i{position}", extent)
        for position, extent in enumerate(dims)
    )
    result = fcompute(*(each.var for each in axis))
    if isinstance(result, tuple | list):
        return tuple(
            _computed(f"{name}_v{at}", axis, each, attrs) for at, each in enumerate(result)
        )
    return _computed(name, axis, result, attrs)


def _computed(
    name: str, axis: tuple[IterVar, ...], formula: Scalar, attrs: Mapping[str, object] | None
) -> Tensor:
    body = scalars.scalar(formula)
    if any(type(part) is Reduce and part is not body for part in post_order(body)):
        hint = "compute the reduction as a tensor of its own"
        raise IRError("nested-reduction", "a reduction must be the whole body of a compute", hint)
    return ComputeOp(name, axis, body, Attrs(attrs or ())).outputs[0]


def elementwise(
    formula: Callable[..., Scalar], *operands: Tensor | Scalar | DataType, name: str = "compute"
) -> Tensor:
    """`formula` of the elements of the tensors among `operands`; the others pass as they are."""
    shape = broadcast_shape(*(each.shape for each in operands if isinstance(each, Tensor)))

    def element(*indices: Var) -> Scalar:
        return formula(*(
            each[broadcast_indices(each.shape, shape, indices)] if isinstance(each, Tensor)
            else each
            for each in operands
        ))  # fmt: skip

    return compute(shape, element, name)


_Writer: TypeAlias = Callable[..., None]  # It takes a `Builder` and a `Buffer` for each tensor.


@overload
def procedure(inputs: Sequence[Tensor], output: Output, /) -> Callable[[_Writer], Tensor]: ...
@overload
def procedure(
    inputs: Sequence[Tensor], first: Output, second: Output, /, *others: Output
) -> Callable[[_Writer], tuple[Tensor, ...]]: ...
def procedure(
    inputs: Sequence[Tensor], /, *outputs: Output
) -> Callable[[_Writer], Tensor | tuple[Tensor, ...]]:
    """Turn `write(builder, *input_buffers, *output_buffers)` into the tensors that it fills.

    Each of `outputs` is a shape and a dtype. A single result is not wrapped in a tuple.
    """

    def define(write: _Writer) -> Tensor | tuple[Tensor, ...]:
        described = [*((tensor.shape, tensor.dtype) for tensor in inputs), *outputs]
        names = write.__code__.co_varnames[1 : write.__code__.co_argcount]
        buffers = [
            new_buffer(names[at] if at < len(names) else "data", map(dim_expr, shape), dtype)
            for at, (shape, dtype) in enumerate(described)
        ]
        builder, count = Builder(), len(inputs)
        write(builder, *buffers)
        op = ProcedureOp(write.__name__, inputs, buffers[:count], buffers[count:], builder.finish())
        return op.outputs[0] if len(op.outputs) == 1 else op.outputs

    return define


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[[list[Buffer], list[Buffer]], Stmt | Expr],
    name: str = "extern",
    dtype: str | list[str] | tuple[str, ...] | None = None,
    tag: str = "",
) -> Any:
    """The tensor that the statement or call `fcompute(input_buffers, output_buffers)` fills; a
    list of them if `shape` is a list of shapes. The dtype defaults to that of the inputs."""
    is_several = isinstance(shape, tuple | list) and any(isinstance(s, tuple | list) for s in shape)
    shapes = [*map(_as_shape, shape if is_several else [shape])]
    if dtype is None:
        if len({tensor.dtype for tensor in inputs}) != 1:
            raise IRError(
                "bad-dtype", f"the inputs of {name} do not settle its dtype", "pass dtype"
            )
        dtype = inputs[0].dtype
    dtypes = dtype if isinstance(dtype, tuple | list) else [dtype] * len(shapes)
    given = [new_buffer(each.name, map(dim_expr, each.shape), each.dtype) for each in inputs]
    filled = [new_buffer(name, map(dim_expr, dims), each) for dims, each in zip(shapes, dtypes)]
    body = fcompute(given, filled)
    op = ProcedureOp(
        name, inputs, given, filled, body if isinstance(body, Stmt) else Evaluate(body)
    )
    return op.outputs[0] if len(filled) == 1 else list(op.outputs)


def producers_first(outputs: Iterable[Tensor]) -> list[Operation]:
    """The operations that `outputs` need, each after those that it reads."""
    order: dict[Operation, None] = {}
    stack = [(tensor.op, False) for tensor in reversed(list(outputs))]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            order[op] = None
        elif op not in order:
            stack.append((op, True))
            stack += [(tensor.op, False) for tensor in reversed(op.input_tensors)]
    return list(order)


if not TYPE_CHECKING:  # TVM's module of this name has more of its package's names.
    __getattr__ = late_attributes(__name__, {}, otherwise="te")
