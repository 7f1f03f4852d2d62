"""Explicit memory, as the interpreter holds it: storage is an array of bytes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tvmscript.interpreter.builtins import builtin
from tvmscript.interpreter.relax import Frame, invoke
from tvmscript.ir.relax import Call
from tvmscript.ops.memory import bytes_as


@builtin("builtin.alloc_tensor")
def _allocate_tensor(frame: Frame, call: Call, args: list[Any]) -> np.ndarray:
    shape, dtype, *_ = args
    return np.zeros(shape, dtype.numpy())


@builtin("memory.alloc_storage")
def _allocate_bytes(frame: Frame, call: Call, args: list[Any]) -> np.ndarray:
    return np.zeros(math.prod(np.ravel(args[0]).tolist()), np.uint8)


@builtin("vm.alloc_storage")
def _allocate_elements(frame: Frame, call: Call, args: list[Any]) -> np.ndarray:
    shape, _, dtype, _ = args
    return np.zeros(math.prod(np.ravel(shape).tolist()) * dtype.itemsize, np.uint8)


@builtin("memory.alloc_tensor", "vm.alloc_tensor")
def _place_tensor(frame: Frame, call: Call, args: list[Any]) -> np.ndarray:
    storage, offset, shape, dtype, _ = args
    return bytes_as(storage, offset, shape, dtype)


@builtin("vm.call_tir_dyn")
def _call_with_sizes(frame: Frame, call: Call, args: list[Any]) -> tuple[()]:
    function, (*tensors, sizes) = args
    invoke(
        frame.interpreter.function(function) if isinstance(function, str) else function,
        (*tensors, *sizes),
    )
    return ()
