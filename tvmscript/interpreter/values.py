"""Values inside the interpreter, and their checks against types.

A tensor is an array, a scalar is a NumPy scalar, a shape is a `ShapeTuple` and a tuple is a tuple.
A value of the type `R.Any` can be any object, so values are annotated as `object`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias, overload

import numpy as np

from tvmscript.interpreter.scalars import Mask, Operands, ScalarEvaluator
from tvmscript.ir import prim
from tvmscript.ir.core import ANY, STRING, Expr, PrimType, StringType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.relax import Constant
from tvmscript.ir.types import Dim, FuncType, ShapeType, TensorType
from tvmscript.runtime import numerics
from tvmscript.runtime.devices import DEVICE_TYPES
from tvmscript.runtime.tensors import ShapeTuple, Tensor, from_dlpack

Environment: TypeAlias = dict[Var, object]
_EXACT = {prim.Add: operator.add, prim.Sub: operator.sub, prim.Mul: operator.mul}


def imported(value: object) -> object:
    """A caller's value as the interpreter holds it."""
    if isinstance(value, Constant | TensorData):
        return (value.value if isinstance(value, Constant) else value).numpy()
    if isinstance(value, np.ndarray):
        return np.asarray(value, value.dtype.newbyteorder("="))
    if isinstance(value, Tensor) and value.device.type == "cpu":
        return imported(value.view())
    if hasattr(value, "__dlpack__") and hasattr(value, "__dlpack_device__"):
        is_on_cpu = value.__dlpack_device__()[0] == DEVICE_TYPES["cpu"]
        return from_dlpack(value).view() if is_on_cpu else value
    if isinstance(value, tuple) and type(value).__name__ == "Shape":  # It is tvm-ffi's.
        return ShapeTuple(value)
    if isinstance(value, tuple | list) and not isinstance(value, ShapeTuple):
        return tuple(map(imported, value))
    return value


def exported(value: object) -> object:
    """A value as callers see it."""
    if isinstance(value, np.ndarray):
        return Tensor(np.require(value, requirements=["C", "W", "A"]))
    if type(value) is tuple:
        return tuple(map(exported, value))
    return value.item() if isinstance(value, np.generic) else value


def writable(value: object) -> object:
    """`value`, with copies of the constants in it."""
    if type(value) is tuple:
        return tuple(map(writable, value))
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


def type_of(value: object) -> Type:
    if isinstance(value, np.ndarray):
        return TensorType(value.shape, numerics.dtype_of(value))
    if isinstance(value, ShapeTuple):
        return ShapeType(value)
    if isinstance(value, tuple):
        return TupleType(tuple(map(type_of, value)))
    if isinstance(value, np.generic):
        return PrimType(value.dtype.name)
    return STRING if type(value) is str else ANY


class _Sizes(ScalarEvaluator):
    """Overflow is an error here: a size that wrapped would be mistaken for a smaller one."""

    def _compute(self, expr: Expr, of: Operands, active: Mask) -> object:
        if isinstance(expr, prim.BinaryOp) and type(expr) in _EXACT and expr.dtype.is_integer:
            least, greatest = expr.dtype.limits
            if not least <= _EXACT[type(expr)](int(of(expr.a)), int(of(expr.b))) <= greatest:
                raise ValueError(f"a size does not fit in {expr.dtype}")
        return super()._compute(expr, of, active)


def size_of(dim: Expr, environment: dict[Var, Any]) -> int:
    if isinstance(dim, prim.IntImm | Var):
        return int(environment[dim] if isinstance(dim, Var) else dim.value)
    with np.errstate(all="ignore"):
        return int(_Sizes(environment).evaluate(dim))


def require_allocatable(shape: Sequence[int], dtype: DataType) -> None:
    """Raise MemoryError for the very largest arrays too, for which NumPy raises ValueError."""
    if math.prod(shape) * dtype.itemsize >> 56 > 0:
        raise MemoryError("a tensor is too large to allocate")


def zeros(shape: Sequence[int], dtype: DataType) -> np.ndarray:
    require_allocatable(shape, dtype)
    return np.zeros(shape, dtype.numpy())


