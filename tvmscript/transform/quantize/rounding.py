"""Rounds weights to integers, and chooses the scales that go with them."""

from __future__ import annotations

import numpy as np

INT4_GROUP = 32
# The steps from zero to a group's largest weight that the search tries. The last ones clip it.
_INT4_STEPS = (8, 7, 7.5, 8.5, 9)
_BLOCK = 1 << 16  # So many weights stay in the cache throughout the search.


def _quotient(dividend: np.ndarray | float, divisor: np.ndarray) -> np.ndarray:
    """Zero where the divisor is, or nearly."""
    return np.divide(dividend, divisor, out=np.zeros_like(divisor), where=abs(divisor) > 1e-36)


def to_int8(weight: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and the scales that they share along `axes`."""
    scales = abs(weight).max(axes, keepdims=True) / 127
    return np.rint(weight * _quotient(1, scales)).astype(np.int8), scales


def _nibbles(groups: np.ndarray, inverse: np.ndarray | float) -> np.ndarray:
    steps = groups * inverse
    return np.rint(steps, out=steps).clip(-8, 7, out=steps)


def _int4_scales(groups: np.ndarray, importance: np.ndarray) -> np.ndarray:
    """For each column, the scale that leaves the least weighted square error of those tried."""
    low, high = groups.min(0), groups.max(0)
    peaks = np.where(high > -low, high, low)
    units = groups * _quotient(-1, peaks)  # The peak is negative, where there is one step more.
    weighted = units * importance
    best, scales = np.zeros_like(peaks), np.zeros_like(peaks)
    for count in _INT4_STEPS:
        steps = _nibbles(units, count)
        overlap = np.einsum("ij,ij->j", steps, weighted)
        fitted = _quotient(overlap, np.einsum("ij,ij,ij->j", steps, steps, importance))
        explained = fitted * overlap
        best, scales = np.maximum(explained, best), np.where(explained > best, fitted, scales)
    return -peaks * scales


def to_int4(weight: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bytes of the shape (..., groups, 16), and scales of (..., groups, 1). A byte has two numbers,
    each 8 too large, and the first is its low half. Zeros fill a row's last group.

    `importance` says what a square error costs at each place in a row.
    """
    *outer, depth = weight.shape
    rows, padding = weight.reshape(-1, depth), (0, -depth % INT4_GROUP)
    count = max(1, _BLOCK // depth)
    # NumPy reduces a short axis quickly only if it is the first, so a group is a column.
    costs = np.tile(np.pad(importance, padding).reshape(-1, INT4_GROUP).T, count).copy("C")
    peak = max(rows.max(), -rows.min())
    dtype = np.float16 if 1e-3 < peak < 1e5 else np.float32
    packed, scales = [], []
    for top in range(0, len(rows), count):
        block = np.pad(rows[top : top + count], ((0, 0), padding))
        groups = block.reshape(-1, INT4_GROUP).T.copy("C")
        scales.append(_int4_scales(groups, costs[:, : groups.shape[1]]).astype(dtype))
        nibbles = (_nibbles(groups, _quotient(1, scales[-1].astype(np.float32))) + 8).astype(
            "uint8"
        )
        packed.append((nibbles[::2] | nibbles[1::2] << 4).T)
    return (
        np.concatenate(packed).reshape(*outer, -1, INT4_GROUP // 2),
        np.concatenate(scales).reshape(*outer, -1, 1),
    )
