"""Tensors and shapes as a running program takes and returns them."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tvmscript.ir.dtype import DataType
from tvmscript.runtime import devices, numerics
from tvmscript.runtime.devices import CPU, Device

# Where a tvm-ffi tensor keeps its dtype: after the object's header, `data`, `device` and `ndim`.
_DTYPE_OFFSET = 24 + 8 + 8 + 4
_EXT_DEV = devices.DEVICE_TYPES["ext_dev"]


class ShapeTuple(tuple[int, ...]):
    """A shape as a value, which a plain tuple of values is not."""

    __slots__ = ()


class Tensor:
    """Elements in memory. NumPy, PyTorch and others share them through DLPack, without a copy.

    It holds a NumPy array or a tvm-ffi tensor, and makes the one a view of the other when asked.
    """

    __slots__ = ("_array", "_handle")

    def __init__(self, array: np.ndarray | None, handle: Any = None) -> None:
        self._array, self._handle = array, handle

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self._handle if self._array is None else self._array).shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DataType:
        return DataType(str(self._handle.dtype) if self._array is None else self._array.dtype.name)

    @property
    def device(self) -> Device:
        return CPU if self._handle is None else devices.device(*self._handle.__dlpack_device__())

    def view(self) -> np.ndarray:
        """The elements themselves, as a NumPy array."""
        if self._array is None:
            self._array = _as_array(self._handle, self.dtype)
        return self._array

    def numpy(self) -> np.ndarray:
        """A copy of the elements."""
        return self.view().copy()

    def copyfrom(self, source: Any) -> Tensor:
        """Overwrite the elements with those of an array of the same shape."""
        array = np.asarray(source)
        if array.shape != self.shape:
            raise ValueError(f"cannot copy the shape {array.shape} into the shape {self.shape}")
        self.view()[...] = numerics.cast(array, self.dtype)
        return self

    def copyto(self, target: Tensor | Device) -> Tensor:
        return target.copyfrom(self) if isinstance(target, Tensor) else tensor(self, target)

    def same_as(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.handle().same_as(other.handle())

    def handle(self) -> Any:
        """The elements themselves, as a tvm-ffi tensor."""
        if self._handle is None:
            self._handle = as_handle(self.view())
        return self._handle

    __tvm_ffi_object__ = handle

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.handle().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.view(), self.device)

    def __repr__(self) -> str:
        return f"<Tensor shape={self.shape}, dtype={self.dtype}, {self.device}>\n{self.view()!r}"


def as_handle(array: np.ndarray) -> Any:
    """A tvm-ffi tensor of `array`'s elements; of a copy, if DLPack cannot describe them."""
    import tvm_ffi

    try:
        return tvm_ffi.from_dlpack(array)
    except BufferError:
        dtype = numerics.dtype_of(array)
    usable = np.require(array, dtype.numpy(), ["C", "W", "A"])
    # NumPy does not export the dtypes of ml_dtypes, so we export their bits and rename those.
    handle = tvm_ffi.from_dlpack(usable.view(f"u{dtype.itemsize}"))
    ctypes.memmove(handle.__chandle__() + _DTYPE_OFFSET, bytes((dtype.code, dtype.bits)), 2)
    return handle


def _as_array(handle: Any, dtype: DataType) -> np.ndarray:
    # A tensor that compiled code made on its stack is no object, and exporting it would crash.
    # NumPy does not know that it can address the memory of ext_dev.
    is_exportable = handle.__chandle__() and handle.__dlpack_device__()[0] != _EXT_DEV
    if is_exportable and not numerics.is_narrow_float(dtype):
        return np.from_dlpack(handle)
    interface = {
        "version": 3,
        "data": (handle.data_ptr(), False),
        "shape": tuple(handle.shape),
        "strides": tuple(stride * dtype.itemsize for stride in handle.strides),
        "typestr": f"<u{dtype.itemsize}",
    }
    owner = SimpleNamespace(__array_interface__=interface, handle=handle)
    return np.asarray(owner).view(dtype.numpy())


def empty(shape: Any, dtype: Any = "float32", device: Device | None = None) -> Tensor:
    """A tensor whose elements are not set."""
    if device is not None and device.type == "ext_dev" and device.exist:
        from tvmscript.runtime.packed import get_global_func

        allocate: Any = get_global_func(devices.EXT_DEV_ALLOCATOR)
        # NumPy checks the shape, without memory for it.
        return allocate(ShapeTuple(np.broadcast_to(0, shape).shape), DataType(dtype), device)
    if device is not None and device.type != "cpu":
        raise RuntimeError(f"tensors cannot be made on {device}")
    return Tensor(np.empty(shape, DataType(dtype).numpy()))


def tensor(data: Any, device: Device | None = None) -> Tensor:
    """A copy of an array, nested lists or another tensor."""
    array = from_dlpack(data).view() if _is_foreign(data) else np.asarray(data)
    return empty(array.shape, array.dtype.name, device).copyfrom(array)


def from_dlpack(source: Any) -> Tensor:
    """A tensor that shares the elements of another library's."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray):
        return Tensor(source)
    import tvm_ffi

    return Tensor(
        None, source if isinstance(source, tvm_ffi.Tensor) else tvm_ffi.from_dlpack(source)
    )


def _is_foreign(data: Any) -> bool:
    return hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Tensor)
