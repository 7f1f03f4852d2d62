"""The packed functions of TVM's machine that programs call by name, such as its key/value cache.

They take and return tvm-ffi's own values. A cache is a list of two: a tensor with room for rows,
and how many of them are filled. Compiled code shares that form, and backend/c/caches.h has the
functions that it needs without Python.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tvm_ffi

from tvmscript.runtime.devices import CPU
from tvmscript.runtime.tensors import Tensor, as_handle, tensor

CACHE = "vm.builtin.attention_kv_cache_"


def _elements(value: Any, what: str) -> np.ndarray:
    if not isinstance(value, tvm_ffi.Tensor):
        raise TypeError(f"{what} must be a tensor, not a {type(value).__name__}")
    return np.asarray(Tensor(None, value))  # Of a GPU's tensor, this is a copy.


def _keep(cache: Any, room: np.ndarray) -> None:
    """Make `room`, which is the cache's own or has taken its place, what the cache holds."""
    held = Tensor(None, cache[0])
    if held.shape != room.shape:
        cache[0] = as_handle(room) if held.device == CPU else tensor(room, held.device).handle()
    elif held.device.type == "cuda":
        held.copyfrom(room)


def _opened(cache: Any) -> tuple[np.ndarray, int]:
    is_pair = isinstance(cache, tvm_ffi.List) and len(cache) == 2
    if not (is_pair and isinstance(cache[0], tvm_ffi.Tensor) and type(cache[1]) is int):
        raise TypeError(f"the cache must be one that {CACHE}create made")
    return _elements(cache[0], "the cache"), cache[1]


def _rows_for(room: np.ndarray, value: Any) -> np.ndarray:
    rows = _elements(value, "the rows")
    if rows.dtype != room.dtype:
        raise TypeError(f"the rows must have the cache's dtype, {room.dtype}, not {rows.dtype}")
    if not rows.ndim or rows.shape[1:] != room.shape[1:]:
        raise ValueError(
            f"the rows must have the cache's shape, {room.shape}, but for the first axis"
        )
    return rows


def create(rows: Any, reserved: Any, count: int) -> tvm_ffi.List[Any]:
    """A cache with room for the shape `reserved`. It holds `count` of `rows`, or all for -1."""
    first = _elements(rows, "the rows")
    if count > len(np.atleast_1d(first)):
        raise ValueError("the count must be at most that of the rows")
    cache = append(tvm_ffi.List([as_handle(np.zeros(tuple(reserved), first.dtype)), 0]), rows)
    if count >= 0:
        cache[1] = count
    return cache


def append(cache: Any, value: Any) -> Any:
    """Only the new rows are copied, unless the room has run out and is doubled."""
    room, count = _opened(cache)
    rows = _rows_for(room, value)
    end = count + len(rows)
    if end > len(room):
        larger = np.zeros((max(end, 2 * len(room)), *room.shape[1:]), room.dtype)
        larger[:count] = room[:count]
        room = larger
    room[count:end] = rows
    _keep(cache, room)
    cache[1] = end
    return cache


def view(cache: Any, shape: Any = None) -> Any:
    """The filled rows themselves. A `shape` must be theirs."""
    room, count = _opened(cache)
    if shape is not None and tuple(shape) != room[:count].shape:
        raise ValueError(f"the shape must be that of the filled rows, {room[:count].shape}")
    return as_handle(room[:count])


def update(cache: Any, value: Any) -> Any:
    room, count = _opened(cache)
    rows = _rows_for(room, value)
    if len(rows) != count:
        raise ValueError(f"the cache has {count} rows to replace, not {len(rows)}")
    room[:count] = rows
    _keep(cache, room)
    return cache


def drop_rows(caches: Any, dropped: int) -> None:
    counts = [_opened(cache)[1] for cache in caches]
    if not all(0 <= dropped <= count for count in counts):
        raise ValueError(f"{dropped} rows cannot be dropped from a cache of {min(counts)}")
    for cache, count in zip(caches, counts):
        cache[1] = count - dropped


def clear(caches: Any) -> None:
    for cache in caches:
        drop_rows([cache], _opened(cache)[1])


def _reshape(data: Any, shape: Any) -> Any:
    return as_handle(_elements(data, "data").reshape(tuple(shape)))


BUILTINS: dict[str, Callable[..., Any]] = {
    f"{CACHE}create": create,
    f"{CACHE}append": append,
    f"{CACHE}view": view,
    f"{CACHE}update": update,
    f"{CACHE}array_popn": drop_rows,
    f"{CACHE}array_clear": clear,
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.invoke_closure": lambda _, function, *args: function(*args),
    "vm.builtin.make_tuple": lambda *fields: fields,
    "vm.builtin.null_value": lambda: None,
    "vm.builtin.reshape": _reshape,
    "vm.builtin.shape_of": lambda data: tvm_ffi.Shape(_elements(data, "data").shape),
    "vm.builtin.tensor_to_shape": lambda data: tvm_ffi.Shape(_elements(data, "data").tolist()),
    "vm.builtin.tuple_getitem": lambda fields, index: fields[index],
}


def registered_name(name: str) -> str:
    """Ours are registered under names of their own, so that TVM can load into the same process."""
    return f"tvmscript.{name}" if name in BUILTINS else name


for _name, _function in BUILTINS.items():
    tvm_ffi.register_global_func(registered_name(_name), _function, override=True)
