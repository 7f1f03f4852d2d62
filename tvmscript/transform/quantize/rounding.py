"""Rounds weights to integers, and chooses the scales that go with them."""

from __future__ import annotations

import numpy as np

INT4_GROUP = 32


def _inverse(scales: np.ndarray) -> np.ndarray:
    return np.divide(1, scales, out=np.zeros_like(scales), where=abs(scales) > 1e-37)


def to_int8(weight: np.ndarray, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Integers, and the scales that they share along `axes`."""
    weight = weight.astype(np.float32, copy=False)
    scales = abs(weight).max(axes, keepdims=True) / 127
    return np.rint(weight * _inverse(scales)).astype(np.int8), scales


def to_int4(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bytes of the shape (..., groups, 16) and scales of (..., groups, 1). A byte has two numbers,
    the first in its low half, which are 8 too large. Zeros fill the last group."""
    padding = [(0, 0)] * (weight.ndim - 1) + [(0, -weight.shape[-1] % INT4_GROUP)]
    groups = np.pad(weight.astype(np.float32), padding).reshape(*weight.shape[:-1], -1, INT4_GROUP)
    peaks = np.take_along_axis(groups, abs(groups).argmax(-1)[..., None], -1)
    scales = (peaks / -8).astype(np.float16)
    nibbles = (np.rint(groups * _inverse(scales.astype(np.float32))).clip(-8, 7) + 8).astype(
        "uint8"
    )
    return nibbles[..., ::2] | nibbles[..., 1::2] << 4, scales
