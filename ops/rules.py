"""What type rules share. A part of a type that is not known is never an error."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tvmscript import arith
from tvmscript.ir.core import ANY, Expr, Type
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.prim import is_prim
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, Dims, ShapeType, TensorType

if TYPE_CHECKING:
    from tvmscript import te
    from tvmscript.ir.late import np

# An operand in a check that an operator's reference and its lowering share.
ArrayOrTensor: TypeAlias = "np.ndarray | te.Tensor"
_T = TypeVar("_T")


def type_of(operand: Expr) -> Type:
    """The type of an operand, which is `R.Any` if nothing is known about it."""
    return ANY if operand.ty is None else operand.ty


def known_dtype(result: TensorType) -> DataType:
    """The dtype of the type that a lowering is given."""
    assert result.dtype is not None
    return result.dtype


def tensor_of(
    dims: Sequence[Dim] | Expr | None, dtype: DataType | None, ndim: int = -1
) -> TensorType:
    """A tensor of the shape `dims` if that is known, else of the rank `ndim`."""
    return TensorType(dims, dtype, ndim=ndim if dims is None else -1)


def like(data: TensorType, dtype: DataType | None) -> TensorType:
    """`data` with another dtype."""
    return data if dtype is data.dtype else TensorType(data.shape, dtype, ndim=data.ndim)


def shaped_by(shape: Expr, dtype: DataType | None) -> TensorType:
    """A tensor whose shape is the operand `shape`."""
    return TensorType(shape, dtype)


def require_float(data: TensorType, argument: str = "data") -> None:
    if data.dtype is not None and not data.dtype.is_float:
        message = f"{argument} must hold floats, not {data.dtype}"
        raise IRError("dtype-mismatch", message, "convert it with R.astype", argument)


def require_integer(data: TensorType, argument: str) -> None:
    if data.dtype is not None and not data.dtype.is_integer:
        message = f"{argument} must hold integers, not {data.dtype}"
        raise IRError("dtype-mismatch", message, "convert it with R.astype", argument)


def require_rank(data: TensorType, rank: int, argument: str = "data") -> None:
    if data.ndim not in (-1, rank):
        message = f"{argument} must have {rank} dimensions, not {data.ndim}"
        raise IRError("rank-mismatch", message, argument=argument)


def require_known_rank(data: TensorType, rank: int, argument: str = "data") -> None:
    """As `require_rank`, for the operands whose rank TVM insists on knowing."""
    if data.ndim == -1:
        message = f"{argument} must be known to have {rank} dimensions"
        raise IRError("rank-mismatch", message, "state its rank with R.match_cast", argument)
    require_rank(data, rank, argument)


def require_dims(given: Dims, wanted: Dims, argument: str) -> None:
    """Check the shape of an operand; references and lowerings do so where TVM's rule does not."""
    if len(given) != len(wanted):
        message = f"{argument} must have {len(wanted)} dimensions, not {len(given)}"
        raise IRError("rank-mismatch", message, argument=argument)
    for axis, (dim, other) in enumerate(zip(given, wanted)):
        message = "dimension {} of {} must be {}, not {}"
        arith.require(dim is other or dim == other, message, axis, argument, other, dim)


def require_positive(value: int, argument: str) -> None:
    if value < 1:
        message = f"{argument} must be positive, not {value}"
        raise IRError("bad-attribute", message, argument=argument)


class BadChoice(IRError):
    """A string is none of `choices`. That is how the test strategies learn which there are."""

    choices: tuple[str, ...] = ()


def require_choice(value: str, choices: Iterable[str], argument: str) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices) or f"use one of {', '.join(choices)}"
        error = BadChoice("bad-attribute", f"{argument} cannot be {value!r}", hint, argument)
        error.choices = tuple(choices)
        raise error


def axis_of(axis: int, ndim: int, argument: str = "axis") -> int:
    """`axis` counted from the front; as it is if the rank is not known."""
    if ndim == -1:
        return axis
    if not -ndim <= axis < ndim:
        hint = f"use an axis from {-ndim} to {ndim - 1}" if ndim else None
        message = f"axis {axis} does not exist in a tensor of rank {ndim}"
        raise IRError("axis-out-of-range", message, hint, argument)
    return axis % ndim


def axes_of(axes: Iterable[int], ndim: int, argument: str = "axis") -> list[int]:
    """Distinct axes, counted from the front."""
    found = [axis_of(axis, ndim, argument) for axis in axes]
    if len(set(found)) != len(found):
        raise IRError("repeated-axis", f"{argument} names an axis twice", argument=argument)
    return found


def common_dtype(*operands: TensorType) -> DataType | None:
    """The dtype that all operands have, or None if that of any is not known."""
    dtypes = dict.fromkeys([operand.dtype for operand in operands])
    if None in dtypes:
        return None
    if len(dtypes) > 1:
        message = f"the operands must have one dtype, not {' and '.join(map(str, dtypes))}"
        raise IRError("dtype-mismatch", message, "convert one with R.astype")
    return operands[0].dtype


def broadcast_dims(a: Dims, b: Dims) -> Dims | None:
    """The shape that two broadcast to, or None if only the running program can tell."""
    dims: list[Dim] = []
    is_known = True
    for left, right in zip_longest(reversed(a), reversed(b), fillvalue=1):
        if type(left) is int and type(right) is int:
            if left != right and left != 1 and right != 1:
                message = f"cannot broadcast the shapes {a} and {b}: {left} is not {right}"
                raise IRError("shape-mismatch", message)
            dims.append(right if left == 1 else left)
        elif type(left) is int and left == 1:
            dims.append(right)
        elif (type(right) is int and right == 1) or arith.equal(left, right):
            dims.append(left)
        else:
            is_known = False
    return tuple(reversed(dims)) if is_known else None


def broadcast(a: TensorType, b: TensorType, dtype: DataType | None) -> TensorType:
    """A tensor of the shape that `a` and `b` broadcast to."""
    if a.shape is not None and a.shape is b.shape:
        return like(a, dtype)
    dims = None if a.dims is None or b.dims is None else broadcast_dims(a.dims, b.dims)
    return tensor_of(dims, dtype, -1 if -1 in (a.ndim, b.ndim) else max(a.ndim, b.ndim))


def stated_dims(shape: Expr | None) -> Dims | None:
    """The dimensions of a shape, even one held by a variable, if its type has them."""
    return shape.ty.dims if shape is not None and isinstance(shape.ty, ShapeType) else None


def replaced(items: Sequence[_T], axis: int, *others: _T) -> tuple[_T, ...]:
    """Dimensions or indices with `others` in place of the one at `axis`."""
    axis %= len(items)
    return (*items[:axis], *others, *items[axis + 1 :])


def require_scalar(operand: Expr, argument: str) -> None:
    if not is_prim(operand):
        message = f"{argument} must be a scalar, not {describe(operand)}"
        raise IRError("argument-type", message, argument=argument)


def require_equal(a: Dim, b: Dim, what: str) -> bool:
    """Raise if two dimensions differ, and return whether they are known to agree."""
    return a is b or arith.require(a == b, f"{what} must agree, but {{}} is not {{}}", a, b)


def require_sizes(dims: Dims) -> None:
    """Check that a shape which the program computed has no negative dimension."""
    for dim in dims:
        message = "a tensor cannot have a dimension of {}"
        arith.require(dim >= 0, message, dim, code="negative-dimension", sizes=False)
