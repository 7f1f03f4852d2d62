"""The random choices of one statement."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import numpy as np

from tvmscript.ir.core import Var
from tvmscript.ir.dtype import FLOAT32, DataType
from tvmscript.ir.types import Dim, Dims
from tvmscript.testing.strategies.types import COMMON_DTYPES, symbolic_dimension

MAX_SCALE = 31
_EXTENTS = (1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5, 6, 6, 8)


class Dice(Random):
    """A lower `scale` gives smaller extents, then no symbolic `sizes`, then only float32. It
    changes little else, so a failure tends to stay while the scale shrinks."""

    def __init__(self, seed: int | str, scale: int, sizes: Sequence[Var]) -> None:
        super().__init__(seed)
        self.scale, self.sizes = scale, sizes
        # Many passes take only the usual spelling: nothing negative, and most defaults kept.
        self.is_tame = self.chance(0.5)

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def extent(self) -> int:
        return min(self.choice(_EXTENTS), self.scale + 2)

    def dimension(self) -> Dim:
        extent = self.extent()
        if self.sizes and self.chance(0.2):
            symbolic = symbolic_dimension(self, self.sizes, extent)
            return symbolic if self.scale > 4 else extent
        return extent

    def dims(self, rank: int, are_long: bool = False) -> Dims:
        """Where all are equal, a mistake in the axes gives no error, only wrong elements."""
        if are_long:
            return tuple(self.dimension() + self.extent() + 2 for _ in range(min(rank, 3)))
        if self.chance(0.15):
            return (min(self.extent(), 4),) * rank
        return tuple(self.dimension() for _ in range(rank))

    def dtype(self, usual: DataType = FLOAT32, share: float = 0.6) -> DataType:
        """`usual` for that `share` of the draws."""
        other = self.choice(COMMON_DTYPES[:2] + COMMON_DTYPES[:8] + COMMON_DTYPES)
        return usual if self.chance(share) or self.scale < 2 else other

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.getrandbits(32))
