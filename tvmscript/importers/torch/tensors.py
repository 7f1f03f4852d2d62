"""PyTorch's dtypes and tensors as ours, and how their elements lie in memory."""

from __future__ import annotations

import operator

import numpy as np
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def dtype_of(dtype: torch.dtype) -> DataType:
    name = str(dtype).removeprefix("torch.")
    if dtype.is_complex or name.startswith(("q", "bits")) or name.endswith("_x2"):
        raise IRError("unsupported", f"Relax has no tensors of {name}")
    return DataType(name)


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy, on the same device."""
    if (
        tensor.is_meta
        or tensor.layout is not torch.strided
        or type(tensor.data) is not torch.Tensor
    ):
        kind = f"{type(tensor).__name__} on {tensor.device} with the layout {tensor.layout}"
        raise IRError("unsupported", f"the elements of a {kind} cannot be read")
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view of the elements as integers."""
    return tensor.detach().view(_BITS[tensor.element_size()])


def as_numpy(tensor: torch.Tensor) -> np.ndarray:
    """The elements of a snapshot, shared if they are on the CPU."""
    dtype = dtype_of(tensor.dtype)
    return bits_of(tensor).cpu().numpy().view(dtype.numpy())


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the slowest to the fastest. For symbolic strides, those of the example."""
    strides = [each if isinstance(each, int) else each.node.hint for each in tensor.stride()]
    axes = list(range(tensor.ndim))
    if None in strides:
        return axes
    # The stride of an axis of one element means nothing, so such an axis stays where it is.
    long = [axis for axis in axes if not isinstance(size := tensor.shape[axis], int) or size != 1]
    ordered = iter(sorted(long, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in long else axis for axis in axes]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill its memory from the start, each once."""
    step = 1
    for axis in reversed(memory_order(tensor)):
        if not statically_known_true((tensor.shape[axis] == 1) | (tensor.stride(axis) == step)):
            return False
        step *= tensor.shape[axis]
    return statically_known_true(tensor.storage_offset() == 0)


def is_view(node: fx.Node) -> bool:
    """Whether the node's result shares the memory of its first argument."""
    source = node.all_input_nodes[0] if node.target is operator.getitem else node
    return getattr(source.target, "is_view", False)
