"""Fourier transforms and mel filters. The last axis of a signal has its real part, and its
imaginary part if it has one."""

from __future__ import annotations

from tvmscript import arith
from tvmscript.importers import fourier
from tvmscript.importers.arrays import Array, R, is_equal, scalar
from tvmscript.importers.builder import current
from tvmscript.importers.checks import checked_shape
from tvmscript.importers.fourier import Complex
from tvmscript.importers.onnx.files import dtype_of
from tvmscript.importers.onnx.table import converts
from tvmscript.importers.padding import pad
from tvmscript.importers.shapes import as_scalar, by_axis, choose, integer, iota, static
from tvmscript.importers.windows import tap_positions
from tvmscript.ir import scalars
from tvmscript.ir.dtype import FLOAT64
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axis_of, require_float, require_rank


def _complex(signal: Array) -> Complex:
    """In float64, since in float32 the rounding of the strong bins would swamp the weak ones."""
    require_float(signal.type)
    wide, parts = signal.astype(FLOAT64), signal.shape[-1]
    arith.require((parts == 1) | (parts == 2), "the last dimension must be 1 or 2, not {}", parts)
    if not isinstance(parts, int):
        wide = pad(wide, [0], [2 - parts])
    return Complex(wide[..., 0], None if is_equal(parts, 1) else wide[..., 1])


def _positive(value: Array | Dim, name: str) -> Dim:
    count = current().size(integer(value, is_size=True))
    arith.require(count > 0, "{} must be positive, not {}", name, count)
    return count


@converts("DFT")
def _dft(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | Dim = -2,
    *,
    inverse: int,
    onesided: int,
) -> Array:
    def along(signal: Array, axis: int) -> Array:
        if axis == signal.ndim - 1:
            raise IRError("axis-out-of-range", "the last axis holds the parts of complex numbers")
        z, extent = _complex(signal.moveaxis(axis, -2)), signal.shape[axis]
        default = scalars.maximum(2 * extent - 2, 0) if inverse and onesided else extent
        length = _positive(default if dft_length is None else dft_length, "the length")
        if inverse and onesided:
            result = fourier.irfft(z, length)[..., None]
        else:
            found = fourier.ifft(z, length) if inverse else fourier.fft(z, length, bool(onesided))
            result = R.stack(found.parts, -1)
        return result.moveaxis(-2, axis).astype(x.dtype)

    axis_of(-2, x.ndim)
    if isinstance(at := integer(axis), int):
        return along(x, axis_of(at, x.ndim))
    # An axis that comes at run time is the middle one of three.
    at, dims = choose(at < 0, at + x.ndim, at), list(enumerate(x.shape[:-1]))
    outer = arith.product(choose(at > other, dim, 1) for other, dim in dims)
    own = arith.product(choose(at == other, dim, 1) for other, dim in dims)
    inner = arith.product(choose(at < other, dim, 1) for other, dim in dims)
    if (fixed := static(x.shape)) is not None:  # A known bound may allow the short way.
        own = scalars.minimum(integer(Array.of(scalar(own).expr), is_size=True), max(fixed))
    result = along(x.reshape(outer, own, inner, x.shape[-1]), 1)
    return result.reshape(*by_axis([at], [result.shape[1]], x.shape[:-1]), result.shape[-1])


@converts("STFT")
def _stft(
    signal: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    signal = signal[..., None] if signal.ndim == 2 else signal  # As PyTorch exports it.
    require_rank(signal.type, 3, "the signal")
    default = signal.shape[1] if window is None else window.size
    length = _positive(default if frame_length is None else frame_length, "frame_length")
    step, room = _positive(frame_step, "frame_step"), signal.shape[1] - length
    arith.require(room >= 0, "a frame of {} is longer than the signal", length)
    count = current().size(room // scalars.maximum(step, 1) + 1)
    places = tap_positions(count, length, step, 1, 0)
    if not isinstance(length, int):  # A known bound may allow the short way.
        length = scalars.minimum(length, signal.shape[1])
        places = places.with_shape([count, length])
    frames = _complex(signal).map(lambda part: R.take(part, places, 1))
    if window is not None:
        weights = checked_shape(window, [length], "the window").astype(frames.real.dtype)
        frames = frames.map(lambda part: part * weights)
    return R.stack(fourier.fft(frames, length, bool(onesided)).parts, -1).astype(signal.dtype)


@converts("MelWeightMatrix")
def _mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int,
) -> Array:
    count, length = (integer(each, is_size=True) for each in (num_mel_bins, dft_length))
    arith.require((count >= 0) & (length >= 0), "there cannot be {} bands of {}", count, length)
    rate, low, high = (
        each.reshape().astype(FLOAT64) for each in (sample_rate, lower_edge_hertz, upper_edge_hertz)
    )
    # The corners of the triangles are evenly spaced in mels, which is in log(700 + hertz).
    steps = iota(count + 2).astype(FLOAT64) / as_scalar(count + 2, FLOAT64)
    hertz = (low + 700) * ((high + 700) / (low + 700)) ** steps - 700
    corners = R.floor(hertz * as_scalar(length + 1, FLOAT64) / rate)
    left, peak, right = (corners[at : at + count].with_shape([count]) for at in range(3))
    bins = iota(length // 2 + 1).astype(FLOAT64)[:, None]
    slopes = R.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    weights = R.where(R.equal(bins, peak), 1, R.maximum(slopes, 0))
    return weights.astype(dtype_of(output_datatype))
