"""Moving each element to where a function of its indices says."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmscript import arith, te
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.dtype import FLOAT32, INT32, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.node import Node
from tvmscript.ir.relax import Call, as_expr
from tvmscript.ir.tir import IndexMap
from tvmscript.ir.traversal import fold, substitute
from tvmscript.ir.types import Dim, Dims, TensorType, as_dim
from tvmscript.ops.declaration import operator
from tvmscript.ops.parameters import as_ints
from tvmscript.ops.procedures import independent
from tvmscript.ops.rules import require_rank, require_scalar, stated_dims, tensor_of
from tvmscript.ops.samples import case, f32, i32
from tvmscript.ops.sugar import typed
from tvmscript.ops.tensor.gather import require_indexable
from tvmscript.runtime import numerics
from tvmscript.tir import lambdas
from tvmscript.tir.builder import Builder

_ON_ARRAYS: dict[type[Node], str] = {
    prim.Add: "add",
    prim.Sub: "subtract",
    prim.Mul: "multiply",
    prim.FloorDiv: "floor_divide",
    prim.FloorMod: "mod",
    prim.BitwiseXor: "bitwise_xor",
}


def index_map_of(function: Callable[..., Scalar | Sequence[Scalar]]) -> IndexMap:
    """The map that a Python function of int64 indices computes."""
    return _widened(lambdas.index_map(function))


def _widened(mapping: IndexMap) -> IndexMap:
    """`mapping` on int64, as the dimensions that it maps are, and as TVM's dump of it would be."""
    if all(each.dtype is INT64 for each in (*mapping.initial_indices, *mapping.final_indices)):
        return mapping
    indices = {var: Var(var.name, INT64) for var in mapping.initial_indices}

    def wide(part: Node, of: Callable[[Node], Expr]) -> Expr:
        if isinstance(part, prim.BinaryOp) and type(part) in _ON_ARRAYS:
            return type(part)(of(part.a), of(part.b))
        if isinstance(part, Var) and part in indices:
            return indices[part]
        if isinstance(part, prim.Cast) and part.dtype in (INT32, INT64):
            return of(part.value)
        own = {old: scalars.cast(new, old.dtype) for old, new in indices.items()}
        return scalars.cast(scalars.scalar(substitute(part, own)), INT64)

    results = tuple(fold(each, wide, _is_arithmetic) for each in mapping.final_indices)
    inverse = mapping.inverse_index_map
    return IndexMap(tuple(indices.values()), results, inverse and _widened(inverse))


def _is_arithmetic(part: Node) -> bool:
    return isinstance(part, prim.BinaryOp | prim.Cast)


def _mapped_dims(index_map: IndexMap, dims: Dims) -> list[Dim]:
    """The shape that holds every image. A split index is padded to whole blocks."""
    extents = dict(zip(index_map.initial_indices, dims))

    def extent(part: Node, of: Callable[[Node], Dim]) -> Dim:
        if isinstance(part, Var | prim.IntImm):
            return extents[part] if isinstance(part, Var) and part in extents else as_dim(part) + 1
        if isinstance(part, prim.Cast):
            return of(part.value)
        if not isinstance(part, prim.BinaryOp) or type(part) not in _ON_ARRAYS.keys() - {prim.Sub}:
            raise IRError("unsupported", f"cannot find the range of {part!r}", argument="index_map")
        a, b = of(part.a), of(part.b)
        if isinstance(part, prim.FloorMod):
            return arith.simplify(b - 1)
        if isinstance(part, prim.FloorDiv):
            block = arith.simplify(b - 1)
            return (a - a % (0 - block)) // block
        if isinstance(part, prim.BitwiseXor):
            if type(a) is not int or type(b) is not int:
                raise IRError("unsupported", f"the range of {part!r} must be constant")
            return 1 << (max(a, b) - 1).bit_length()
        if isinstance(part, prim.Mul):
            is_scale_first = isinstance(part.a, prim.IntImm)
            return arith.simplify((a - 1) * b if is_scale_first else a * (b - 1))
        # A finer index that fits in the gaps of a scaled one, as in `i * 4 + j`, adds nothing.
        for coarse, whole, fine in ((part.a, a, b), (part.b, b, a)):
            if isinstance(coarse, prim.Mul) and arith.decide(fine < of(coarse.b)):
                return whole
        return arith.simplify(a + b - 1)

    return [fold(index, extent, _is_arithmetic) for index in index_map.final_indices]


