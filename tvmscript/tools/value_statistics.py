"""Statistics and one-line summaries of a running program's values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvmscript.interpreter.values import imported, type_of
from tvmscript.ir.dtype import DataType
from tvmscript.tools.type_format import short_type

_SHOWN_WHOLE = 8


class Statistics(NamedTuple):
    """The first four are of the finite elements, and NaN if there is none."""

    least: float
    greatest: float
    mean: float
    deviation: float
    nans: int
    infinities: int


def statistics(array: np.ndarray | np.generic) -> Statistics:
    wide = np.asarray(array, np.float64)
    is_finite, nans = np.isfinite(wide), int(np.isnan(wide).sum())
    finite = wide if is_finite.all() else wide[is_finite]
    infinities = wide.size - finite.size - nans
    if not finite.size:
        return Statistics(np.nan, np.nan, np.nan, np.nan, nans, infinities)
    with np.errstate(all="ignore"):
        return Statistics(finite.min(), finite.max(), finite.mean(), finite.std(), nans, infinities)


def flattened(name: str, value: object) -> Iterator[tuple[str, object]]:
    """The leaves of nested tuples, as `name.0`, `name.1.0` and so on."""
    value = imported(value)
    if type(value) is tuple:
        for position, field in enumerate(value):
            yield from flattened(f"{name}.{position}", field)
    elif value is not None:
        yield name, value


def summary(value: object) -> str:
    """A value's type, then its elements if they are few, or else their range and mean."""
    if not isinstance(value, np.ndarray):
        is_plain = isinstance(value, int | float | str | np.generic | tuple)
        return f"{getattr(value, 'item', lambda: value)()!r:.100}" if is_plain else "an object"
    spec = ".6g" if DataType(value.dtype.name).is_float else ""
    if value.size <= _SHOWN_WHOLE:
        elements = ", ".join(format(element, spec) for element in value.ravel().tolist())
        return f"{short_type(type_of(value))}  {f'[{elements}]' if value.ndim else elements}"
    found, parts = statistics(value), [short_type(type_of(value))]
    if found.nans + found.infinities < value.size:
        parts += [f"{name} {x:.6g}" for name, x in zip(("min", "max", "mean", "std"), found)]
    parts += [f"{n:,} {what}" for n, what in zip(found[4:], ("NaN", "infinite")) if n]
    return "  ".join(parts)
