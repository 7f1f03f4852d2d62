"""Tensors and shapes as a running program takes and returns them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.runtime import cuda_driver, devices, numerics
from tvmscript.runtime.devices import CPU, Device

if TYPE_CHECKING:
    import tvm_ffi
    from numpy.typing import ArrayLike

Shape: TypeAlias = int | Sequence[int]
# The subclasses of `Tensor`, each with the test that recognises its native tensors.
TENSOR_CLASSES: dict[type[Tensor], Callable[[tvm_ffi.Tensor], bool]] = {}
# Where a tvm-ffi tensor keeps its dtype: after the object's header, `data`, `device` and `ndim`.
_DTYPE_OFFSET = 24 + 8 + 8 + 4
_DEVICE_OFFSET = 24 + 8
_CPU = devices.DEVICE_TYPES["cpu"]


class ShapeTuple(tuple[int, ...]):
    """A shape as a value, which a plain tuple of values is not."""

    __slots__ = ()


class Tensor:
    """Elements in memory. NumPy, PyTorch and others share them through DLPack, without a copy.

    It holds a NumPy array or a tvm-ffi tensor, and makes the one a view of the other when asked.
    """

    __slots__ = ("_array", "_handle")

    def __init__(self, array: np.ndarray | None, handle: tvm_ffi.Tensor | None = None) -> None:
        self._array, self._handle = array, handle

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.handle() if self._array is None else self._array).shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DataType:
        return DataType(str(self.handle().dtype) if self._array is None else self._array.dtype.name)

    @property
    def device(self) -> Device:
        return CPU if self._handle is None else devices.device(*self._handle.__dlpack_device__())

    @property
    def _is_on_gpu(self) -> bool:
        return self._array is None and self.device.type == "cuda"

    @property
    def held_array(self) -> np.ndarray | None:
        """Its NumPy array, if it has no tvm-ffi tensor yet. Some arrays can have none."""
        return self._array if self._handle is None else None

    def view(self) -> np.ndarray:
        """The elements themselves, as a NumPy array."""
        array = self._in_host_memory()
        if array is None:
            raise ValueError(f"the tensor is on {self.device}: copy it to the CPU with .numpy()")
        return array

    def _in_host_memory(self) -> np.ndarray | None:
        if self._array is None and (handle := self._handle) is not None:
            self._array = _through_dlpack(handle)
            if self._array is None and not self._is_on_gpu:
                self._array = _by_address(handle, self.dtype)
        return self._array

    def numpy(self) -> np.ndarray:
        """A copy of the elements."""
        if (array := self._in_host_memory()) is not None:
            return array.copy()
        staging = _Staging(self.handle(), self.dtype)
        staging.download()
        return np.asarray(staging.elements, order="C")

    def copyfrom(self, source_array: ArrayLike) -> Tensor:
        """Overwrite the elements with those of an array of the same shape."""
        array = np.asarray(source_array)
        if array.shape != self.shape:
            raise ValueError(f"cannot copy the shape {array.shape} into the shape {self.shape}")
        if self._is_on_gpu:
            _Staging(self.handle(), self.dtype).upload(numerics.cast(array, self.dtype))
        else:
            self.view()[...] = numerics.cast(array, self.dtype)
        return self

    def __setitem__(self, index: slice, source: ArrayLike) -> None:
        """`tensor[:] = array` is `copyfrom`."""
        if not (isinstance(index, slice) and index == slice(None)):
            raise ValueError("only the whole of a tensor can be set: write tensor[:] = array")
        self.copyfrom(source)

    def numel(self) -> int:
        return math.prod(self.shape)

    def copyto(self, target: Tensor | Device) -> Tensor:
        return target.copyfrom(self) if isinstance(target, Tensor) else tensor(self, target)

    def same_as(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return False
        if self._handle is None or other._handle is None:
            return self is other
        return self._handle.same_as(other._handle)

    def handle(self) -> tvm_ffi.Tensor:
        """The elements themselves, as a tvm-ffi tensor; a BufferError if they cannot be shared."""
        if self._handle is None:
            self._handle = _shared(self.view())
        return self._handle

    __tvm_ffi_object__ = handle

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        if self._is_on_gpu and copy is not False:
            return np.asarray(self.numpy(), dtype)
        return np.array(self.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        if (array := self.held_array) is None or is_shareable(array):
            return self.handle().__dlpack__(**options)
        if options.get("copy"):
            return as_handle(array).__dlpack__(**options | {"copy": None})
        return array.__dlpack__(**options)  # NumPy marks it read-only, or says why it cannot.

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.__dlpack_device__()

    def __reduce__(self) -> tuple[Callable[..., Tensor], tuple[np.ndarray, Device]]:
        return tensor, (np.asarray(self), self.device)

    def __repr__(self) -> str:
        return (
            f"<Tensor shape={self.shape}, dtype={self.dtype}, {self.device}>\n{np.asarray(self)!r}"
        )


def is_shareable(array: np.ndarray) -> bool:
    """Whether a tvm-ffi tensor, which anyone may write to, can describe the very elements."""
    has_whole_strides = array.flags.c_contiguous or all(
        step % array.itemsize == 0 for size, step in zip(array.shape, array.strides) if size > 1
    )
    return array.flags.writeable and array.dtype.isnative and has_whole_strides


def as_handle(array: np.ndarray) -> tvm_ffi.Tensor:
    """A tvm-ffi tensor of `array`'s elements; of a copy, if they cannot be shared."""
    return _shared(array if is_shareable(array) else array.astype(array.dtype.newbyteorder("=")))


