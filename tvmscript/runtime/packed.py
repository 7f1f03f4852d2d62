"""Packed functions: the registry that Python, C++ and compiled code share, which is tvm-ffi's."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import tvm_ffi

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.relax import Constant
from tvmscript.runtime.devices import Device
from tvmscript.runtime.formatting import HANDLERS
from tvmscript.runtime.tensors import ShapeTuple, Tensor, as_handle

for _error in (ZeroDivisionError, RecursionError):
    tvm_ffi.register_error(_error.__name__, _error)


def to_packed(value: Any) -> Any:
    """`value` as a packed function takes it."""
    if isinstance(value, Tensor):
        return value.handle()
    if isinstance(value, np.ndarray):
        return as_handle(value)
    if isinstance(value, ShapeTuple):
        return tvm_ffi.Shape(value)
    if isinstance(value, tuple | list):
        return [to_packed(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, DataType):
        return tvm_ffi.dtype(str(value))
    if isinstance(value, Device):
        return tvm_ffi.device(*value.__dlpack_device__())
    if isinstance(value, Constant | TensorData):
        return as_handle(getattr(value, "value", value).numpy())
    if isinstance(value, PackedFunc):
        return value.handle
    return (
        _for_packed_callers(value)
        if callable(value) and not isinstance(value, tvm_ffi.Object)
        else value
    )


def from_packed(value: Any) -> Any:
    """What a packed function returned, as our users see it."""
    if isinstance(value, tvm_ffi.Tensor):
        return Tensor(None, value)
    if isinstance(value, tvm_ffi.Shape):
        return ShapeTuple(value)
    if isinstance(value, tvm_ffi.Array):
        return tuple(map(from_packed, value))
    if isinstance(value, tvm_ffi.Function):
        return PackedFunc(value)
    if isinstance(value, tvm_ffi.dtype):
        return DataType(str(value))
    return str(value) if isinstance(value, str) else value


class PackedFunc:
    """A function of any language that follows the tvm-ffi calling convention."""

    __slots__ = ("handle",)

    def __init__(self, handle: tvm_ffi.Function) -> None:
        self.handle = handle

    def __call__(self, *args: Any) -> Any:
        return from_packed(self.handle(*map(to_packed, args)))

    def __tvm_ffi_object__(self) -> tvm_ffi.Function:
        return self.handle


def _for_packed_callers(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any) -> Any:
        return to_packed(function(*map(from_packed, args)))

    return call


def register_global_func(name: Any, function: Any = None, override: bool = False) -> Any:
    """Register a Python function under `name`, for `R.call_packed` and its kin to find.

    Also a decorator, with or without a name. Tensors arrive as `Tensor`s.
    """
    if callable(name):
        name, function = name.__name__, name
    if function is None:
        return lambda decorated: register_global_func(name, decorated, override)
    tvm_ffi.register_global_func(name, to_packed(function), override)
    return function


def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    """The function that is registered under `name`."""
    handle = tvm_ffi.get_global_func(name, allow_missing=True)
    if handle is None and not allow_missing:
        raise ValueError(f"no packed function is registered as {name!r}")
    return None if handle is None else PackedFunc(handle)


for _name, _handler in HANDLERS.items():
    register_global_func(_name, _handler, override=True)
