"""Tensors, devices and functions as a running program sees them.

The front end uses a few modules of this package, so what needs NumPy or tvm-ffi loads on first use.
"""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes
from tvmscript.runtime.devices import Device, cpu, cuda, device, enabled, ext_dev

if TYPE_CHECKING:
    from tvmscript.runtime import cpp
    from tvmscript.runtime.cuda_driver import empty_cache
    from tvmscript.runtime.executable import Executable, VirtualMachine
    from tvmscript.runtime.extensions import (
        Object,
        extract_ext_funcs,
        register_object,
        register_tensor_class,
    )
    from tvmscript.runtime.module import Module, load_module
    from tvmscript.runtime.registry import (
        PackedFunc,
        convert,
        get_global_func,
        list_global_func_names,
        register_global_func,
        remove_global_func,
    )
    from tvmscript.runtime.tensors import ShapeTuple, Tensor, empty, from_dlpack, tensor
    from tvmscript.runtime.threads import num_threads, set_num_threads

__all__ = [
    "Device", "Executable", "Module", "Object", "PackedFunc", "ShapeTuple", "Tensor",
    "VirtualMachine", "convert", "cpp", "cpu", "cuda", "device", "empty", "empty_cache", "enabled",
    "ext_dev", "extract_ext_funcs", "from_dlpack", "get_global_func", "list_global_func_names",
    "load_module", "num_threads", "register_global_func", "register_object",
    "register_tensor_class", "remove_global_func", "set_num_threads", "tensor",
]  # fmt: skip

__getattr__ = late_attributes(
    __name__,
    {
        "ir": "DataType Scriptable=Node",
        "ir.enumerations": "DataTypeCode",
        "tir.constructors": "const",
        "runtime.cuda_driver": "empty_cache",
        "runtime.devices": "device_from_target=device",
        "runtime.extensions": "Object extract_ext_funcs register_object register_tensor_class",
        "runtime.executable": "Executable VirtualMachine",
        "runtime.module": "Module load_module",
        "runtime.registry": (
            "PackedFunc convert get_global_func list_global_func_names register_global_func "
            "register_func=register_global_func remove_global_func"
        ),
        "runtime.tensors": (
            "ShapeTuple Tensor NDArray=Tensor empty from_dlpack tensor array=tensor"
        ),
        "runtime.threads": "num_threads set_num_threads",
    },
)
