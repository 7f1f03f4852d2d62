"""Values inside the interpreter, and their checks against types.

A tensor is an array, a scalar is a NumPy scalar, a shape is a `ShapeTuple` and a tuple is a tuple.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from tvmscript.interpreter.scalars import ScalarEvaluator
from tvmscript.ir import prim
from tvmscript.ir.core import ANY, STRING, Expr, PrimType, StringType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.relax import Constant
from tvmscript.ir.types import FuncType, ShapeType, TensorType
from tvmscript.runtime import numerics
from tvmscript.runtime.devices import CPU
from tvmscript.runtime.tensors import ShapeTuple, Tensor, from_dlpack

_EXACT = {prim.Add: operator.add, prim.Sub: operator.sub, prim.Mul: operator.mul}


def imported(value: Any) -> Any:
    """A caller's value as the interpreter holds it."""
    if isinstance(value, Constant | TensorData):
        return (value.value if isinstance(value, Constant) else value).numpy()
    if isinstance(value, np.ndarray):
        return np.asarray(value, value.dtype.newbyteorder("="))
    if isinstance(value, Tensor) and value.device.type == "cpu":
        return imported(value.view())
    if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] == CPU.__dlpack_device__()[0]:
        return from_dlpack(value).view()
    if type(value).__name__ == "Shape":  # That of tvm-ffi, which we need not import for this.
        return ShapeTuple(value)
    if isinstance(value, tuple | list) and not isinstance(value, ShapeTuple):
        return tuple(map(imported, value))
    return value


def exported(value: Any) -> Any:
    """A value as callers see it."""
    if isinstance(value, np.ndarray):
        return Tensor(np.require(value, requirements=["C", "W", "A"]))
    if type(value) is tuple:
        return tuple(map(exported, value))
    return value.item() if isinstance(value, np.generic) else value


def writable(value: Any) -> Any:
    """`value`, with copies of the constants in it."""
    if type(value) is tuple:
        return tuple(map(writable, value))
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.writeable else value


def type_of(value: Any) -> Type:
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
    """Integers elsewhere wrap, but a size that did so would pass for another."""

    def _compute(self, expr: Any, of: Callable[[Expr], Any], active: Any) -> Any:
        value = super()._compute(expr, of, active)
        exact = _EXACT.get(type(expr)) if isinstance(expr, prim.BinaryOp) else None
        if (
            exact
            and expr.dtype.is_integer
            and exact(int(of(expr.a)), int(of(expr.b))) != int(value)
        ):
            raise ValueError(f"a size does not fit in {expr.dtype}")
        return value


def size_of(dim: Expr, environment: dict[Var, Any]) -> int:
    if isinstance(dim, prim.IntImm | Var):
        return int(environment[dim] if isinstance(dim, Var) else dim.value)
    with np.errstate(all="ignore"):
        return int(_Sizes(environment).evaluate(dim))


def require_allocatable(shape: Sequence[int], dtype: DataType) -> None:
    """NumPy calls the very largest arrays a ValueError, and the others a MemoryError."""
    if math.prod(shape) * dtype.itemsize >> 56 > 0:
        raise MemoryError("a tensor is too large to allocate")


def zeros(shape: Sequence[int], dtype: DataType) -> np.ndarray:
    require_allocatable(shape, dtype)
    return np.zeros(shape, dtype.numpy())


class Matcher:
    """Checks values against types, and gives symbolic variables their values on the way."""

    def __init__(self, environment: dict[Var, Any]) -> None:
        self._environment = environment
        self._formulas: list[tuple[Any, int, str]] = []

    def match(self, value: Any, ty: Type, what: str) -> Any:
        """`value` in the form that its type asks for. `what` names it in errors."""
        if isinstance(ty, TensorType):
            if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
                raise ValueError(f"{what} must be on the CPU, not on another device")
            _require(isinstance(value, np.ndarray), what, "a tensor", value)
            if ty.dtype is not None and value.dtype != ty.dtype.numpy():
                raise TypeError(f"{what} must have the dtype {ty.dtype}, not {value.dtype.name}")
            dims = self._environment[ty.shape] if isinstance(ty.shape, Var) else ty.dims
            self.match_dims(value.shape, ty.ndim if dims is None else len(dims), dims, what)
        elif isinstance(ty, ShapeType):
            is_shape = isinstance(value, tuple) and all(isinstance(n, Integral) for n in value)
            _require(is_shape, what, "a shape", value)
            value = ShapeTuple(map(int, value))
            if any(not 0 <= size < 1 << 63 for size in value):
                raise ValueError(f"{what} must have dimensions of at least 0 that fit in int64")
            self.match_dims(value, ty.ndim, ty.dims, what)
        elif isinstance(ty, TupleType):
            value = () if value is None and not ty.fields else value
            _require(type(value) is tuple, what, "a tuple", value)
            if len(value) != len(ty.fields):
                raise ValueError(f"{what} must have {len(ty.fields)} fields, not {len(value)}")
            pairs = enumerate(zip(value, ty.fields))
            value = tuple(self.match(*pair, f"field {at} of {what}") for at, pair in pairs)
        elif isinstance(ty, PrimType):
            value = _scalar(value, ty.dtype, what)
        elif isinstance(ty, FuncType):
            _require(callable(value), what, "a function", value)
        elif isinstance(ty, StringType):
            _require(isinstance(value, str), what, "a string", value)
        return value

    def match_dims(self, found: tuple[int, ...], rank: int, dims: Any, what: str) -> None:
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
            wanted = dim if type(dim) is int else size_of(dim, self._environment)
            if wanted != size:
                raise ValueError(f"{what} must be {wanted}, not {size}")


def _require(holds: bool, what: str, wanted: str, value: Any) -> None:
    if not holds:
        found = "tensor" if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{what} must be {wanted}, not a {found}")


def _scalar(value: Any, dtype: DataType, what: str) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    kind = "a number" if dtype.is_float else "a bool" if dtype is BOOL else "an integer"
    _require(isinstance(value, Real if dtype.is_float else Integral), what, kind, value)
    if not dtype.is_float and not dtype.limits[0] <= value <= dtype.limits[1]:
        raise ValueError(f"{what} must fit in {dtype}, which {value} does not")
    return numerics.cast(value, dtype)[()]
