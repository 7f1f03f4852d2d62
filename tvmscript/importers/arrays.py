"""The tensors that an importer's converters work with, and Relax's operators on them.

`R.exp(x)` here binds the call at once and gives an `Array`, whose dimensions are always known.
An operator of small known arrays is computed on the spot instead.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import zip_longest
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvmscript import arith
from tvmscript.importers import folding
from tvmscript.importers.builder import current
from tvmscript.ir import relax, scalars
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.types import Dim, Dims, ShapeExpr, TensorType, as_dim
from tvmscript.ops import DECLARED, PUBLIC, inference
from tvmscript.runtime import numerics

ENDLESS = (1 << 63) - 1  # The end of a slice that goes all the way.

Operand: TypeAlias = "Array | float"
Index: TypeAlias = "Dim | slice | EllipsisType | None"


def _forward(name: str) -> Callable[[Array, Operand], Array]:
    return lambda self, other: apply(name, self, other)[0]


def _reflected(name: str) -> Callable[[Array, Operand], Array]:
    return lambda self, other: apply(name, other, self)[0]


class Array:
    """A tensor of the model. `known` has its elements if they are numbers or symbolic scalars
    that are known as it is imported. Nothing is emitted for such an array unless `expr` is used."""

    __array_ufunc__ = None

    def __init__(
        self, ty: TensorType, source: Expr | Callable[[], Expr], known: np.ndarray | None = None
    ) -> None:
        assert ty.dims is not None and ty.dtype is not None
        self._dims, self.dtype, self._source, self.known = ty.dims, ty.dtype, source, known
        self.may_fold = known is not None

    @staticmethod
    def of(tensor: Expr) -> Array:
        """A variable or a constant, whose shape and dtype are known."""
        assert isinstance(tensor.ty, TensorType)
        known = tensor.value.numpy() if isinstance(tensor, relax.Constant) else None
        return Array(tensor.ty, tensor, known)

    @property
    def shape(self) -> Dims:
        return current().current_dims(self._dims)

    @property
    def type(self) -> TensorType:
        """For the checks in `ops.rules`."""
        return TensorType(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self._dims)

    @property
    def size(self) -> Dim:
        return current().simplified(arith.product(self.shape))

    @property
    def numbers(self) -> np.ndarray | None:
        """The elements, if they are constants."""
        return None if self.known is None or folding.is_symbolic(self.known) else self.known

    @property
    def variable(self) -> Var | None:
        """The variable that holds the array, if it was computed."""
        return self._source if isinstance(self._source, Var) else None

    @property
    def expr(self) -> Expr:
        """The Relax value, with the type that `shape` says."""
        builder = current()
        found = builder.scope.bound.get(self, self._source)
        tensor = found if isinstance(found, Expr) else found()
        if (dims := builder.current_dims(tensor.shape)) is not tensor.shape:
            tensor = builder.with_dims(tensor, dims)
        if tensor is not found:
            builder.scope.bound[self] = tensor
        return tensor

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor of shape {self._dims}>"

    def __bool__(self) -> bool:
        raise TypeError("an Array has no truth value; compare it with None, or use its `numbers`")

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __mod__ = _forward("floor_divide"), _forward("floor_mod")
    __pow__, __matmul__ = _forward("power"), _forward("matmul")
    __and__, __or__ = _forward("bitwise_and"), _forward("bitwise_or")
    __lshift__, __rshift__ = _forward("left_shift"), _forward("right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")

    def __neg__(self) -> Array:
        return R.negative(self)

    def __invert__(self) -> Array:
        return R.logical_not(self) if self.dtype is BOOL else R.bitwise_not(self)

    def astype(self, dtype: str) -> Array:
        return self if self.dtype == dtype else R.astype(self, dtype)

    def has_shape(self, dims: Sequence[Dim]) -> bool:
        return len(dims) == self.ndim and all(map(is_equal, self.shape, dims))

    def with_shape(self, dims: Sequence[Dim]) -> Array:
        """The array, which the program checks to have the shape `dims`."""
        return self if self.has_shape(dims) else Array.of(current().with_dims(self.expr, dims))

    def reshape(self, *dims: Dim) -> Array:
        """One of `dims` may be -1. A 0 is just that."""
        new = _resolved(self.shape, tuple(map(current().simplified, dims)))
        _note_implied_equalities(self.shape, new)
        new = tuple(map(current().size, new))
        return self if self.has_shape(new) else _applied(PUBLIC["reshape"].call, (self, new))[0]  # type: ignore[attr-defined]

    def transpose(self, *axes: int) -> Array:
        is_same = list(axes) == list(range(self.ndim))
        return self if is_same else R.permute_dims(self, axes)

    def moveaxis(self, source: int, destination: int) -> Array:
        order = [axis for axis in range(self.ndim) if axis != source % self.ndim]
        order.insert(destination % self.ndim, source % self.ndim)
        return self.transpose(*order)

    def broadcast_to(self, dims: Sequence[Dim]) -> Array:
        sizes = tuple(map(current().size, dims))
        return self if self.has_shape(sizes) else R.broadcast_to(self, sizes)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> Array:
        """NumPy's basic indexing."""
        parts = list(key) if isinstance(key, tuple) else [key]
        named = sum(part is not None and part is not ... for part in parts)
        at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = [slice(None)] * (self.ndim - named)
        result, old = self, [part for part in parts if part is not None]
        slices = {axis: part for axis, part in enumerate(old) if isinstance(part, slice)}
        result = sliced(result, slices)
        for axis, part in reversed(list(enumerate(old))):
            if isinstance(part, int | Expr):
                result = R.take(result, scalar(part), axis)
        kept = [part for part in parts if part is None or isinstance(part, slice)]
        new = [axis for axis, part in enumerate(kept) if part is None]
        return R.expand_dims(result, new) if new else result