class Matcher:
    """Checks values against types, and gives symbolic variables their values on the way."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._formulas: list[tuple[Dim, int, str]] = []

    @overload
    def match(self, value: object, ty: TensorType, what: str) -> np.ndarray: ...
    @overload
    def match(self, value: object, ty: ShapeType, what: str) -> ShapeTuple: ...
    @overload
    def match(self, value: object, ty: Type | None, what: str) -> object: ...
    def match(self, value: object, ty: Type | None, what: str) -> object:
        """`value` in the form that its type asks for. `what` names it in errors."""
        if isinstance(ty, TensorType):
            if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
                raise ValueError(f"{what} must be on the CPU, not on another device")
            if not isinstance(value, np.ndarray):
                raise _wrong_kind(what, "a tensor", value)
            if ty.dtype is not None and value.dtype != ty.dtype.numpy():
                raise TypeError(f"{what} must have the dtype {ty.dtype}, not {value.dtype.name}")
            dims = ty.dims
            if isinstance(ty.shape, Var):
                dims = self.match(self._environment[ty.shape], ShapeType(), f"the shape of {what}")
            self.match_dims(value.shape, ty.ndim if dims is None else len(dims), dims, what)
        elif isinstance(ty, ShapeType):
            if not (isinstance(value, tuple) and all(isinstance(n, Integral) for n in value)):
                raise _wrong_kind(what, "a shape", value)
            value = ShapeTuple(map(int, value))
            if any(not 0 <= size < 1 << 63 for size in value):
                raise ValueError(f"{what} must have dimensions of at least 0 that fit in int64")
            self.match_dims(value, ty.ndim, ty.dims, what)
        elif isinstance(ty, TupleType):
            value = () if value is None and not ty.fields else value
            if type(value) is not tuple:
                raise _wrong_kind(what, "a tuple", value)
            if len(value) != len(ty.fields):
                raise ValueError(f"{what} must have {len(ty.fields)} fields, not {len(value)}")
            pairs = enumerate(zip(value, ty.fields))
            value = tuple(self.match(*pair, f"field {at} of {what}") for at, pair in pairs)
        elif isinstance(ty, PrimType):
            value = _scalar(value, ty.dtype, what)
        elif isinstance(ty, FuncType) and not callable(value):
            raise _wrong_kind(what, "a function", value)
        elif isinstance(ty, StringType) and not isinstance(value, str):
            raise _wrong_kind(what, "a string", value)
        return value

    def match_dims(
        self, found: tuple[int, ...], rank: int, dims: Sequence[Dim] | None, what: str
    ) -> None:
        if rank not in (-1, len(found)):
            raise ValueError(f"{what} must have {rank} dimensions, not {len(found)}")
        for axis, (dim, size) in enumerate(zip(dims or (), found)):
            if isinstance(dim, Var) and dim not in self._environment:
                self._environment[dim] = _scalar(size, dim.dtype, f"dimension {axis} of {what}")
            elif type(dim) is not int or dim != size:
                self._formulas.append((dim, size, f"dimension {axis} of {what}"))

    def finish(self) -> None:
        """Check the dimensions, now that every variable in them has a value."""
        for dim, size, what in self._formulas:
            wanted = dim if isinstance(dim, int) else size_of(dim, self._environment)
            if wanted != size:
                raise ValueError(f"{what} must be {wanted}, not {size}")


def _wrong_kind(what: str, wanted: str, value: object) -> TypeError:
    found = "tensor" if isinstance(value, np.ndarray) else type(value).__name__
    return TypeError(f"{what} must be {wanted}, not a {found}")


def _scalar(value: object, dtype: DataType, what: str) -> np.generic:
    value = value.item() if isinstance(value, np.generic) else value
    if dtype.is_float and isinstance(value, Real):
        return numerics.cast(value if isinstance(value, int) else float(value), dtype).flat[0]
    if not dtype.is_float and isinstance(value, Integral):
        if not dtype.limits[0] <= int(value) <= dtype.limits[1]:
            raise ValueError(f"{what} must fit in {dtype}, which {value} does not")
        return numerics.cast(int(value), dtype).flat[0]
    kind = "a number" if dtype.is_float else "a bool" if dtype is BOOL else "an integer"
    raise _wrong_kind(what, kind, value)
