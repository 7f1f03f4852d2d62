"""One value from all the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript import arith, te
from tvmscript.ir.types import Dim
from tvmscript.ops.rules import axes_of
from tvmscript.topi.operators import named, require_default, result, results

Axes: TypeAlias = int | Sequence[int] | None


def _listed(axis: Axes, data: te.Tensor) -> list[int]:
    given = range(data.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    return sorted(axes_of(map(int, given), data.ndim))


def _reduction(name: str, operator: str) -> Callable[..., te.Tensor]:
    def function(data: te.Tensor, axis: Axes = None, keepdims: bool = False) -> te.Tensor:
        return result(operator, data, axis, keepdims)

    return named(function, name, operator)


def _arg_reduction(name: str) -> Callable[..., te.Tensor]:
    def function(
        data: te.Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False
    ) -> te.Tensor:
        axes = _listed(axis, data)
        kept = [at for at in range(data.ndim) if at not in axes]
        length = arith.product(data.shape[at] for at in axes)
        rows = te.reshape(te.transpose(data, kept + axes), (*(data.shape[a] for a in kept), length))
        if select_last_index:
            found = length - 1 - result(name, result("flip", rows, -1), -1)
        else:
            found = result(name, rows, -1)
        return result("expand_dims", found, axes) if keepdims else found

    return named(function, name, name)


sum, prod = _reduction("sum", "sum"), _reduction("prod", "prod")
max, min = _reduction("max", "max"), _reduction("min", "min")
any, all = _reduction("any", "max"), _reduction("all", "min")
argmax, argmin = _arg_reduction("argmax"), _arg_reduction("argmin")


def collapse_sum(data: te.Tensor, target_shape: Sequence[Dim]) -> te.Tensor:
    return result("collapse_sum_to", data, target_shape)


def _scan(name: str) -> Callable[..., te.Tensor]:
    def function(
        data: te.Tensor,
        axis: int | None = None,
        dtype: str | None = None,
        exclusive: bool | None = None,
    ) -> te.Tensor:
        return result(name, data, axis, dtype, bool(exclusive))

    return named(function, name, name)


cumsum, cumprod = _scan("cumsum"), _scan("cumprod")


def sort(data: te.Tensor, axis: int = -1, is_ascend: int = 1) -> te.Tensor:
    return result("sort", data, axis, not is_ascend)


def argsort(
    data: te.Tensor,
    valid_count: None = None,
    axis: int = -1,
    is_ascend: int = 1,
    dtype: str = "float32",
) -> te.Tensor:
    require_default(valid_count, None, "valid_count")
    return result("argsort", data, axis, not is_ascend, "int64").astype(dtype)


def topk(
    data: te.Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    is_ascend: bool = False,
    dtype: str = "int64",
) -> te.Tensor | list[te.Tensor]:
    found = results("topk", data, k, axis, ret_type, not is_ascend, dtype)
    return found if ret_type == "both" else found[0]
