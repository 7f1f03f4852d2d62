"""Borders around a tensor, whose widths may be symbolic or negative."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript import arith
from tvmscript.importers.arrays import Array, Operand, R, as_array, is_equal, scalar, sliced
from tvmscript.importers.builder import current
from tvmscript.importers.shapes import full, iota, static
from tvmscript.ir import scalars
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import replaced, require_choice

MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    x: Array,
    before: Sequence[Dim],
    after: Sequence[Dim],
    mode: str = "constant",
    value: Operand = 0,
) -> Array:
    """`x` with a border along its last axes, as many as there are widths. A negative width cuts."""
    require_choice(mode, MODES, "mode")
    if len(before) != len(after) or len(before) > x.ndim:
        raise IRError("rank-mismatch", f"the padding does not suit a tensor of rank {x.ndim}")
    plain = [0] * (x.ndim - len(before))
    widths = [
        (current().simplified(low), current().simplified(high))
        for low, high in zip([*plain, *before], [*plain, *after])
    ]
    if mode == "circular":  # It is what remains after the cuts that repeats.
        x, widths = _cut(x, widths), [_not_negative(pair) for pair in widths]
    fill = as_array(value if mode == "constant" else 0, x.dtype).astype(x.dtype)
    if not is_equal(fill.size, 1):
        raise IRError("shape-mismatch", f"the padding is one value, not the shape {fill.shape}")
    number = _as_float(fill)
    fixed = [None if number is None else static(pair) for pair in widths]
    if any(flat := [width for pair in fixed for width in pair or (0, 0)]):
        x = R.nn.pad(x, flat, mode, number)
    for axis, (low, high) in enumerate(widths):
        if fixed[axis] is None and not (is_equal(low, 0) and is_equal(high, 0)):
            x = _padded_axis(x, axis, low, high, mode, fill)
    return x


def _as_float(fill: Array) -> float | None:
    """The value as an attribute, if it is known and a float holds it exactly."""
    if fill.numbers is None or not fill.may_fold:
        return None
    number = fill.numbers.item()
    return float(number) if fill.dtype.is_float or float(number) == number else None


def _not_negative(pair: tuple[Dim, Dim]) -> tuple[Dim, Dim]:
    low, high = (current().simplified(scalars.maximum(width, 0)) for width in pair)
    return low, high


def _cut(x: Array, widths: Sequence[tuple[Dim, Dim]]) -> Array:
    cuts = (_not_negative((-low, -high)) for low, high in widths)
    kept = (slice(low, scalars.maximum(dim - high, 0)) for dim, (low, high) in zip(x.shape, cuts))
    return sliced(x, dict(enumerate(kept)))


def _padded_axis(x: Array, axis: int, before: Dim, after: Dim, mode: str, fill: Array) -> Array:
    extent, facts = x.shape[axis], current().facts
    length = current().simplified(extent + before + after)
    arith.require(length >= 0, "cannot cut {} from a dimension of {}", -before - after, extent)

    def border(width: Dim) -> list[Array]:
        return [] if is_equal(width, 0) else [full(replaced(x.shape, axis, width), fill)]

    if mode == "constant" and facts.can_prove(before >= 0) and facts.can_prove(after >= 0):
        whole = R.concat([*border(before), x, *border(after)], axis)
        return whole.with_shape(replaced(x.shape, axis, length))
    places = iota(length) if is_equal(before, 0) else iota(length) - scalar(before)
    if mode == "constant":  # Every place outside reads an element that is added at the end.
        places = R.where(places < 0, scalar(extent), places)
        return R.take(R.concat([x, *border(1)], axis), places, axis, "clip")
    if mode == "reflect":
        period = scalar(scalars.maximum(2 * extent - 2, 1))
        phase = places % period
        places = R.minimum(phase, period - phase)
    return R.take(x, places, axis, "wrap" if mode == "circular" else "clip")
