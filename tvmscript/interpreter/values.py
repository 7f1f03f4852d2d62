"""Values inside the interpreter, and their checks against types.

A tensor is an array, a scalar is a NumPy scalar, a shape is a `ShapeTuple` and a tuple is a tuple.
"""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from tvmscript.interpreter.scalars import ScalarEvaluator
from tvmscript.ir.core import ANY, STRING, PrimType, StringType, TupleType, Type, Var
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, DataType
from tvmscript.ir.relax import Constant
from tvmscript.ir.types import FuncType, ShapeType, TensorType
from tvmscript.runtime import numerics
from tvmscript.runtime.tensors import ShapeTuple, Tensor, from_dlpack


def imported(value: Any) -> Any:
    """A caller's value as the interpreter holds it."""
    if isinstance(value, Constant | TensorData):
        return getattr(value, "value", value).numpy()
    if isinstance(value, np.ndarray):
        return np.asarray(value, value.dtype.newbyteorder("="))
    if hasattr(value, "__dlpack__"):
        return from_dlpack(value).view()
    if type(value).__name__ == "Shape":  # That of tvm-ffi, which we need not import for this.
        return ShapeTuple(value)
    if isinstance(value, tuple | list) and not isinstance(value, ShapeTuple):
        return tuple(map(imported, value))
    return value


def exported(value: Any) -> Any:
    """A value as callers see it."""
    if isinstance(value, np.ndarray):
        return Tensor(value if value.flags.writeable else value.copy())
    if type(value) is tuple:
        return tuple(map(exported, value))
    return value.item() if isinstance(value, np.generic) else value


def type_of(value: Any) -> Type:
    if isinstance(value, np.ndarray):
        return TensorType(value.shape, value.dtype.name)
    if isinstance(value, ShapeTuple):
        return ShapeType(value)
    if isinstance(value, tuple):
        return TupleType(tuple(map(type_of, value)))
    if isinstance(value, np.generic):
        return PrimType(value.dtype.name)
    return STRING if type(value) is str else ANY


class Matcher:
    """Checks values against types, and gives symbolic variables their values on the way."""

    def __init__(self, environment: dict[Var, Any]) -> None:
        self._environment = environment
        self._formulas: list[tuple[Any, int, str]] = []

    def match(self, value: Any, ty: Type, what: str) -> Any:
        """`value` in the form that its type asks for. `what` names it in errors."""
        if isinstance(ty, TensorType):
            _require(isinstance(value, np.ndarray), what, "a tensor", value)
            if ty.dtype not in (None, value.dtype.name):
                raise TypeError(f"{what} must have the dtype {ty.dtype}, not {value.dtype.name}")
            dims = self._environment[ty.shape] if isinstance(ty.shape, Var) else ty.dims
            self.match_dims(value.shape, ty.ndim if dims is None else len(dims), dims, what)
        elif isinstance(ty, ShapeType):
            is_shape = isinstance(value, tuple) and all(isinstance(n, Integral) for n in value)
            _require(is_shape, what, "a shape", value)
            value = ShapeTuple(map(int, value))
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
            wanted = (
                dim if type(dim) is int else int(ScalarEvaluator(self._environment).evaluate(dim))
            )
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
