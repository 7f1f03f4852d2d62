"""The operators of `nn` that only move elements: padding, flattening and pixel shuffle."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tvmscript import arith, te
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import calculus, np
from tvmscript.ir.relax import Call
from tvmscript.ir.types import Dim, Dims, TensorType
from tvmscript.ops.declaration import R, operator
from tvmscript.ops.nn.windows import padded_array
from tvmscript.ops.parameters import Ints
from tvmscript.ops.rules import require_choice, require_positive, tensor_of
from tvmscript.ops.samples import case, f16, f32, i32, u8
from tvmscript.ops.tensor.reshape import reshaped_back
from tvmscript.runtime import numerics


def _reflected(index: Expr, extent: Dim) -> Expr:
    period = te.maximum(2 * extent - 2, 1)
    return te.minimum(index % period, period - index % period)


# For each mode but "constant": NumPy's name for it, and where it reads for an index outside.
_BORDERS: dict[str, tuple[str, Callable[[Expr, Dim], Expr]]] = {
    "reflect": ("reflect", _reflected),
    "replicate": ("edge", lambda index, extent: te.minimum(te.maximum(index, 0), extent - 1)),
    "circular": ("wrap", lambda index, extent: index % extent),
}


@operator(
    "nn.pad",
    samples=[
        case(f32(2, "n"), [0, 1, 2, 0], pad_value=1.5),
        case(i32(3, 1), [5, 2, 1, 1], "reflect"),
        case(u8("n", 3), [0, 0, -1, 2], "replicate"),
        case(f16(3), [4, 1], "circular"),
    ],
)
def pad(data: TensorType, *, pad_width: Ints, pad_value: float, pad_mode: str) -> TensorType:
    """`data` in a border. `pad_width` has the widths before and after each axis in turn.

    `pad_mode` is "constant", "reflect", "replicate" or "circular". A negative width cuts.
    """
    if len(pad_width) != 2 * data.ndim:
        rank = "an unknown number" if data.ndim == -1 else data.ndim
        message = f"pad_width must have two values for each of {rank} axes, not {len(pad_width)}"
        raise IRError("bad-attribute", message, argument="pad_width")
    if data.dims is None:
        return tensor_of(None, data.dtype, data.ndim)
    dims = []
    for dim, before, after in zip(data.dims, pad_width[::2], pad_width[1::2]):
        dims.append(dim + (before + after))
        arith.require(dims[-1] >= 0, "cannot cut {} from a dimension of {}", -before - after, dim)
    return tensor_of(dims, data.dtype)


@pad.constructor  # TVM takes `pad_mode` before `pad_value`, and prints it after.
def _(
    data: Expr, pad_width: int | Sequence[int], pad_mode: str = "constant", pad_value: float = 0.0
) -> Call:
    return pad.call(data, pad_width, pad_value, pad_mode)


def _widths(shape: Dims, pad_width: Ints, pad_mode: str) -> list[tuple[int, int]]:
    require_choice(pad_mode, ["constant", *_BORDERS], "pad_mode")
    widths = list(zip(pad_width[::2], pad_width[1::2]))
    for dim, pair in zip(shape, widths):
        if pad_mode != "constant" and max(pair) > 0:
            arith.require(dim > 0, "an empty axis has no {} padding", pad_mode)
    return widths


@pad.reference
def _(data: np.ndarray, *, pad_width: Ints, pad_value: float, pad_mode: str) -> np.ndarray:
    widths = _widths(data.shape, pad_width, pad_mode)
    if pad_mode in _BORDERS:
        return padded_array(data, widths, mode=_BORDERS[pad_mode][0])
    value = numerics.cast(pad_value, numerics.dtype_of(data))
    return padded_array(data, widths, constant_values=value)


@pad.lowering
def _(
    _: TensorType, data: te.Tensor, *, pad_width: Ints, pad_value: float, pad_mode: str
) -> te.Tensor:
    widths = _widths(data.shape, pad_width, pad_mode)
    if pad_mode == "constant":
        return te.pad(data, pad_width[::2], pad_width[1::2], te.const(pad_value, "float64"))

    def source(index: Expr, extent: Dim, pair: tuple[int, int]) -> Expr:
        inner = index - pair[0]
        if max(pair) <= 0:
            return inner
        # The choice is not needed, but tells a backend where the elements are consecutive.
        is_outside = te.any(inner < 0, inner >= extent)
        return te.select(is_outside, _BORDERS[pad_mode][1](inner, extent), inner)

    dims = [dim + sum(pair) for dim, pair in zip(data.shape, widths)]
    return te.compute(dims, lambda *i: data[list(map(source, i, data.shape, widths))], "pad")


@pad.decomposition
def _(data: Expr, *, pad_width: Ints, pad_value: float, pad_mode: str) -> Expr | None:
    if pad_mode == "constant":
        return None
    return calculus.as_take(lambda places: pad(places, pad_width, pad_mode), data)


pad.gradient(lambda grad, y, data, *, pad_width, **_: pad(grad, [-width for width in pad_width]))


def _require_rank_from(least: int, data: TensorType) -> None:
    if data.ndim < least:
        rank = "an unknown number" if data.ndim == -1 else data.ndim
        message = f"data must have at least {least} dimensions, not {rank}"
        raise IRError("rank-mismatch", message, argument="data")


def _flattened(dims: Dims) -> Dims:
    return dims[0], arith.product(dims[1:])


@operator("nn.batch_flatten", samples=[case(f32("n", 2, 3)), case(i32(2, "n", 2, 1))])
def batch_flatten(data: TensorType) -> TensorType:
    """`data` as a matrix, with a row for each index of its first axis."""
    if data.ndim != -1:
        _require_rank_from(2, data)
    return data if data.ndim == 2 else tensor_of(data.dims and _flattened(data.dims), data.dtype, 2)


@batch_flatten.reference
def _(data: np.ndarray) -> np.ndarray:
    return data.reshape(len(data), math.prod(data.shape[1:]))


@batch_flatten.lowering
def _(_: TensorType, data: te.Tensor) -> te.Tensor:
    return te.reshape(data, _flattened(data.shape))


batch_flatten.gradient(reshaped_back)


def _shuffled(dims: Dims, factor: int) -> Dims:
    *lead, channels, height, width = dims
    message = "{} channels do not divide into squares of {} by {}"
    arith.require(channels % factor**2 == 0, message, channels, factor, factor)
    return *lead, arith.simplify(channels // factor**2), height * factor, width * factor


@operator("nn.pixel_shuffle", samples=[case(f32(2, 8, "n", 3), 2), case(u8(9, 1, 2), 3)])
def pixel_shuffle(data: TensorType, *, upscale_factor: int) -> TensorType:
    """Channels moved into space: (..., C * r * r, H, W) becomes (..., C, H * r, W * r)."""
    require_positive(upscale_factor, "upscale_factor")
    _require_rank_from(3, data)
    return tensor_of(data.dims and _shuffled(data.dims, upscale_factor), data.dtype, data.ndim)


@pixel_shuffle.reference
def _(data: np.ndarray, *, upscale_factor: int) -> np.ndarray:
    (*lead, channels, height, width), r = data.shape, upscale_factor
    squares = data.reshape(*lead, channels // r**2, r, r, height, width)
    spread = np.moveaxis(squares, (-4, -3), (-3, -1))
    return spread.reshape(*lead, channels // r**2, height * r, width * r)


@pixel_shuffle.lowering
def _(_: TensorType, data: te.Tensor, *, upscale_factor: int) -> te.Tensor:
    def element(*indices: Expr) -> Expr:
        (*lead, c, y, x), r = indices, upscale_factor
        return data[*lead, (c * r + y % r) * r + x % r, y // r, x // r]

    return te.compute(_shuffled(data.shape, upscale_factor), element, "pixel_shuffle")


@pixel_shuffle.gradient
def _(grad: Expr, y: Expr, data: Expr, *, upscale_factor: int) -> Expr:
    (*_, height, width), r = data.shape, upscale_factor
    squares = calculus.reshaped(grad, (arith.product(y.shape[:-2]), height, r, width, r))
    return calculus.reshaped(R.permute_dims(squares, [0, 2, 4, 1, 3]), data.shape)
