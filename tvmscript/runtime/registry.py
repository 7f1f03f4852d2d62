"""The global functions that Python, C++ and compiled code share. The registry is tvm-ffi's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeVar, overload

import tvm_ffi

from tvmscript.ir.errors import did_you_mean
from tvmscript.runtime import module  # noqa: F401  (It adds the conversions of modules.)
from tvmscript.runtime.builtins import registered_name
from tvmscript.runtime.packed import PackedFunc, as_callback, from_packed, to_packed

F = TypeVar("F", bound=Callable[..., object])


def convert(value: object) -> Any:
    """`value` as it comes back from a packed function: a Python function is a `PackedFunc`."""
    return from_packed(tvm_ffi.convert([to_packed(value)])[0])


@overload
def register_global_func(name: str, function: F, override: bool = False) -> F: ...
@overload
def register_global_func(
    name: str, function: None = None, override: bool = False
) -> Callable[[F], F]: ...
@overload
def register_global_func(name: F) -> F: ...
def register_global_func(
    name: str | F, function: F | None = None, override: bool = False
) -> F | Callable[[F], F]:
    """Register a function under `name`, for `R.call_packed`, its kin and C++ to find.

    Also a decorator, with or without a name. Tensors arrive as `Tensor`s.
    """
    if callable(name):
        return register_global_func(name.__name__, name, override)
    if function is None:
        return lambda decorated: register_global_func(name, decorated, override)
    if not callable(function):
        raise TypeError(f"what is registered as {name!r} must be a function, not {function!r}")
    handle: Callable[..., object] = (
        function.handle if isinstance(function, PackedFunc) else function
    )
    if not isinstance(handle, tvm_ffi.Function):
        handle = as_callback(handle)
    tvm_ffi.register_global_func(name, handle, override)
    return function


@overload
def get_global_func(name: str, allow_missing: Literal[False] = False) -> PackedFunc: ...
@overload
def get_global_func(name: str, allow_missing: bool) -> PackedFunc | None: ...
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
