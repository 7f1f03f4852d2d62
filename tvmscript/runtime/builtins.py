"""The packed functions of TVM's machine that programs call by name, such as its key/value cache.

They take and return tvm-ffi's own values. A cache is a list of two: a tensor of rows (its buffer),
and how many of them are filled. Compiled code shares that form, and backend/c/builtins.h has the
functions that it needs without Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi

from tvmscript.runtime.collectives import COLLECTIVES
from tvmscript.runtime.devices import CPU
from tvmscript.runtime.tensors import Tensor, as_handle, first_rows, tensor

CACHE = "vm.builtin.attention_kv_cache_"


def _elements(value: object, what: str) -> np.ndarray:
    if not isinstance(value, tvm_ffi.Tensor):
        raise TypeError(f"{what} must be a tensor, not a {type(value).__name__}")
    return np.asarray(Tensor(None, value))  # Of a GPU's tensor, this is a copy.


def _store(cache: tvm_ffi.List[Any], buffer: np.ndarray) -> None:
    """Put `buffer` in the cache, unless it is a view of the memory that is there already."""
    held = Tensor(None, cache[0])
    if held.shape != buffer.shape:
        cache[0] = as_handle(buffer) if held.device == CPU else tensor(buffer, held.device).handle()
    elif held.device.type == "cuda":
        held.copyfrom(buffer)


class _Cache(NamedTuple):
    fields: tvm_ffi.List[Any]
    buffer: np.ndarray  # For a cache on a GPU, a copy.
    filled: int

    @staticmethod
    def of(cache: object) -> _Cache:
        if isinstance(cache, tvm_ffi.List) and len(cache) == 2:
            buffer, filled = cache
            if isinstance(buffer, tvm_ffi.Tensor) and type(filled) is int:
                return _Cache(cache, _elements(buffer, "the cache"), filled)
        raise TypeError(f"the cache must be one that {CACHE}create made")


def _rows_for(buffer: np.ndarray, value: object) -> np.ndarray:
    rows = _elements(value, "the rows")
    if rows.dtype != buffer.dtype:
        raise TypeError(f"the rows must have the cache's dtype, {buffer.dtype}, not {rows.dtype}")
    if not rows.ndim or rows.shape[1:] != buffer.shape[1:]:
        raise ValueError(
            f"the rows must have the cache's shape, {buffer.shape}, but for the first axis"
        )
    return rows


def create(rows: object, reserved: Sequence[int], count: int) -> object:
    """A cache whose buffer has the shape `reserved`. It holds `count` of `rows`, or all for -1."""
    first = _elements(rows, "the rows")
    if count > len(np.atleast_1d(first)):
        raise ValueError("the count must be at most that of the rows")
    assert isinstance(rows, tvm_ffi.Tensor)
    zeros, device = np.zeros(tuple(reserved), first.dtype), Tensor(None, rows).device
    buffer = tensor(zeros, device).handle() if device.type == "cuda" else as_handle(zeros)
    cache = tvm_ffi.List([buffer, 0])
    append(cache, rows)
    if count >= 0:
        cache[1] = count
    return cache


def append(cache: object, value: object) -> object:
    """Only the new rows are copied, unless the buffer is full and is doubled."""
    fields, buffer, count = _Cache.of(cache)
    rows = _rows_for(buffer, value)
    end = count + len(rows)
    if end > len(buffer):
        larger = np.zeros((max(end, 2 * len(buffer)), *buffer.shape[1:]), buffer.dtype)
        larger[:count] = buffer[:count]
        buffer = larger
    buffer[count:end] = rows
    _store(fields, buffer)
    fields[1] = end
    return cache


def view(cache: object, shape: Sequence[int] | None = None) -> tvm_ffi.Tensor:
    """The filled rows themselves. A `shape` must be theirs."""
    fields, buffer, count = _Cache.of(cache)
    if shape is not None and tuple(shape) != buffer[:count].shape:
        raise ValueError(f"the shape must be that of the filled rows, {buffer[:count].shape}")
    is_on_gpu = Tensor(None, fields[0]).device.type == "cuda"
    return first_rows(fields[0], count) if is_on_gpu else as_handle(buffer[:count])


def update(cache: object, value: object) -> object:
    fields, buffer, count = _Cache.of(cache)
    rows = _rows_for(buffer, value)
    if len(rows) != count:
        raise ValueError(f"the cache has {count} rows to replace, not {len(rows)}")
    buffer[:count] = rows
    _store(fields, buffer)
    return cache


def drop_rows(caches: Sequence[object], dropped: int) -> None:
    opened = [_Cache.of(cache) for cache in caches]
    if not all(0 <= dropped <= cache.filled for cache in opened):
        fewest = min(cache.filled for cache in opened)
        raise ValueError(f"{dropped} rows cannot be dropped from a cache of {fewest}")
    for cache in opened:
        cache.fields[1] = cache.filled - dropped


def clear(caches: Sequence[object]) -> None:
    for cache in caches:
        _Cache.of(cache).fields[1] = 0


def _reshape(data: object, shape: Sequence[int]) -> tvm_ffi.Tensor:
    return as_handle(_elements(data, "data").reshape(tuple(shape)))


def _debug(token: object, name: str, place: str, *args: object) -> object:
    tvm_ffi.get_global_func(registered_name(name))(place, *args)
    return token


def _debug_print(place: str, data: object) -> None:
    array = _elements(data, "what is printed")
    print(f"{place}: shape = {array.shape}, dtype = {array.dtype}, data =\n{array}")


BUILTINS: dict[str, Callable[..., object]] = {
    f"{CACHE}create": create,
    f"{CACHE}append": append,
    f"{CACHE}view": view,
    f"{CACHE}update": update,
    f"{CACHE}array_popn": drop_rows,
    f"{CACHE}array_clear": clear,
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.debug_print": _debug_print,
    "vm.builtin.invoke_closure": lambda _, function, *args: function(*args),
    "vm.builtin.invoke_debug_func": _debug,
    "vm.builtin.make_tuple": lambda *fields: fields,
    "vm.builtin.null_value": lambda: None,
    "vm.builtin.reshape": _reshape,
    "vm.builtin.shape_of": lambda data: tvm_ffi.Shape(_elements(data, "data").shape),
    "vm.builtin.tensor_to_shape": lambda data: tvm_ffi.Shape(_elements(data, "data").tolist()),
    "vm.builtin.tuple_getitem": lambda fields, index: fields[index],
    **COLLECTIVES,
    # TVM frees a field early. A tuple here is immutable, and its fields live as long as it does.
    "vm.builtin.tuple_reset_item": lambda fields, index: (),
}


def registered_name(name: str) -> str:
    """Ours are registered under names of their own, so that TVM can load into the same process."""
    return f"tvmscript.{name}" if name in BUILTINS else name
