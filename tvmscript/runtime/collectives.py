"""The packed functions behind `R.ccl`, on the default group of torch.distributed.

They have the names and the arguments of TVM's, so its lowered modules run too. There is one group,
so `in_group` changes nothing. Each fills its last argument.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np
import tvm_ffi

from tvmscript.runtime import numerics
from tvmscript.runtime.tensors import Tensor, from_dlpack

# By the numbers that stand for sum, prod, min, max and avg.
_REDUCTIONS = (np.add, np.multiply, np.minimum, np.maximum, np.add)
_AVERAGE = 4


def _torch() -> ModuleType:
    torch = sys.modules.get("torch")  # A program that has a group has imported it.
    if torch is None or not (
        torch.distributed.is_available() and torch.distributed.is_initialized()
    ):
        raise RuntimeError(
            "R.ccl needs a group of workers: have each call "
            'torch.distributed.init_process_group("gloo") first, as under torchrun'
        )
    return torch


def _bytes(array: np.ndarray) -> object:
    """PyTorch's view of a contiguous array. Bytes travel whatever the dtype."""
    return _torch().from_numpy(array.reshape(-1).view("uint8"))


def _gathered(own: np.ndarray) -> np.ndarray:
    """Every worker's array, along a new first axis."""
    group = _torch().distributed
    parts = np.empty((group.get_world_size(), *own.shape), own.dtype)
    group.all_gather([_bytes(parts[at, ...]) for at in range(len(parts))], _bytes(own))
    return parts


def _require_workers(name: str, whole: Tensor, part: Tensor) -> int:
    workers = _torch().distributed.get_world_size()
    total, each = (int(np.prod(tensor.shape)) for tensor in (whole, part))
    if total != workers * each:
        planned = total // max(each, 1)
        raise ValueError(f"R.ccl.{name} is for {planned} workers, but the group has {workers}")
    return workers


def allreduce(x: Tensor, kind: Sequence[int], in_group: bool, out: Tensor) -> None:
    torch, reduction = _torch(), _REDUCTIONS[kind[0]]
    result = numerics.widened(x.numpy())
    if reduction is np.add and result.dtype.kind == "f":
        torch.distributed.all_reduce(torch.from_numpy(result))
    else:  # PyTorch lacks some dtypes, and its minimum and maximum may drop a NaN.
        result = reduction.reduce(_gathered(result))
    if kind[0] == _AVERAGE:
        workers = torch.distributed.get_world_size()
        if result.dtype.kind == "f":
            result = result / workers
        else:  # Towards zero, as `R.mean` rounds.
            result = (result - np.fmod(result, workers)) // workers
    out.copyfrom(result)


def allgather(x: Tensor, in_group: bool, out: Tensor) -> None:
    _require_workers("allgather", out, x)
    out.copyfrom(_gathered(x.numpy()).reshape(out.shape))


def broadcast_from_worker0(x: Tensor, in_group: bool, out: Tensor) -> None:
    _torch().distributed.broadcast(_bytes(result := x.numpy()), 0)
    out.copyfrom(result)


def scatter_from_worker0(x: Tensor, in_group: bool, out: Tensor) -> None:
    """The workers' parts lie one after another in `x`."""
    group, workers = _torch().distributed, _require_workers("scatter_from_worker0", x, out)
    parts = [*map(_bytes, np.split(x.numpy().ravel(), workers))] if group.get_rank() == 0 else None
    group.scatter(_bytes(result := np.empty(out.shape, out.dtype.numpy())), parts, 0)
    out.copyfrom(result)


def _packed(function: Callable[..., None]) -> Callable[..., None]:
    def call(x: tvm_ffi.Tensor, *rest: object) -> None:
        *options, out = rest
        function(from_dlpack(x), *options, from_dlpack(out))

    return call


COLLECTIVES = {
    f"runtime.disco.{function.__name__}": _packed(function)
    for function in (allreduce, allgather, broadcast_from_worker0, scatter_from_worker0)
}
