"""Packed functions: how values cross, and the registry that Python, C++ and compiled code share.

The calling convention and the registry are tvm-ffi's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import tvm_ffi

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import did_you_mean
from tvmscript.ir.node import Node
from tvmscript.runtime import exceptions, formatting, nodes
from tvmscript.runtime.builtins import registered_name
from tvmscript.runtime.devices import DEVICE_TYPES, Device, device
from tvmscript.runtime.loans import Loans, Parameter
from tvmscript.runtime.machine import Executable
from tvmscript.runtime.tensors import ShapeTuple, Tensor, as_handle, from_dlpack, is_shareable

_PLAIN = frozenset((type(None), bool, int, float, str))
_TRIED_AS_THEY_ARE = _PLAIN | {np.ndarray}
_WITHOUT_ARRAYS = frozenset((ShapeTuple, DataType, Device, tvm_ffi.Tensor, tvm_ffi.List))
# The subclasses of `Tensor`, each with the test that recognises its native tensors.
TENSOR_CLASSES: dict[type[Tensor], Callable[[tvm_ffi.Tensor], bool]] = {}


class PackedFunc:
    """A function of any language that follows the tvm-ffi calling convention."""

    __slots__ = ("handle", "parameters")

    def __init__(self, handle: tvm_ffi.Function, parameters: Sequence[Parameter] = ()) -> None:
        self.handle, self.parameters = handle, parameters

    def __call__(self, *args: Any) -> Any:
        try:
            try:
                # A Python call costs as much as a small kernel, so the usual arguments make none.
                for arg in args:
                    if type(arg) not in _TRIED_AS_THEY_ARE:
                        result = self._call_converted(args)
                        break
                else:
                    result = self.handle(*args)
            except BufferError as error:  # An array that NumPy will not export as it is.
                if exceptions.is_native(error):
                    raise
                result = self._call_on_copies(args)
        except BaseException as error:
            if not exceptions.stands_for_sent(error):
                raise
        else:
            if type(result) is tvm_ffi.Tensor and not TENSOR_CLASSES:
                return Tensor(None, result)
            return result if type(result) in _PLAIN else from_packed(result)
        raise exceptions.take_sent()  # Out here, so that the stand-in is not its context.

    def _call_converted(self, args: tuple[Any, ...]) -> Any:
        handles = []
        for arg in args:
            if type(arg) is Tensor:
                handles.append(arg.handle())
            elif type(arg) in _TRIED_AS_THEY_ARE:
                handles.append(arg)
            elif type(arg) in _WITHOUT_ARRAYS:
                handles.append(to_packed(arg))
            else:
                return self._call_on_copies(args)
        return self.handle(*handles)

    def _call_on_copies(self, args: tuple[Any, ...]) -> Any:
        """Of those arrays that cannot be shared."""
        loans = Loans(lambda array, _: not is_shareable(array))
        result = self.handle(*map(to_packed, loans.arguments(self.given(args), self.parameters)))
        loans.settle()
        return result

    def given(self, args: tuple[Any, ...]) -> Iterable[Any]:
        """`args`, as this function understands them."""
        return args

    def same_as(self, other: object) -> bool:
        return isinstance(other, PackedFunc) and self.handle.same_as(other.handle)

    __eq__ = same_as

    def __hash__(self) -> int:
        return hash(self.handle)

    def __tvm_ffi_object__(self) -> tvm_ffi.Function:
        return self.handle


@singledispatch
def to_packed(value: Any) -> Any:
    """`value` as a packed function takes it."""
    is_python_function = callable(value) and not isinstance(value, tvm_ffi.Object)
    return _for_packed_callers(value) if is_python_function else value


@singledispatch
def from_packed(value: Any) -> Any:
    """What a packed function gave, as our users see it."""
    # Given PyTorch's tensors, tvm-ffi answers with PyTorch's. Ours are the same on every target.
    return from_dlpack(value) if hasattr(value, "__dlpack__") else value


def _for_packed_callers(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        try:
            return to_packed(function(*map(from_packed, args)))
        except BaseException as error:
            exceptions.send(error)
            raise

    return call


def _tensor_handle(tensor: Tensor) -> tvm_ffi.Tensor:
    array = tensor.held_array
    return tensor.handle() if array is None or is_shareable(array) else as_handle(array)


def _tensor_from(handle: tvm_ffi.Tensor) -> Tensor:
    # A tensor on compiled code's stack is no object, and so of no class.
    classes = (cls for cls, has in TENSOR_CLASSES.items() if handle.__chandle__() and has(handle))
    return next(classes, Tensor)(None, handle)


def _device_from(handle: tvm_ffi.Device) -> Any:
    number = handle.dlpack_device_type()
    return device(number, handle.index) if number in DEVICE_TYPES.values() else handle


def _module_from(handle: tvm_ffi.Module) -> Any:
    from tvmscript.runtime.module import Module

    return Module(handle)


def _module_handle(executable: Executable) -> tvm_ffi.Module:
    from tvmscript.runtime.module import as_module

    return as_module(executable).handle


_TO_PACKED: dict[Any, Callable[[Any], Any]] = {
    Tensor: _tensor_handle,
    np.ndarray: as_handle,
    TensorData: lambda data: as_handle(data.numpy()),
    np.generic: lambda number: number.item(),
    ShapeTuple: tvm_ffi.Shape,
    tuple | list: lambda items: [to_packed(item) for item in items],
    dict: lambda items: {to_packed(key): to_packed(item) for key, item in items.items()},
    DataType: lambda dtype: tvm_ffi.dtype(str(dtype)),
    Device: lambda place: tvm_ffi.device(*place.__dlpack_device__()),
    PackedFunc: lambda function: function.handle,
    Executable: _module_handle,
    # Left to itself, tvm-ffi would take an expression for a function, since it can be called.
    Node: tvm_ffi.core._convert_to_opaque_object,
    tvm_ffi.Shape: lambda shape: shape,
}
_FROM_PACKED: dict[Any, Callable[[Any], Any]] = {
    tvm_ffi.Tensor: _tensor_from,
    tvm_ffi.Shape: ShapeTuple,
    tvm_ffi.Array: lambda items: tuple(map(from_packed, items)),
    tvm_ffi.Map: lambda items: {from_packed(key): from_packed(item) for key, item in items.items()},
    tvm_ffi.dtype: lambda dtype: DataType(str(dtype)),
    tvm_ffi.Device: _device_from,
    tvm_ffi.Function: PackedFunc,
    tvm_ffi.Module: _module_from,
    str: str,
    bytes: bytes,
}
for _kind, _conversion in _TO_PACKED.items():
    to_packed.register(_kind, _conversion)
for _kind, _conversion in _FROM_PACKED.items():
    from_packed.register(_kind, _conversion)


def convert(value: Any) -> Any:
    """`value` as it comes back from a packed function: a Python function is a `PackedFunc`."""
    return from_packed(tvm_ffi.convert([to_packed(value)])[0])


def register_global_func(name: Any, function: Any = None, override: bool = False) -> Any:
    """Register a function under `name`, for `R.call_packed`, its kin and C++ to find.

    Also a decorator, with or without a name. Tensors arrive as `Tensor`s.
    """
    if callable(name):
        name, function = name.__name__, name
    if function is None:
        return lambda decorated: register_global_func(name, decorated, override)
    if not callable(function):
        raise TypeError(f"what is registered as {name!r} must be a function, not {function!r}")
    is_packed = isinstance(function, PackedFunc | tvm_ffi.Function)
    handle = to_packed(function) if is_packed else _for_packed_callers(function)
    tvm_ffi.register_global_func(name, handle, override)
    return function


def get_global_func(name: str, allow_missing: bool = False) -> PackedFunc | None:
    """The function that is registered under `name`."""
    handle = tvm_ffi.get_global_func(registered_name(name), allow_missing=True)
    if handle is None and not allow_missing:
        hint = did_you_mean(name, list_global_func_names())
        raise ValueError(
            f"no packed function is registered as {name!r}{f': {hint}' if hint else ''}"
        )
    return None if handle is None else PackedFunc(handle)


def list_global_func_names() -> list[str]:
    return sorted(map(str, tvm_ffi.registry.list_global_func_names()))


remove_global_func = tvm_ffi.remove_global_func

for _name, _function in (formatting.HANDLERS | nodes.FUNCTIONS).items():
    register_global_func(_name, _function, override=True)
