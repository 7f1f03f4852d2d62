"""Decides how each weight is stored, and makes its constants once for all its layers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import ml_dtypes
import numpy as np

from tvmscript.transform.quantize import rounding
from tvmscript.transform.quantize.calibration import Observed
from tvmscript.transform.quantize.formulas import Stored, constant
from tvmscript.transform.quantize.layers import Input, Product, Weight
from tvmscript.transform.quantize.smoothing import LEAST_ROWS, Smoothing, smoothing

# A kernel rescales its sums after each group, so groups are as long as the outliers allow.
_LONGEST_SMOOTHED_GROUP, _LONGEST_GROUP = 128, 64
# Smaller or narrower tables are positions, angles and the like, which int4 would spoil.
_LEAST_VOCABULARY, _LEAST_WIDTH = 4096, 129


def _families(products: Iterable[Product]) -> Iterator[tuple[list[Weight], list[Input]]]:
    """Products that share a weight or an input, directly or not, must be smoothed alike."""
    neighbours: dict[Weight | Input, list[Weight | Input]] = {}
    for weight, source in products:
        neighbours.setdefault(weight, []).append(source)
        neighbours.setdefault(source, []).append(weight)
    while neighbours:
        family, pending = [], [next(iter(neighbours))]
        while pending:
            if (member := pending.pop()) in neighbours:
                family.append(member)
                pending += neighbours.pop(member)
        weights = [member for member in family if isinstance(member, Weight)]
        yield weights, [member for member in family if isinstance(member, Input)]


def _halved(weight: Weight, is_multiplied: bool) -> np.ndarray:
    """A table that is only looked up may be float16, which is as small and has three more bits."""
    fits_float16 = not is_multiplied and 1e-2 < abs(weight.floats()).max() < 6e4
    return weight.array.astype(np.float16 if fits_float16 else ml_dtypes.bfloat16)


class Storage:
    """`smoothings` has each weight of a product, with None if it is rounded as it is."""

    def __init__(
        self, precision: str, products: Iterable[Product], observed: Mapping[Input, Observed]
    ) -> None:
        self.precision = precision
        self.smoothings: dict[Weight, Smoothing | None] = {}
        self._calibrated: set[Weight] = set()
        self.matrix, self.filters = cache(self._matrix), cache(self._filters)
        for weights, inputs in _families(products):
            seen = [rows for each in inputs if (rows := observed[each].rows) is not None]
            sample = np.concatenate(seen) if sum(map(len, seen)) >= LEAST_ROWS else None
            arrays, found = [each.floats() for each in weights], None
            if sample is not None:
                self._calibrated.update(weights)
                # int4 has too few steps to take over as much from the inputs as int8 does.
                found = smoothing(arrays, sample, 0.25 if precision == "int4" else 0.5)
            elif precision == "int4":  # Here it pays to even out the weights alone.
                found = smoothing(arrays, None, 0.5)
            self.smoothings |= dict.fromkeys(weights, found)

    def depth(self, weight: Weight) -> int:
        """The length of a row, with the zeros that it is stored with."""
        depth = weight.array.shape[-1]
        return depth + -depth % rounding.INT4_GROUP if self._is_int4(weight) else depth

    def group(self, weight: Weight) -> int:
        """How many elements of a row share a scale in int8, in the weight and in its inputs."""
        longest = _LONGEST_SMOOTHED_GROUP if weight in self._calibrated else _LONGEST_GROUP
        depth = self.depth(weight)
        return next((size for size in range(longest, 0, -32) if depth % size == 0), depth)

    def _is_int4(self, weight: Weight) -> bool:
        rows, width = weight.array.shape[-2:]
        is_vocabulary = rows >= _LEAST_VOCABULARY and width >= _LEAST_WIDTH
        return self.precision == "int4" and (weight in self.smoothings or is_vocabulary)

    def _matrix(self, weight: Weight) -> Stored:
        """A product's weight, or an embedding's table."""
        if self.precision == "bfloat16":
            return Stored(constant(_halved(weight, is_multiplied=weight in self.smoothings)))
        smoothed = self.smoothings.get(weight)
        rows = weight.floats() / smoothed.factors if smoothed else weight.floats()
        if self._is_int4(weight):
            importance = smoothed.power if smoothed else np.ones(rows.shape[-1], np.float32)
            return Stored(*map(constant, rounding.to_int4(rows, importance)))
        groups = rows.reshape(*rows.shape[:-1], -1, self.group(weight))
        return Stored(*map(constant, rounding.to_int8(groups, (-1,))))

    def _filters(self, weight: Weight, axis: int) -> Stored:
        """A convolution's weight, whose output channels are along `axis`."""
        if self.precision == "bfloat16":
            return Stored(constant(_halved(weight, is_multiplied=True)))
        others = tuple(each for each in range(weight.array.ndim) if each != axis)
        numbers, scales = rounding.to_int8(weight.floats(), others)
        return Stored(constant(numbers), constant(scales.ravel()))
