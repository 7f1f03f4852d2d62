"""A running program's values, in a few words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tvmscript.interpreter.values import imported, type_of
from tvmscript.ir.dtype import DataType
from tvmscript.tools.shapes import brief

_SHOWN_WHOLE = 8


class Statistics(NamedTuple):
    """The first four are of the finite elements, and NaN if there is none."""

    least: float
    greatest: float
    mean: float
    deviation: float
    nans: int
    infinities: int


def statistics(array: np.ndarray) -> Statistics:
    wide = np.asarray(array, np.float64)
    is_finite, nans = np.isfinite(wide), int(np.isnan(wide).sum())
    finite = wide if is_finite.all() else wide[is_finite]
    with np.errstate(all="ignore"):
        moments = (finite.min(), finite.max(), finite.mean(), finite.std()) if finite.size else ()
    return Statistics(*(moments or (np.nan,) * 4), nans, wide.size - finite.size - nans)  # type: ignore[call-arg]


def flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The leaves of nested tuples, as `name.0`, `name.1.0` and so on."""
    value = imported(value)
    if type(value) is tuple:
        for position, field in enumerate(value):
            yield from flattened(f"{name}.{position}", field)
    elif value is not None:
        yield name, value


def summary(value: Any) -> str:
    """A value's type, then its elements if they are few, or else their range and mean."""
    if not isinstance(value, np.ndarray):
        is_plain = isinstance(value, int | float | str | np.generic | tuple)
        return f"{getattr(value, 'item', lambda: value)()!r:.100}" if is_plain else "an object"
    spec = ".6g" if DataType(value.dtype.name).is_float else ""
    if value.size <= _SHOWN_WHOLE:
        elements = ", ".join(format(element, spec) for element in value.ravel().tolist())
        return f"{brief(type_of(value))}  {f'[{elements}]' if value.ndim else elements}"
    found, parts = statistics(value), [brief(type_of(value))]
    if found.nans + found.infinities < value.size:
        parts += [f"{name} {x:.6g}" for name, x in zip(("min", "max", "mean", "std"), found)]
    parts += [f"{n:,} {what}" for n, what in zip(found[4:], ("NaN", "infinite")) if n]
    return "  ".join(parts)
