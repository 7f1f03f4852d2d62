"""What schedules need to know of a processor."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tvmscript.backend.cpu import processor
from tvmscript.backend.instructions import MULTIPLIES
from tvmscript.ir.dtype import DataType
from tvmscript.ir.types import Dim

CACHE_LINE = 64
_CACHE_WAY = 4096  # Bytes, in the first cache.


def is_in_one_set(step: Dim, dtype: DataType) -> bool:
    """Whether elements so far apart compete for the same few lines of the first cache."""
    return type(step) is int and step > 0 and step * dtype.itemsize % _CACHE_WAY == 0


class Hardware(NamedTuple):
    features: frozenset[str]  # As the table of instructions names them.
    vector_bytes: int
    vector_registers: int
    cache_bytes: int  # What a core can count on in the largest cache that it has to itself.

    @staticmethod
    def with_features(macros: Collection[str]) -> Hardware:
        """From what a C compiler predefines for the processor."""
        on_arm = (row.feature for row in MULTIPLIES if f"__ARM_FEATURE_{row.feature}" in macros)
        features = frozenset(["cpu", *processor.features(macros), *on_arm])
        if "AVX512F" in features:
            return Hardware(features, 64, 32, 1 << 20)
        if "AVX" in features:
            return Hardware(features, 32, 16, 1 << 19)
        return Hardware(features, 16, 32 if "__aarch64__" in macros else 16, 1 << 19)

    def with_vectors_of(self, size: int) -> Hardware:
        """The processor, using no instruction on vectors of more than `size` bytes."""
        wider = {row.feature for row in MULTIPLIES if row.columns * row.accumulator.itemsize > size}
        return self._replace(features=self.features - wider | {"cpu"}, vector_bytes=size)

    @property
    def has_masks(self) -> bool:
        """Whether one instruction can load or store only some lanes of a vector."""
        return "AVX512VL" in self.features

    def lanes(self, dtype: DataType) -> int:
        return self.vector_bytes // dtype.itemsize
