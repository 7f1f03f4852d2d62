"""Evens out the channels of a product's input, so that no outlier sets the scale of its group.

A product is the same if each channel of its input is divided by a number by which the weights for
that channel are multiplied, or if an offset is subtracted whose product is added afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Fewer rows than this say little of other inputs.
LEAST_ROWS = 16


class Smoothing(NamedTuple):
    """The input becomes `(x - offsets) * factors`, whose channels have the mean square `power`."""

    offsets: np.ndarray | None
    factors: np.ndarray
    power: np.ndarray


def _relative(sizes: np.ndarray, floor: float) -> np.ndarray:
    """Over the typical size, and at least `floor`: a silent channel may not always be so."""
    typical = np.median(sizes) or sizes.mean() or 1
    return (sizes / typical + floor).astype(np.float32)


def _offsets(rows: np.ndarray) -> np.ndarray | None:
    """The medians of the channels that lie off zero by more than chance. A mean would follow
    the few tokens at which a language model's activations are huge."""
    low, median, high = np.quantile(rows, [0.25, 0.5, 0.75], axis=0).astype(np.float32)
    is_shifted = abs(median) > 4 * (high - low) / np.sqrt(len(rows))
    return median * is_shifted if is_shifted.any() else None


def smoothing(weights: Sequence[np.ndarray], rows: np.ndarray | None, share: float) -> Smoothing:
    """For `weights` that all multiply inputs like `rows`. They take over `share` of the inputs'
    unevenness. Without `rows`, the channels are taken to be alike."""
    depth = weights[0].shape[-1]
    offsets, peaks, power = None, np.ones(depth, np.float32), np.ones(depth, np.float32)
    if rows is not None:
        offsets = _offsets(rows)
        centered = rows if offsets is None else rows - offsets
        # Each row gets scales of its own, so only the proportions within it count.
        lengths = np.linalg.norm(centered.astype(np.float64), axis=1, keepdims=True)
        squares = np.square(centered / np.where(lengths > 0, lengths, 1))
        peaks = _relative(np.square(squares).mean(0) ** 0.25, 0.1)
        power = _relative(squares.mean(0), 0.1)
    matrices = (weight.reshape(-1, depth) for weight in weights)
    columns = _relative(np.sqrt(sum(np.einsum("ij,ij->j", w, w) for w in matrices)), 0.01)
    factors = (columns / peaks) ** share
    return Smoothing(offsets, factors, power * factors**2)
