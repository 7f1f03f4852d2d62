"""Sample calls, which a declaration carries so that one shared test can exercise it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

_Values: TypeAlias = float | Sequence["_Values"]


class SampleTensor(NamedTuple):
    """An operand to make up. A string among `dims` is a symbolic size.

    Its elements are `values` if given, else drawn from [low, high): by default a range around zero.
    """

    dtype: str
    dims: tuple[int | str, ...]
    low: float | None = None
    high: float | None = None
    values: _Values | None = None


class Case(NamedTuple):
    """The arguments of one call, as a user would write them."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def tensor(
    dtype: str,
    *dims: int | str,
    low: float | None = None,
    high: float | None = None,
    values: _Values | None = None,
) -> SampleTensor:
    return SampleTensor(dtype, dims, low, high, values)


def case(*args: object, **kwargs: object) -> Case:
    return Case(args, kwargs)


f16, f32, f64 = (partial(tensor, f"float{bits}") for bits in (16, 32, 64))
i8, i32, i64 = (partial(tensor, f"int{bits}") for bits in (8, 32, 64))
u8, boolean = partial(tensor, "uint8"), partial(tensor, "bool")
