"""Dropout."""

from __future__ import annotations

from tvmscript.importers.arrays import Array
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import full
from tvmscript.ir.dtype import BOOL
from tvmscript.ir.errors import IRError


@converts("Dropout")
def _dropout(
    x: Array, ratio: Array | float = 0.5, training_mode: Array | None = None, *, seed: int = 0
) -> tuple[Array, Array]:
    if training_mode is not None and (training_mode.numbers is None or training_mode.numbers.any()):
        raise IRError("unsupported", "dropout in training is not supported")
    return x, full(x.shape, True, BOOL)