# Making arrays


def constant(value: ArrayLike, dtype: str | None = None, name: str = "") -> Array:
    """An array that nobody will change. With a `name`, it is bound to that before its first use."""
    array = np.asarray(value)
    array = array if dtype is None else numerics.cast(array, DataType(dtype))
    tensor = relax.Constant(TensorData.of_array(array, copy=False))
    if not name:
        return Array.of(tensor)
    ty = TensorType(tensor.value.shape, tensor.value.dtype)
    return Array(ty, lambda: current().block_builder.emit(tensor, name), tensor.value.numpy())


def vector(dims: Sequence[Dim]) -> Array:
    """Integers, which may be symbolic, as a vector of int64."""
    elements = (scalars.cast(current().simplified(dim), INT64) for dim in dims)
    return _from_known(folding.array_of(elements, (len(dims),), INT64), INT64)


def scalar(value: Dim) -> Array:
    return vector([value]).reshape()


def _from_known(
    known: np.ndarray, dtype: DataType, otherwise: Callable[[], Expr] | None = None
) -> Array:
    """`otherwise` computes the array when the program runs."""
    if not folding.is_symbolic(known):
        return constant(known)

    def as_tensor() -> Expr:
        builder = current()
        if otherwise is not None and not dtype.is_integer:
            return otherwise()
        values = [builder.simplified(as_dim(each)) for each in known.flat]
        # A shape has no negative dimension.
        if all(builder.facts.can_prove(value >= 0) for value in values):
            flat = _emitted("shape_to_tensor", ShapeExpr(values))
        else:
            parts = ([scalars.maximum(value * sign, 0) for value in values] for sign in (1, -1))
            flat = R.subtract(*(_emitted("shape_to_tensor", ShapeExpr(part)) for part in parts))
        return flat.reshape(*known.shape).astype(dtype).expr

    return Array(TensorType(known.shape, dtype), as_tensor, known)


def _emitted(name: str, operand: Expr) -> Array:
    return Array.of(current().emit(PUBLIC[name](operand))[0])  # type: ignore[arg-type]


# Shapes


def is_equal(a: Dim, b: Dim) -> bool:
    """Whether two dimensions are known to be equal."""
    return a is b or current().facts.can_prove_equal(a, b)


