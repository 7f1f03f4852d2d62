"""Resizing and sampling images."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvmscript.ir.types import Dim
from tvmscript.te import Tensor
from tvmscript.topi.operators import named, refusal, require_default, result

__getattr__ = refusal(__name__)


def _resize(standard: str) -> Callable[..., Tensor]:
    name = f"resize{len(standard) - 2}d"

    def function(
        data: Tensor,
        roi: Sequence[float],
        size: Sequence[Dim],
        layout: str = standard,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.75,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: str | None = None,
        output_shape: None = None,
    ) -> Tensor:
        require_default(output_shape, None, "output_shape")
        mode = coordinate_transformation_mode
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")
        options = mode, rounding, bicubic_alpha, bicubic_exclude, extrapolation_value, out_dtype
        return result(f"image.{name}", data, size, roi, layout, method, *options)

    return named(function, name, f"image.{name}")


resize2d, resize3d = _resize("NCHW"), _resize("NCDHW")


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Tensor:
    return result("image.grid_sample", data, grid, method, layout, padding_mode, align_corners)
