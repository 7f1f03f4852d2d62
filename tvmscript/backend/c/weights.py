"""A module's constants, laid end to end. They stay out of the C source."""

from __future__ import annotations

import numpy as np

from tvmscript.ir.data import DeferredBytes, TensorData

ALIGNMENT = 64


def aligned_bytes(size: int) -> np.ndarray:
    """Zeros, which NumPy backs with huge pages."""
    room = np.zeros(size + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:size]


class Weights:
    def __init__(self) -> None:
        self._placed: dict[int, tuple[int, TensorData]] = {}
        self.size = 0

    def offset(self, data: TensorData) -> int:
        """Where `data` begins, in bytes."""
        if id(data) not in self._placed:
            self._placed[id(data)] = self.size, data
            self.size += -(-len(data.content) // ALIGNMENT) * ALIGNMENT
        return self._placed[id(data)][0]

    def block(self) -> np.ndarray:
        """All of them in one aligned array of bytes."""
        block = aligned_bytes(self.size + ALIGNMENT)
        for offset, data in self._placed.values():
            # What is computed for the block need not be kept anywhere else.
            raw = data.content.read() if isinstance(data.content, DeferredBytes) else data.raw
            block[offset : offset + len(raw)] = np.frombuffer(raw, np.uint8)
        return block