def broadcast_shape(*shapes: Sequence[Dim]) -> Dims:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(reduce(current().broadcast, column) for column in columns)[::-1]


def broadcastable(*arrays: Array, core: int = 0) -> list[Array]:
    """`arrays` such that Relax can tell the shape that they broadcast to, which it cannot where two
    symbolic dimensions meet. The last `core` axes are left alone."""
    shapes = [array.shape[: max(array.ndim - core, 0)] for array in arrays]
    if all(type(dim) is int for shape in shapes for dim in shape):
        return list(arrays)
    full, results = broadcast_shape(*shapes), []
    for array, shape in zip(arrays, shapes):
        pairs = zip(shape, full[len(full) - len(shape) :])
        wanted = [own if is_equal(own, 1) else dim for own, dim in pairs]
        results.append(array.broadcast_to([*wanted, *array.shape[len(shape) :]]))
    return results


def _uncancelled(old: Sequence[Dim], new: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Both without the symbolic dimensions that they share."""
    left, right = list(old), list[Dim]()
    for dim in new:
        same = [at for at, own in enumerate(left) if isinstance(own, Expr) and is_equal(own, dim)]
        if same:
            del left[same[0]]
        else:
            right.append(dim)
    return left, right


def _resolved(old: Dims, new: Dims) -> Dims:
    """`new` with what is left of the elements in place of -1."""
    open_axes = [at for at, dim in enumerate(new) if type(dim) is int and dim < 0]
    if not open_axes:
        return new
    at = open_axes[0]
    if len(open_axes) > 1 or new[at] != -1:
        raise IRError("negative-dimension", f"a tensor cannot be reshaped to {new}")
    left, right = _uncancelled(old, new[:at] + new[at + 1 :])
    if is_equal(divisor := arith.product(right), 0):
        raise IRError("shape-mismatch", f"-1 could be any size in the shape {new}")
    return (*new[:at], current().simplified(arith.product(left) // divisor), *new[at + 1 :])


def _note_implied_equalities(old: Dims, new: Dims) -> None:
    """A reshape keeps the number of elements, which may show that two names are one size."""
    builder, (left, right) = current(), _uncancelled(old, new)
    fixed = [math.prod(dim for dim in side if isinstance(dim, int)) for side in (left, right)]
    before, after = ([dim for dim in side if isinstance(dim, Expr)] for side in (left, right))
    if fixed[0] != fixed[1] or not fixed[0] or len(before) != len(after):
        return
    pairs = list(zip(before, after))
    sides = (pairs, [pair[::-1] for pair in pairs])
    if len(pairs) == 1 or any(all(builder.is_broadcast_of(*p) for p in side) for side in sides):
        for pair in pairs:
            builder.note_equal(*pair)


def sliced(x: Array, slices: Mapping[int, slice]) -> Array:
    """`x` with Python's `slices`, whose parts may be symbolic, along some axes."""
    rows = []
    for axis, part in slices.items():
        step = 1 if part.step is None else part.step
        first, last = (-1, -ENDLESS) if isinstance(step, int) and step < 0 else (0, ENDLESS)
        start = first if part.start is None else part.start
        stop = last if part.stop is None else part.stop
        extent, facts = x.shape[axis], current().facts
        is_whole = is_equal(start, 0) and is_equal(step, 1)
        is_reversed = is_equal(start, -1) and is_equal(step, -1)
        if is_reversed and facts.can_prove(stop < -_largest(extent, stop)):
            x = R.flip(x, axis)
        elif not (is_whole and facts.can_prove(stop >= _largest(extent, stop))):
            if isinstance(extent, int) and isinstance(stop, int):
                stop = min(stop, extent)
            rows.append((axis, start, stop, step))
    if not rows:
        return x
    axes, starts, stops, steps = map(list, zip(*rows))
    is_dense = all(is_equal(step, 1) for step in steps)
    # Saying that the bounds hold keeps a minimum out of a symbolic dimension.
    is_inbound = any(isinstance(x.shape[axis], Expr) for axis in axes) and all(
        current().facts.can_prove((start >= 0) & (start <= stop) & (stop <= x.shape[axis]))
        and current().facts.can_prove(step > 0)
        for axis, start, stop, step in rows
    )
    result = R.strided_slice(x, axes, starts, stops, None if is_dense else steps, is_inbound)
    return result.with_shape(tuple(map(current().size, result.shape)))


def _largest(extent: Dim, stop: Dim) -> Dim:
    """Exporters write a huge number for the end of an axis of any length."""
    return 1 << 62 if isinstance(stop, int) and isinstance(extent, Expr) else extent


# Operators


def apply(name: str, *args: object, **attrs: object) -> list[Array]:
    """The results of `R.<name>`. Arrays stand for tensors. An elementwise operator also takes
    Python's numbers, and broadcasts symbolic dimensions."""
    construct = PUBLIC[name]
    declared = DECLARED.get(getattr(construct, "op", None))  # type: ignore[arg-type]
    if declared and folding.is_elementwise(declared) and name not in ("astype", "clip"):
        dtype = [arg for arg in args if isinstance(arg, Array)][-1].dtype
        args = tuple(broadcastable(*(as_array(arg, dtype) for arg in args)))  # type: ignore[arg-type]
    elif name == "matmul":
        a, b = args[:2]
        assert isinstance(a, Array) and isinstance(b, Array)
        if a.ndim and b.ndim:
            current().note_equal(a.shape[-1], b.shape[-2:][0])
        args = (*broadcastable(a, b, core=2), *args[2:])
    return _applied(construct, args, attrs)  # type: ignore[arg-type]


def as_array(value: Operand, dtype: DataType) -> Array:
    return value if isinstance(value, Array) else constant(value, dtype)


def _arrays_in(value: object) -> Iterator[Array]:
    if isinstance(value, Array):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _arrays_in(item)


def _with_exprs(value: object, expr_of: Callable[[Array], Expr]) -> object:
    if isinstance(value, tuple | list):
        return tuple(_with_exprs(item, expr_of) for item in value)
    return expr_of(value) if isinstance(value, Array) else value


def _applied(
    construct: Callable[..., Node], args: Sequence[object], attrs: Mapping[str, object] = {}
) -> list[Array]:
    def call_with(expr_of: Callable[[Array], Expr]) -> Expr:
        keywords = {key: _with_exprs(value, expr_of) for key, value in attrs.items()}
        call = construct(*(_with_exprs(arg, expr_of) for arg in args), **keywords)
        assert isinstance(call, Expr)
        return call

    def emitted() -> list[Var]:
        return current().emit(call_with(lambda array: array.expr))

    operands = list(_arrays_in([*args, *attrs.values()]))
    if all(
        x.may_fold and x.known is not None and x.known.size <= folding.MOST_NUMBERS
        for x in operands
    ):
        known: dict[Var, np.ndarray] = {}

        def stand_in(array: Array) -> Expr:
            assert array.known is not None
            known[var := Var("operand", TensorType(array.shape, array.dtype))] = array.known
            return var

        call = call_with(stand_in)
        if isinstance(call, relax.Call) and not any(isinstance(a, relax.Call) for a in call.args):
            call = call.replace(attrs=inference.attributes_of(call))
            call = call.replace(ty=inference.call_type(call, lambda _: True))
            if (results := folding.folded(call, known, current().facts)) is not None:
                types = getattr(call.ty, "fields", [call.ty])
                return [
                    _from_known(result, ty.dtype, partial(lambda at: emitted()[at], at))
                    for at, (result, ty) in enumerate(zip(results, types))
                ]
    return [Array.of(var) for var in emitted()]


class _Operators:
    """`R.nn.relu(x)` applies that operator. `R.split.each(...)` gives all of several results."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, part: str) -> _Operators:
        return _Operators(f"{self._name}.{part}".lstrip("."))

    def __call__(self, *args: object, **attrs: object) -> Array:
        return apply(self._name, *args, **attrs)[0]

    def each(self, *args: object, **attrs: object) -> list[Array]:
        return apply(self._name, *args, **attrs)


R = _Operators()
