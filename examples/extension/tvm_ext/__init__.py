"""An extension of tvmscript. Importing it adds its functions, types, device and operator."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

from tvm_ext.operators import add_one
from tvmscript import runtime

_PATH = Path(__file__).with_name("libtvm_ext.so")
runtime.load_module(_PATH, share_symbols=True)
_LIB = ctypes.CDLL(str(_PATH))


def _function(name: str) -> Any:
    return runtime.get_global_func(f"tvm_ext.{name}")


bind_add = _function("bind_add")
sym_add = _function("sym_add")
ivec_create = _function("ivec_create")
bytes_in_use = _function("bytes_in_use")


@runtime.register_object("tvm_ext.IntVec")
class IntVec(runtime.Object):
    """Integers that C++ holds."""

    def __getitem__(self, index: int) -> int:
        return _function("ivec_get")(self, index)


@runtime.register_tensor_class(_function("nd_is_subclass"))
class NDSubClass(runtime.Tensor):
    """A tensor that carries a number, which adding them adds."""

    @staticmethod
    def create(additional_info: int) -> NDSubClass:
        return _function("nd_create")(additional_info)

    @property
    def additional_info(self) -> int:
        return _function("nd_additional_info")(self)

    def __add__(self, other: NDSubClass) -> NDSubClass:
        return _function("nd_add")(self, other)
