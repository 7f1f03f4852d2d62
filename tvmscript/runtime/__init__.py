"""Tensors, devices and functions as a running program sees them.

The front end uses a few modules of this package, so what needs NumPy or tvm-ffi loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tvmscript.runtime.devices import Device, cpu, cuda, device
from tvmscript.runtime.threads import num_threads, set_num_threads

if TYPE_CHECKING:
    from tvmscript.runtime.machine import Executable, VirtualMachine
    from tvmscript.runtime.packed import PackedFunc, get_global_func, register_global_func
    from tvmscript.runtime.tensors import ShapeTuple, Tensor, empty, from_dlpack, tensor

_LATE = {
    "machine": ("Executable", "VirtualMachine"),
    "packed": ("PackedFunc", "get_global_func", "register_global_func"),
    "tensors": ("ShapeTuple", "Tensor", "empty", "from_dlpack", "tensor"),
}


def __getattr__(name: str) -> Any:
    for module, names in _LATE.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
