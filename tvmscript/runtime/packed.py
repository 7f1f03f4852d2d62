"""Packed functions, and how values are converted to and from tvm-ffi's calling convention."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch
from types import UnionType
from typing import Any

import numpy as np
import tvm_ffi

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.node import Node
from tvmscript.runtime import builtins, exceptions, formatting, nodes
from tvmscript.runtime.copies import ArgumentCopies, Parameter
from tvmscript.runtime.devices import DEVICE_TYPES, Device, device
from tvmscript.runtime.tensors import (
    TENSOR_CLASSES,
    ShapeTuple,
    Tensor,
    as_handle,
    from_dlpack,
    from_handle,
    is_shareable,
)

_PLAIN = frozenset((type(None), bool, int, float, str))
_UNCONVERTED = _PLAIN | {np.ndarray}
_WITHOUT_ARRAYS = frozenset((ShapeTuple, DataType, Device, tvm_ffi.Tensor, tvm_ffi.List))
_ARRAY_SIZE, _ARRAY_ITEM = map(tvm_ffi.get_global_func, ("ffi.ArraySize", "ffi.ArrayGetItem"))


class PackedFunc:
    """A function of any language that follows the tvm-ffi calling convention."""

    __slots__ = ("handle", "parameters")

    def __init__(self, handle: tvm_ffi.Function, parameters: Sequence[Parameter] = ()) -> None:
        self.handle, self.parameters = handle, parameters

    def __call__(self, *args: object) -> Any:
        try:
            try:
                # A Python call costs as much as a small kernel, so the usual arguments make none.
                for arg in args:
                    if type(arg) not in _UNCONVERTED:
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
            if type(result) is tvm_ffi.Array:
                return _tuple_from(result)
            return result if type(result) in _PLAIN else from_packed(result)
        raise exceptions.take_sent()  # As in `exceptions.call_native`, which would cost a call.

    def _call_converted(self, args: tuple[object, ...]) -> object:
        handles: list[object] = []
        for arg in args:
            if type(arg) is Tensor:
                handles.append(arg.handle())
            elif type(arg) in _UNCONVERTED:
                handles.append(arg)
            elif type(arg) in _WITHOUT_ARRAYS:
                handles.append(to_packed(arg))
            elif type(arg) is tuple and set(map(type, arg)) == {tvm_ffi.List}:  # A model's caches.
                handles.append(arg)
            else:
                return self._call_on_copies(args)
        return self.handle(*handles)

    def _call_on_copies(self, args: tuple[object, ...]) -> object:
        """Call with a copy in place of each array that cannot be shared."""
        copies = ArgumentCopies(lambda array, _: not is_shareable(array))
        result = self.handle(
            *map(to_packed, copies.arguments(self.normalized(args), self.parameters))
        )
        copies.copy_out()
        return result

    def normalized(self, args: tuple[object, ...]) -> Iterable[object]:
        """`args`, after any conversions that only this kind of function wants."""
        return args

    def same_as(self, other: object) -> bool:
        return isinstance(other, PackedFunc) and self.handle.same_as(other.handle)

    __eq__ = same_as

    def __hash__(self) -> int:
        return hash(self.handle)

    def __tvm_ffi_object__(self) -> tvm_ffi.Function:
        return self.handle


@singledispatch
def to_packed(value: object) -> object:
    """`value` as a packed function takes it."""
    return (
        as_callback(value) if callable(value) and not isinstance(value, tvm_ffi.Object) else value
    )


@singledispatch
def from_packed(value: object) -> object:
    """What a packed function gave, as our users see it."""
    # Given PyTorch's tensors, tvm-ffi answers with PyTorch's. Ours are the same on every target.
    return from_dlpack(value) if hasattr(value, "__dlpack__") else value


def as_callback(function: Callable[..., object]) -> Callable[..., object]:
    """A Python function as native code calls it: with its values and exceptions converted."""

    def call(*args: object) -> object:
        try:
            return to_packed(function(*map(from_packed, args)))
        except BaseException as error:
            exceptions.send(error)
            raise

    return call


def _tensor_handle(tensor: Tensor) -> tvm_ffi.Tensor:
    array = tensor.held_array
    return tensor.handle() if array is None or is_shareable(array) else as_handle(array)


def _tuple_from(items: tvm_ffi.Array[object]) -> tuple[object, ...]:
    """An array's own iterator asks for its length again at each item."""
    fields: list[object] = []
    for at in range(_ARRAY_SIZE(items)):
        item = _ARRAY_ITEM(items, at)
        if type(item) is tvm_ffi.Tensor and not TENSOR_CLASSES:
            fields.append(Tensor(None, item))
        else:
            fields.append(item if type(item) is tvm_ffi.List else from_packed(item))
    return tuple(fields)


def _device_from(handle: tvm_ffi.Device) -> Device | tvm_ffi.Device:
    number = handle.dlpack_device_type()
    return device(number, handle.index) if number in DEVICE_TYPES.values() else handle


# module.py adds those of modules.
_TO_PACKED: dict[type | UnionType, Callable[..., object]] = {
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
    # Left to itself, tvm-ffi would box a node for comparison, and not give it back.
    Node: tvm_ffi.core._convert_to_opaque_object,
    tvm_ffi.Shape: lambda shape: shape,
}
_FROM_PACKED: dict[type | UnionType, Callable[..., object]] = {
    tvm_ffi.Tensor: from_handle,
    tvm_ffi.Shape: ShapeTuple,
    tvm_ffi.Array: _tuple_from,
    tvm_ffi.Map: lambda items: {from_packed(key): from_packed(item) for key, item in items.items()},
    tvm_ffi.dtype: lambda dtype: DataType(str(dtype)),
    tvm_ffi.Device: _device_from,
    tvm_ffi.Function: PackedFunc,
    str: str,
    bytes: bytes,
}
for _kind, _conversion in _TO_PACKED.items():
    to_packed.register(_kind, _conversion)
for _kind, _conversion in _FROM_PACKED.items():
    from_packed.register(_kind, _conversion)


# Compiled code and C++ call these by name, so they must exist before any packed function runs.
for _name, _function in (formatting.HANDLERS | nodes.FUNCTIONS).items():
    tvm_ffi.register_global_func(_name, as_callback(_function), override=True)
for _name, _function in builtins.BUILTINS.items():  # These take tvm-ffi's own values.
    tvm_ffi.register_global_func(builtins.registered_name(_name), _function, override=True)
