"""Explicit memory, as the interpreter holds it: storage is an array of bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tvmscript.interpreter.builtins import builtin
from tvmscript.interpreter.relax import Frame
from tvmscript.interpreter.stack import run_to_end, start_call
from tvmscript.interpreter.values import Matcher, zeros
from tvmscript.ir.dtype import DataType
from tvmscript.ir.relax import Call
from tvmscript.ir.types import ShapeType, TensorType
from tvmscript.ops.system.memory import bytes_as
from tvmscript.runtime.tensors import ShapeTuple

_BYTE = DataType("uint8")


def _storage(size: ShapeTuple | np.integer, dtype: DataType) -> np.ndarray:
    return zeros(np.ravel(size).tolist(), dtype)


@builtin("builtin.alloc_tensor")
def _allocate_tensor(
    frame: Frame, call: Call, shape: ShapeTuple, dtype: DataType, *_: object
) -> np.ndarray:
    return zeros(shape, dtype)


@builtin("memory.alloc_storage")
def _allocate_bytes(
    frame: Frame, call: Call, size: ShapeTuple | np.integer, *_: object
) -> np.ndarray:
    return _storage(size, _BYTE)


@builtin("vm.alloc_storage")
def _allocate_elements(
    frame: Frame, call: Call, shape: ShapeTuple, device: object, dtype: DataType, scope: object
) -> np.ndarray:
    return _storage(shape, dtype)


@builtin("memory.alloc_tensor", "vm.alloc_tensor")
def _place_tensor(
    frame: Frame,
    call: Call,
    storage: object,
    offset: int,
    shape: object,
    dtype: DataType,
    device: object,
) -> np.ndarray:
    matcher = Matcher(frame.values)
    storage = matcher.match(storage, TensorType(None, None), "the storage")
    if offset % dtype.itemsize:
        raise ValueError(f"the offset must be a multiple of {dtype.itemsize}, not {offset}")
    return bytes_as(storage, offset, matcher.match(shape, ShapeType(), "the shape"), dtype)


@builtin("vm.call_tir_dyn")
def _call_with_sizes(
    frame: Frame, call: Call, function: object, args: tuple[Any, ...]
) -> tuple[()]:
    *tensors, sizes = args
    function = frame.interpreter.function(function) if isinstance(function, str) else function
    run_to_end(start_call(function, (*tensors, *sizes)))
    return ()
