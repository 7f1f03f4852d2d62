"""What a package of its own uses to add types and functions."""

from __future__ import annotations

import ctypes
from _ctypes import CFuncPtr
from collections.abc import Callable
from typing import TypeVar

import tvm_ffi

from tvmscript.runtime.packed import PackedFunc
from tvmscript.runtime.registry import convert
from tvmscript.runtime.tensors import TENSOR_CLASSES, Tensor

T = TypeVar("T", bound=type[Tensor])

# An object type is declared in C++ and given its Python class entirely by tvm-ffi.
Object = tvm_ffi.Object
register_object = tvm_ffi.register_object


def register_tensor_class(recognises: PackedFunc) -> Callable[[T], T]:
    """A decorator: tensors for which `recognises` is true arrive as this subclass of `Tensor`.

    tvm-ffi has one type code for all tensors, so only the code that made one can tell its class.
    """

    def register(cls: T) -> T:
        TENSOR_CLASSES[cls] = recognises.handle
        return cls

    return register


def extract_ext_funcs(declare: CFuncPtr) -> dict[str, PackedFunc]:
    """The functions that a C entry point declares, without entering the global registry.

    `declare` is from ctypes. It is `int declare(TVMFFIObjectHandle add)`, calls the packed
    function `add(name, function)` for each, and returns nonzero if it has raised an error.
    """
    functions: dict[str, PackedFunc] = {}
    add = convert(functions.__setitem__).handle
    if ctypes.cast(declare, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p))(add.__chandle__()):
        _raise_pending_error()
    return functions


def _raise_pending_error() -> None:
    """tvm-ffi collects an error only from a packed function, so we call one that just fails."""
    fail = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -1)
    address = ctypes.cast(fail, ctypes.c_void_p).value or 0
    tvm_ffi.Function.__from_extern_c__(address, keep_alive_object=fail)()