def _shared(array: np.ndarray) -> tvm_ffi.Tensor:
    import tvm_ffi

    try:
        return tvm_ffi.from_dlpack(array)
    except BufferError:
        if not is_shareable(array):
            raise
    dtype = numerics.dtype_of(array)
    # NumPy does not export the dtypes of ml_dtypes, so we export their bits and rename those.
    handle = tvm_ffi.from_dlpack(array.view(f"u{dtype.itemsize}"))
    ctypes.memmove(handle.__chandle__() + _DTYPE_OFFSET, bytes((dtype.code, dtype.bits)), 2)
    return handle


def _through_dlpack(handle: tvm_ffi.Tensor) -> np.ndarray | None:
    """The usual way to an array. Asking first for the dtype would take longer than a small call."""
    # A tensor that compiled code made on its stack is no object, and exporting it would crash.
    if not handle.__chandle__() or handle.__dlpack_device__()[0] != _CPU:
        return None
    try:
        array = np.from_dlpack(handle)
    except (BufferError, RuntimeError):  # NumPy does not know the dtype.
        return None
    return array if array.flags.writeable else None  # Before NumPy 2.2.5 it never is.


def _by_address(handle: tvm_ffi.Tensor, dtype: DataType) -> np.ndarray:
    interface = {
        "version": 3,
        "data": (handle.data_ptr(), False),
        "shape": tuple(handle.shape),
        "strides": tuple(stride * dtype.itemsize for stride in handle.strides),
        "typestr": f"<u{dtype.itemsize}",
    }
    owner = SimpleNamespace(__array_interface__=interface, handle=handle)
    return np.asarray(owner).view(dtype.numpy())


class _Staging:
    """A buffer on the host for all the bytes that a GPU's tensor spans. `elements` views it."""

    def __init__(self, handle: tvm_ffi.Tensor, dtype: DataType) -> None:
        shape, strides = tuple(handle.shape), [step * dtype.itemsize for step in handle.strides]
        reaches = [(extent - 1) * step for extent, step in zip(shape, strides)]
        below = -sum(min(reach, 0) for reach in reaches) if all(shape) else 0
        size = sum(map(abs, reaches)) + dtype.itemsize if all(shape) else 0
        self._gpu = cuda_driver.gpu(handle.__dlpack_device__()[1])
        self._start = handle.data_ptr() - below
        self._bytes = np.empty(size, np.uint8)
        self.elements = np.ndarray(
            shape, dtype.numpy(), self._bytes, below, strides if size else None
        )

    def download(self) -> None:
        if self._bytes.size:
            self._gpu.download(self._bytes.ctypes.data, self._start, self._bytes.size)

    def upload(self, array: np.ndarray) -> None:
        if not self.elements.flags.c_contiguous:
            self.download()  # What lies between the elements must stay.
        self.elements[...] = array
        if self._bytes.size:
            self._gpu.upload(self._start, self._bytes.ctypes.data, self._bytes.size)


