"""Padding and resizing."""

from __future__ import annotations

from collections.abc import Sequence

from tvmscript.importers import padding
from tvmscript.importers.arrays import Array, R, constant, is_equal, vector
from tvmscript.importers.builder import current
from tvmscript.importers.onnx.table import Node, converts
from tvmscript.importers.resize import CROP, Interpolation, Target, resize
from tvmscript.importers.shapes import Integers, as_scalar, by_axis, choose, integers, static
from tvmscript.ir import scalars
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axes_of, require_choice

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def _given(operand: Array | None) -> Array | None:
    """Exporters write an empty tensor for an input that they leave out."""
    return None if operand is None or is_equal(operand.size, 0) else operand


def _vector(operand: Array, length: int, name: str) -> Array:
    if operand.ndim != 1 or (isinstance(operand.size, int) and operand.size != length):
        message = f"{name} must be a vector of {length} elements, not of the shape {operand.shape}"
        raise IRError("shape-mismatch", message)
    return operand.with_shape([length])


@converts("Pad")
def _pad(
    x: Array,
    pads: Integers,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str,
    value: float = 0,
) -> Array:
    require_choice(mode, _PAD_MODES, "mode")
    named: Sequence[Dim] = range(x.ndim) if axes is None else integers(axes)
    if (fixed := static(named)) is not None:
        axes_of(fixed, x.ndim, "axes")
    widths = integers(_vector(pads, 2 * len(named), "pads") if isinstance(pads, Array) else pads)
    if len(widths) != 2 * len(named):
        raise IRError("bad-attribute", f"pads must have {2 * len(named)} values")
    before, after = (by_axis(named, widths[at:], [0] * x.ndim) for at in (0, len(named)))
    fill = _given(constant_value)
    return padding.pad(x, before, after, _PAD_MODES[mode], value if fill is None else fill)


def _scaled(extents: Sequence[Dim], scales: Array) -> list[Target]:
    scales = _vector(scales, len(extents), "scales").astype(FLOAT32)
    numbers = scales.numbers
    if numbers is not None and not ((numbers > 0) & (numbers < 2**31)).all():
        raise IRError(
            "bad-attribute", f"scales must be positive and finite, not {numbers.tolist()}"
        )
    # The product is a float32, as in ONNX Runtime, so 10 elements scaled by 0.7 are 7.
    lengths = R.floor(vector(extents).astype(FLOAT32) * scales).astype(INT64)
    sizes = integers(lengths, are_sizes=True)
    return [Target(size, scales[at]) for at, size in enumerate(sizes)]


def _sized(extents: Sequence[Dim], sizes: Array, policy: str) -> list[Target]:
    require_choice(policy, ("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy")
    wanted = integers(_vector(sizes, len(extents), "sizes"), are_sizes=True)
    if any(isinstance(size, int) and size < 0 for size in wanted):
        raise IRError("negative-dimension", f"sizes cannot be {wanted}")
    if policy == "stretch":
        return list(map(Target, wanted))
    above, below = wanted[0], extents[0]
    for new, old in zip(wanted[1:], extents[1:]):
        wins = new * below < above * old if policy == "not_larger" else new * below > above * old
        above, below = (
            current().size(choose(wins, *pair)) for pair in ((new, above), (old, below))
        )
    below = scalars.maximum(below, 1)
    scale = (as_scalar(above, FLOAT64) / as_scalar(below, FLOAT64)).astype(FLOAT32)
    return [Target((2 * above * old + below) // (2 * below), scale) for old in extents]


@converts("Resize")
def _resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "round_prefer_floor",
    node: Node,
) -> Array:
    if node.opset < 11 and roi is not None:  # The second input is the scales.
        return _upsample(x, roi, mode=mode)
    named = axes_of(axes, x.ndim, "axes") or list(range(x.ndim))
    extents = [x.shape[axis] for axis in named]
    roi, scales, sizes = map(_given, (roi, scales, sizes))
    if sizes is not None and (scales is None or not isinstance(scales.size, int)):
        targets = _sized(extents, sizes, keep_aspect_ratio_policy)
    elif scales is not None and (sizes is None or not isinstance(sizes.size, int)):
        targets = _scaled(extents, scales)
    else:
        raise IRError("bad-model", "it must have either scales or sizes")
    if coordinate_transformation_mode == CROP and roi is not None:
        starts, ends = (_vector(roi, 2 * len(named), "roi").reshape(2, -1)[at] for at in (0, 1))
        targets = [each._replace(region=(starts[at], ends[at])) for at, each in enumerate(targets)]
    how = Interpolation(
        mode,
        coordinate_transformation_mode,
        nearest_mode,
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value,
    )
    return resize(x, dict(zip(named, targets)), how)


@converts("Upsample")
def _upsample(x: Array, scales: Array | Sequence[float], *, mode: str) -> Array:
    factors = scales if isinstance(scales, Array) else constant(scales, FLOAT32)
    how = Interpolation("linear" if mode == "bilinear" else mode, "asymmetric", "floor")
    return resize(x, dict(enumerate(_scaled(x.shape, factors))), how)
