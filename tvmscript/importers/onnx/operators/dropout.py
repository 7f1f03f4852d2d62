"""Dropout."""

from __future__ import annotations

from tvmscript.importers import random
from tvmscript.importers.arrays import Array
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.shapes import full
from tvmscript.ir.dtype import BOOL


@converts("Dropout")
def _dropout(
    x: Array,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
) -> tuple[Array, Array]:
    if training_mode is None or _is_zero(training_mode) or _is_zero(ratio):
        return x, full(x.shape, True, BOOL)
    return random.dropout(x, 0.5 if ratio is None else ratio, training_mode, seed)


def _is_zero(value: Array | float | None) -> bool:
    return (
        isinstance(value, Array)
        and value.may_fold
        and value.numbers is not None
        and not value.numbers.any()
    )