def described_as_on(array: np.ndarray, device: Device) -> tvm_ffi.Tensor:
    """A tvm-ffi tensor of a GPU's memory, which NumPy describes and keeps alive but never reads."""
    handle, place = as_handle(array), (ctypes.c_int32 * 2)(*device.__dlpack_device__())
    ctypes.memmove(handle.__chandle__() + _DEVICE_OFFSET, place, ctypes.sizeof(place))
    return handle


def first_rows(handle: tvm_ffi.Tensor, count: int) -> tvm_ffi.Tensor:
    """A view of a GPU's tensor."""
    whole = Tensor(None, handle)
    return described_as_on(_by_address(handle, whole.dtype)[:count], whole.device)


def _on_gpu(shape: tuple[int, ...], dtype: DataType, device: Device) -> tvm_ffi.Tensor:
    size = math.prod(shape) * dtype.itemsize
    memory = np.asarray(cuda_driver.Allocation(cuda_driver.gpu(device.index), size))
    return described_as_on(memory.view(dtype.numpy()).reshape(shape), device)


def _on_ext_dev(shape: tuple[int, ...], dtype: DataType, device: Device) -> Tensor:
    import tvm_ffi

    from tvmscript.runtime.exceptions import call_native

    allocate = tvm_ffi.get_global_func(devices.EXT_DEV_ALLOCATOR)
    place = tvm_ffi.device(*device.__dlpack_device__())
    made = call_native(allocate, tvm_ffi.Shape(shape), tvm_ffi.dtype(str(dtype)), place)
    return from_handle(from_dlpack(made).handle())


def from_handle(handle: tvm_ffi.Tensor) -> Tensor:
    """`handle` as a `Tensor`, or as the registered subclass that recognises it."""
    # A tensor on compiled code's stack is no object, and so of no class.
    classes = (cls for cls, has in TENSOR_CLASSES.items() if handle.__chandle__() and has(handle))
    return next(classes, Tensor)(None, handle)


def empty(shape: Shape, dtype: DTypeLike = "float32", device: Device | None = None) -> Tensor:
    """A tensor whose elements are not set."""
    if device is not None and device.type == "ext_dev" and device.exist:
        # NumPy checks the shape, without memory for it.
        return _on_ext_dev(np.broadcast_to(0, shape).shape, DataType(dtype), device)
    if device is not None and device.type == "cuda":
        return Tensor(None, _on_gpu(np.broadcast_to(0, shape).shape, DataType(dtype), device))
    if device is not None and device.type != "cpu":
        raise RuntimeError(f"tensors cannot be made on {device}")
    return Tensor(np.empty(shape, DataType(dtype).numpy()))


def tensor(arr: ArrayLike, device: Device | None = None) -> Tensor:
    """A copy of an array, nested lists or another tensor."""
    array = np.asarray(from_dlpack(arr) if _is_foreign(arr) else arr)
    return empty(array.shape, array.dtype.name, device).copyfrom(array)


def from_dlpack(source: object) -> Tensor:
    """A tensor that shares the elements of another library's."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray):
        return Tensor(source)
    import tvm_ffi

    return Tensor(
        None, source if isinstance(source, tvm_ffi.Tensor) else tvm_ffi.from_dlpack(source)
    )


def _is_foreign(data: object) -> bool:
    return hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | Tensor)
