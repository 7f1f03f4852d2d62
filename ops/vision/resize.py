"""Scaling images, as ONNX's Resize does: along one axis after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvmscript import arith, te
from tvmscript.ir.core import Condition, Expr
from tvmscript.ir.dtype import FLOAT32, FLOAT64, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.node import Attrs
from tvmscript.ir.prim import is_prim
from tvmscript.ir.relax import Call
from tvmscript.ir.scalars import rounded
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import Dim, Dims, ShapeExpr, TensorType, as_dim
from tvmscript.ops.declaration import Operator, Spelling, operator
from tvmscript.ops.layouts import layout_of, spatial_axes
from tvmscript.ops.parameters import Floats, Shape
from tvmscript.ops.rules import require_choice
from tvmscript.ops.samples import Case, case, f16, f32, u8
from tvmscript.ops.tensor.shapes import select_by_index
from tvmscript.ops.vision import interpolation
from tvmscript.ops.vision.interpolation import MAX_COORDINATE, OFFSETS
from tvmscript.runtime import numerics

_KINDS = {"nearest_neighbor": "nearest", "linear": "linear", "cubic": "cubic"}
_USUAL_SIDE = 256
_CROP = "tf_crop_and_resize"
# Where pixel i of n lies among the m old ones. A fraction of integers, so that ties are exact.
_FRACTIONS: dict[str, Callable[[Expr, Dim, Dim], tuple[Expr, Dim]]] = {
    "half_pixel": lambda i, n, m: ((2 * i + 1) * m - n, 2 * n),
    "pytorch_half_pixel": lambda i, n, m: (((2 * i + 1) * m - n) * te.minimum(n - 1, 1), 2 * n),
    "tf_half_pixel_for_nn": lambda i, n, m: ((2 * i + 1) * m, 2 * n),
    "align_corners": lambda i, n, m: (i * (m - 1), te.maximum(n - 1, 1)),
    "asymmetric": lambda i, n, m: (i * m, n),
}
_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "round": te.round,
    "floor": te.floor,
    "ceil": te.ceil,
    "round_prefer_floor": lambda at: te.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: te.floor(at + 0.5),
}


def _checked(attrs: Attrs, rank: int) -> tuple[str, str, str]:
    """The interpolation, coordinate and rounding modes. As in TVM, no type rule checks them."""
    mode = attrs.coordinate_transformation_mode
    rounding = attrs.rounding_method or ("round" if mode == "align_corners" else "floor")
    require_choice(attrs.method, _KINDS, "method")
    require_choice(mode, (*_FRACTIONS, _CROP), "coordinate_transformation_mode")
    require_choice(rounding, _ROUNDINGS, "rounding_method")
    if mode == _CROP and len(attrs.roi) != 2 * rank:
        message = f"roi has a start for each of {rank} axes, then an end, not {list(attrs.roi)}"
        raise IRError("bad-attribute", message, argument="roi")
    return _KINDS[attrs.method], mode, rounding


def _require_pixels(extents: Dims, size: Dims) -> None:
    for old, new in zip(extents, size):
        arith.require(te.any(old > 0, new == 0), "an empty axis cannot be resized to {}", new)


def _positions(mode: str, new: int, old: int, roi: Floats) -> np.ndarray:
    pixel = np.arange(new)
    if mode == _CROP:
        start, end = np.array(roi, FLOAT32).astype(FLOAT64)
        along = pixel / (new - 1) if new > 1 else np.full(new, 0.5)
        return ((start + along * (end - start)) * (old - 1)).astype(FLOAT32).astype(FLOAT64)
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return np.zeros(1)
    if mode == "align_corners":
        return pixel * (old - 1) / (new - 1)
    centred = (pixel + (mode != "asymmetric") / 2) * old / new
    return centred - mode.endswith("half_pixel") / 2


def _evaluate(data: np.ndarray, size: tuple[int, ...], **given: Any) -> np.ndarray:
    attrs, rank = Attrs(given), len(size)
    kind, mode, rounding = _checked(attrs, rank)
    layout = layout_of(attrs.layout, "NC" + spatial_axes(rank))
    image, beside = layout.unpack_array(data), np.zeros(size, bool)
    _require_pixels(image.shape[2:], size)
    for axis, (old, new) in enumerate(zip(image.shape[2:], size)):
        at = _positions(mode, new, old, attrs.roi[axis::rank])
        np.moveaxis(beside, axis, -1)[..., (at < 0) | (at > old - 1)] = True
        at, image = np.clip(at, -MAX_COORDINATE, MAX_COORDINATE), np.moveaxis(image, axis + 2, -1)
        if kind == "nearest":
            tie = {"round_prefer_floor": np.floor, "round_prefer_ceil": np.ceil}.get(rounding)
            at = np.where(at % 1 == 0.5, tie(at), at.round()) if tie else getattr(np, rounding)(at)
            image = image[..., numerics.cast(at, INT64).clip(0, old - 1)]
        else:
            pixels = numerics.cast(np.floor(at), INT64)[:, None] + OFFSETS[kind]
            weights = interpolation.weight_array(kind, at[:, None] - pixels, attrs.cubic_alpha)
            if kind == "cubic" and attrs.cubic_exclude:
                weights *= (pixels >= 0) & (pixels < old)
                weights /= weights.sum(1, keepdims=True)
            image = (image[..., pixels.clip(0, old - 1)] * weights).sum(-1)
        image = np.moveaxis(image, -1, axis + 2)
    dtype = attrs.out_dtype or numerics.dtype_of(data)
    if kind != "nearest" and not dtype.is_float:
        image = np.rint(image)
    if mode == _CROP:
        fill = numerics.cast(attrs.extrapolation_value, dtype)
        image = np.where(beside, fill, numerics.cast(image, dtype))
    return layout.pack_array(image)


def _source_positions(mode: str, new: Dim, old: Dim, roi: Floats) -> te.Tensor:
    def position(pixel: Expr) -> Expr:
        if mode != _CROP:
            above, below = _FRACTIONS[mode](pixel, te.maximum(new, 1), old)
            return te.cast(above, FLOAT64) / below
        start, end = (te.const(rounded(edge, FLOAT32), FLOAT64) for edge in roi)
        along = te.select(new > 1, te.cast(pixel, FLOAT64) / te.maximum(new - 1, 1), 0.5)
        # Rounding to float32 keeps a point that should be on the last pixel from missing it.
        at = te.cast((start + along * (end - start)) * (old - 1), FLOAT32)
        return te.cast(te.minimum(te.maximum(at, -MAX_COORDINATE), MAX_COORDINATE), FLOAT64)

    return te.compute((new,), position, "position")


def _resize_axis(image: te.Tensor, axis: int, at: te.Tensor, attrs: Attrs) -> te.Tensor:
    kind, _, rounding = _checked(attrs, image.ndim - 2)
    old, offsets = image.shape[axis], OFFSETS[kind]
    to_pixel, table = (
        _ROUNDINGS[rounding if kind == "nearest" else "floor"],
        (len(offsets), *at.shape),
    )

    def unclamped(tap: Dim, pixel: Expr) -> Expr:
        return te.cast(to_pixel(at[pixel]), INT64) + (tap + offsets[0])

    def weight(tap: Expr, pixel: Expr) -> Expr:
        each = interpolation.weights(kind, at[pixel] - te.floor(at[pixel]), attrs.cubic_alpha)
        if kind == "cubic" and attrs.cubic_exclude:
            taps = [unclamped(other, pixel) for other in range(len(each))]
            each = [te.select((i >= 0) & (i < old), w, 0) for i, w in zip(taps, each)]
            return te.cast(select_by_index(each, tap) / sum(each[1:], each[0]), image.dtype)
        return te.cast(select_by_index(each, tap), image.dtype)

    pixels = te.compute(
        table, lambda *i: te.maximum(te.minimum(unclamped(*i), old - 1), 0), "pixel"
    )
    weights = None if kind == "nearest" else te.compute(table, weight, "weight")

    def element(*i: Expr) -> Expr:
        taps = [
            image[(*i[:axis], pixels[tap, i[axis]], *i[axis + 1 :])] for tap in range(len(offsets))
        ]
        if weights is not None:
            taps = [value * weights[tap, i[axis]] for tap, value in enumerate(taps)]
        return sum(taps[1:], taps[0])

    return te.compute((*image.shape[:axis], *at.shape, *image.shape[axis + 1 :]), element, "resize")


def _is_likely(condition: Condition) -> bool:
    """Whether `condition` holds for images of a usual size."""
    usual = dict.fromkeys(variables(condition), _USUAL_SIDE)
    return bool(arith.decide(substitute(condition, usual)))


def _lower(ty: TensorType, data: te.Tensor, size: Dims, **given: Any) -> te.Tensor:
    attrs, rank = Attrs(given), len(size)
    kind, mode, _ = _checked(attrs, rank)
    layout = layout_of(attrs.layout, "NC" + spatial_axes(rank))
    image, dtype = layout.unpack(data), attrs.out_dtype or data.dtype
    extents = image.shape[2:]
    _require_pixels(extents, size)
    positions = [
        _source_positions(mode, size[a], extents[a], attrs.roi[a::rank]) for a in range(rank)
    ]
    if kind != "nearest":
        real = FLOAT64 if dtype is FLOAT64 else interpolation.interpolation_dtype(image.dtype)
        image = image.astype(real)
    # The last axis needs gathering, so it goes when the image is smallest.
    shrinks = dtype.is_float and _is_likely(size[0] < extents[0])
    for axis in range(rank) if shrinks else reversed(range(rank)):
        image = _resize_axis(image, axis + 2, positions[axis], attrs)
    if kind != "nearest" and not dtype.is_float:
        image = te.round(image)

    def cropped(*i: Expr) -> Expr:
        points = [(at[pixel], old - 1) for at, pixel, old in zip(positions, i[2:], extents)]
        is_beside = te.any(*((at < 0) | (at > last) for at, last in points))
        wide = dtype if not dtype.is_float else FLOAT64 if dtype is FLOAT64 else FLOAT32
        fill = te.cast(te.const(attrs.extrapolation_value, FLOAT64), wide)
        return te.select(is_beside, fill, te.cast(image[i], wide))

    return layout.pack(te.compute(image.shape, cropped, "crop") if mode == _CROP else image)


def _resize(rank: int, default_rounding: str, samples: list[Case]) -> Operator:
    standard = "NC" + spatial_axes(rank)

    def rule(
        data: TensorType,
        size: Shape,
        *,
        roi: Floats | None = None,
        layout: str = standard,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = default_rounding,
        cubic_alpha: float = -0.75,
        cubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: DataType | None = None,
    ) -> TensorType:
        """Scale the spatial axes to `size`, with the method nearest_neighbor, linear or cubic.

        The attributes mean what those of ONNX's Resize do. Mixed integers are rounded.
        """
        if size.ty.ndim != rank:
            message = f"size must have {rank} dimensions, but it is {size.ty!r}"
            raise IRError("rank-mismatch", message, argument="size")
        stored = layout_of(layout, standard)
        dims, dtype = stored.standard_dims(data), out_dtype or data.dtype
        if dims is None or not isinstance(size, ShapeExpr):
            return stored.tensor(None, dtype)
        return stored.tensor((*dims[:2], *map(as_dim, size)), dtype)

    declared = operator(f"image.resize{rank}d", samples=samples)(rule)
    declared.reference(_evaluate)
    declared.lowering(_lower)

    @declared.decomposition
    def _(data: Expr, size: Expr, *, layout: str, **attrs: object) -> Expr:
        # What fills the outside of a crop is a constant, and has no part in the gradient.
        stored, linear = (
            layout_of(layout, standard),
            {**attrs, "extrapolation_value": 0.0, "out_dtype": None},
        )

        def resized(units: Expr, axis: int) -> Expr:
            return declared(
                units, [size[at] if at + 2 == axis else 1 for at in range(rank)], **linear
            )

        return stored.pack_relax(calculus.as_products(stored.unpack_relax(data), resized))

    @declared.constructor
    def _(data: Expr, size: Dim | Sequence[Dim], *args: object, **kwargs: object) -> Call:
        return declared.call(data, per_axis(size, rank), *args, **kwargs)

    @declared.canonical
    def _(attrs: dict[str, Any]) -> None:
        roi = (0.0,) if attrs["roi"] is None else attrs["roi"]
        attrs["roi"] = roi * 2 * rank if len(roi) == 1 else roi

    @declared.spelling
    def _(call: Call) -> Spelling:
        return call.args, {**call.attrs, "roi": [te.const(x, FLOAT32) for x in call.attrs.roi]}

    return declared


def per_axis(size: Dim | Sequence[Dim], rank: int) -> Expr | Sequence[Dim]:
    """A size of one number stands for that many pixels along each axis."""
    if isinstance(size, Sequence):
        return [*size] * rank if len(size) == 1 else size
    return size if isinstance(size, Expr) and not is_prim(size) else (size,) * rank


resize2d = _resize(
    2,
    "round",
    [
        case(f32("n", 2, 3, "m"), (5, 4)),
        case(u8(1, 4, 3, 2), (6, 7), None, "NHWC", "nearest_neighbor", "asymmetric", "ceil"),
        case(f16(1, 1, 4, 5), (3, 8), (0.1, -0.2, 0.9, 1), "NCHW", "cubic", _CROP, "", -0.5, 1, 7),
    ],
)
resize3d = _resize(
    3, "", [case(f32(1, 1, 2, 3, "n"), (1, 4, 3), coordinate_transformation_mode="align_corners")]
)