@operator(
    "layout_transform",
    samples=[
        case(f32("n", 5), lambda i, j: (j // 4, i, j % 4), -1.0),
        case(i32(2, "n", 3), lambda i, j, k: (k, i, j)),
        case(f32(2, 3), lambda i, j: (j * 2 + i,)),
    ],
)
def layout_transform(x: TensorType, *, index_map: Any, pad_value: Any, **attrs: Any) -> TensorType:
    """Each element of `x` at the indices that `index_map` gives for its own.

    Places that no element reaches hold `pad_value`, or else 0.
    """
    if pad_value is not None and x.dtype not in (None, pad_value.dtype):
        message = f"pad_value must be of the tensor's dtype {x.dtype}, not {pad_value.dtype}"
        raise IRError("dtype-mismatch", message, argument="pad_value")
    require_rank(x, len(index_map.initial_indices), "x")
    old = stated_dims(x.shape)
    dims = None if old is None else _mapped_dims(index_map, old)
    return tensor_of(dims, x.dtype, len(index_map.final_indices))


@layout_transform.constructor
def _(
    x: Expr,
    index_map: IndexMap | Callable[..., Scalar | Sequence[Scalar]],
    pad_value: Expr | float | None = None,
    axis_separators: Sequence[int] | None = None,
    input_axis_separators: Sequence[int] | None = None,
) -> Call:
    if callable(index_map) and not isinstance(index_map, Expr):
        index_map = index_map_of(index_map)
    if not isinstance(index_map, IndexMap):
        message = f"index_map must be a function of indices, not {scalars.describe(index_map)}"
        raise IRError("argument-type", message, argument="index_map")
    if isinstance(pad_value, int | float):
        dtype = getattr(typed(as_expr(x)).ty, "dtype", None) or FLOAT32
        pad_value = scalars.constant(pad_value, dtype)
    elif pad_value is not None:
        require_scalar(pad_value, "pad_value")
    # They group axes for memory of several dimensions, and move no element.
    separators = {
        "axis_separators": axis_separators,
        "input_axis_separators": input_axis_separators,
    }
    notes = {name: as_ints(axes) for name, axes in separators.items() if axes}
    return layout_transform.call(x, _widened(index_map), pad_value, **notes)


def _constant_padding(pad_value: Expr | None) -> float:
    if not isinstance(pad_value, prim.IntImm | prim.FloatImm | None):
        raise IRError("unsupported", "pad_value must be a constant", argument="pad_value")
    return 0 if pad_value is None else pad_value.value


@layout_transform.reference
def _(x: np.ndarray, *, index_map: IndexMap, pad_value: Expr | None, **_: object) -> np.ndarray:
    own = dict(zip(index_map.initial_indices, np.indices(x.shape)))

    def value(part: Node, of: Callable[[Node], np.ndarray | int]) -> np.ndarray | int:
        if isinstance(part, Var) and part in own:
            return np.asarray(own[part])
        if isinstance(part, prim.BinaryOp):
            return getattr(np, _ON_ARRAYS[type(part)])(of(part.a), of(part.b))
        if isinstance(part, prim.Cast):
            return of(part.value)
        if isinstance(part, prim.IntImm):
            return part.value
        name = part.name if isinstance(part, Var) else repr(part)
        raise IRError("unsupported", f"the numpy target needs a constant for {name}")

    places = [fold(index, value, _is_arithmetic) for index in index_map.final_indices]
    shape = [dim for dim in _mapped_dims(index_map, x.shape) if isinstance(dim, int)]
    result = np.full(shape, _constant_padding(pad_value), x.dtype)
    result[tuple(map(numerics.checked_index, places, result.shape))] = x
    return result


@layout_transform.lowering
def _(
    _: TensorType, x: te.Tensor, *, index_map: IndexMap, pad_value: Expr | None, **__: object
) -> te.Tensor:
    axes = {var: axis for axis, var in enumerate(index_map.initial_indices)}
    order = [
        axes.get(each, -1) if isinstance(each, Var) else -1 for each in index_map.final_indices
    ]
    if sorted(order) == list(range(x.ndim)):
        return te.transpose(x, order)
    shape = tuple(_mapped_dims(index_map, x.shape))
    for extent in shape:
        require_indexable(extent, x.shape)

    @te.procedure([x], (shape, x.dtype))
    def transform(b: Builder, data: Buffer, result: Buffer) -> None:
        with independent(b, shape[:1]) as row, b.grid(shape[1:]) as rest:
            b.store(result[row + rest], 0 if pad_value is None else pad_value)
        with b.grid(x.shape) as at:
            own: dict[Var, Expr] = {var: te.cast(at[axis], var.dtype) for var, axis in axes.items()}
            place = map(te.checked_index, substitute(index_map.final_indices, own), shape)
            b.store(result[tuple(place)], data[at])

    return transform
