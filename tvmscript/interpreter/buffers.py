"""TIR's pointers and buffers, over NumPy's memory. No access leaves the memory that it is in."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tvmscript.interpreter.scalars import Mask, in_range
from tvmscript.ir.dtype import DataType


class Pointer(NamedTuple):
    """The byte at `offset` in `memory`."""

    memory: np.ndarray
    offset: int = 0

    @staticmethod
    def to(array: np.ndarray) -> Pointer:
        """The first element of `array`, none of whose strides is negative."""
        last = sum((extent - 1) * stride for extent, stride in zip(array.shape, array.strides))
        count = last // array.itemsize + 1 if array.size else 0
        bits = array.view(f"u{array.itemsize}")
        return Pointer(as_strided(bits, (count,), (array.itemsize,)).view(np.uint8))

    def plus(self, distance: int) -> Pointer:
        return Pointer(self.memory, self.offset + distance)


def packed_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class View:
    """A buffer as the program runs. Offsets are in elements. A vector's lanes are the last axis.

    If iterations that run at once each allocate the buffer, `copies` has the offset of each one's.
    """

    def __init__(
        self,
        name: str,
        data: Pointer,
        dtype: DataType,
        shape: Sequence[int],
        strides: Sequence[int] = (),
        offset: int = 0,
        function: str = "",
    ) -> None:
        self._place = f"{name}, in {function}" if function else name
        if min(shape, default=0) < 0:
            raise ValueError(f"{name} cannot have a dimension of {min(shape)}")
        self.name, self.data, self.dtype, self.shape = name, data, dtype, tuple(shape)
        self.strides, self.offset = tuple(strides or packed_strides(shape)), offset
        self.copies: np.ndarray | int = 0
        size = dtype.element.itemsize
        self._skipped, start = divmod(data.offset, size)
        usable = max(len(data.memory) - start, 0) // size * size
        self._elements = data.memory[start : start + usable].view(dtype.element.numpy())

    def _positions(self, indices: Sequence[np.ndarray], active: Mask) -> np.ndarray:
        position = np.asarray(self.offset + self.copies, np.int64)
        for axis, (index, extent, stride) in enumerate(zip(indices, self.shape, self.strides)):
            place = f"axis {axis} of {self._place}"
            position = position + in_range(index.astype(np.int64), extent, active, place) * stride
        if (lanes := self.dtype.lanes) > 1:
            spread = np.atleast_1d(position)[..., None] * lanes + np.arange(lanes)
            position = spread.reshape(*spread.shape[:-2], -1)
        position, place = np.asarray(position + self._skipped), f"the memory of {self._place}"
        return in_range(position, len(self._elements), active, place)

    def load(self, indices: Sequence[np.ndarray], active: Mask) -> np.ndarray:
        positions = self._positions(indices, active)
        if not self._elements.size:  # No point is active, then.
            return np.zeros(positions.shape, self._elements.dtype)
        return np.asarray(self._elements[positions])

    def store(self, indices: Sequence[np.ndarray], value: np.ndarray, active: Mask) -> None:
        if not self._elements.flags.writeable:
            raise ValueError(f"{self.name} is written to, but its memory is read-only")
        positions, value, mask = np.broadcast_arrays(
            self._positions(indices, active), value, active
        )
        chosen = ... if active is True else mask
        self._elements[positions[chosen]] = value[chosen]

    def address(self, indices: Sequence[np.ndarray]) -> Pointer:
        position = sum(int(index) * stride for index, stride in zip(indices, self.strides))
        return self.data.plus((self.offset + position) * self.dtype.itemsize)

    def array(self) -> np.ndarray:
        """The elements themselves."""
        if 0 in self.shape:
            return np.empty(self.shape, self._elements.dtype)
        self._positions(np.ix_(*([0, extent - 1] for extent in self.shape)), True)  # The corners.
        size = self._elements.itemsize
        start = self._elements[self._skipped + self.offset :].view(f"u{size}")
        strides = [stride * size for stride in self.strides]
        return as_strided(start, self.shape, strides).view(self._elements.dtype)
