"""NVIDIA's driver, as far as tensors need it: memory, copies and waiting."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import cache, cached_property

LIBRARY = "libcuda.so.1"
_OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_COMPUTE_CAPABILITY = (75, 76)  # The attributes for its major and its minor number.
EMPTY_CACHE = "__tvmscript_empty_cache"
# That function of each loaded library that has one, by the library's path.
block_caches: dict[str, Callable[[], object]] = {}


class CudaError(RuntimeError):
    """There is no driver or no GPU, or the driver reported a failure."""


class Driver:
    def __init__(self, library: str) -> None:
        try:
            self._library = ctypes.CDLL(library)
        except OSError as error:
            advice = 'install it, or use tvmscript.cpu() and the target "c"'
            raise CudaError(f"NVIDIA's driver cannot be loaded ({error}): {advice}") from None
        count = c_int(0)
        if (status := self._library.cuInit(0)) != _NO_DEVICE:
            self._check(status, "cuInit")
            self.call("cuDeviceGetCount", byref(count))
        self.device_count = count.value

    def call(self, name: str, *args: object) -> None:
        self._check(getattr(self._library, name)(*args), name)

    def _check(self, status: int, name: str) -> None:
        if status:
            text = c_char_p()
            self._library.cuGetErrorString(status, byref(text))
            kind = MemoryError if status == _OUT_OF_MEMORY else CudaError
            raise kind(f"{name} failed: {(text.value or b'unknown error').decode()}")


class Gpu:
    """A device's primary context, which CUDA's runtime, and so PyTorch and CuPy, also use."""

    def __init__(self, driver: Driver, index: int) -> None:
        if not 0 <= index < driver.device_count:
            raise CudaError(
                f"there is no GPU cuda:{index}: the driver finds {driver.device_count}; "
                "check nvidia-smi and $CUDA_VISIBLE_DEVICES"
            )
        self._driver, self._device = driver, c_int()
        driver.call("cuDeviceGet", byref(self._device), index)

    @cached_property
    def _context(self) -> c_void_p:
        """Made on first use, since it takes memory on the GPU, which compiling does not need."""
        self._driver.call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), self._device)
        return context

    @property
    def capability(self) -> tuple[int, int]:
        major, minor = c_int(), c_int()
        for number, attribute in zip((major, minor), _COMPUTE_CAPABILITY):
            self._driver.call("cuDeviceGetAttribute", byref(number), attribute, self._device)
        return major.value, minor.value

    def call(self, name: str, *args: object) -> None:
        self._driver.call("cuCtxPushCurrent_v2", self._context)
        try:
            self._driver.call(name, *args)
        finally:
            self._driver.call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def sync(self) -> None:
        self.call("cuCtxSynchronize")

    def upload(self, target: int, source: int, size: int) -> None:
        self.sync()  # Work on any stream may still be using the memory.
        self.call("cuMemcpyHtoD_v2", c_uint64(target), c_void_p(source), c_size_t(size))
        self.sync()  # The copy may return once the data has reached a staging buffer.

    def download(self, target: int, source: int, size: int) -> None:
        self.sync()
        self.call("cuMemcpyDtoH_v2", c_void_p(target), c_uint64(source), c_size_t(size))


class Allocation:
    """A GPU's memory. NumPy takes it for an array of bytes, which must never be read."""

    def __init__(self, owner: Gpu, size: int) -> None:
        address = c_uint64()
        owner.call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        weakref.finalize(self, _free, owner, address).atexit = False
        self.__array_interface__ = {
            "version": 3,
            "data": (address.value, False),
            "shape": (size,),
            "typestr": "|u1",
        }


def _free(owner: Gpu, address: c_uint64) -> None:
    owner.sync()  # Another library may have borrowed the memory for work that is still queued.
    owner.call("cuMemFree_v2", address)


_driver, _gpu = cache(Driver), cache(Gpu)


def gpu(index: int) -> Gpu:
    return _gpu(_driver(LIBRARY), index)


def empty_cache() -> None:
    """Give the driver the GPU memory that compiled modules keep for later calls, so that another
    library can have it. Weights and live tensors stay."""
    for free_blocks in list(block_caches.values()):
        free_blocks()


def device_count() -> int:
    """Zero without a driver that works."""
    try:
        return _driver(LIBRARY).device_count
    except CudaError:
        return 0
