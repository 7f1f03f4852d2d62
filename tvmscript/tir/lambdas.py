"""Index maps and reducers, from Python's functions of variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvmscript.ir import scalars
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import CommReducer, IndexMap

_Formula: TypeAlias = Callable[..., Scalar | Sequence[Scalar]]


def _parameter_names(function: object, count: int | None) -> list[str]:
    """The positional parameters of `function`, with `*args` standing for enough to make `count`."""
    import inspect

    if not callable(function) or isinstance(function, Expr):
        raise IRError("argument-type", f"expected a lambda, not {scalars.describe(function)}")
    names: list[str] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            if count is None:
                raise IRError("argument-count", f"the number of indices in *{name} is not known")
            names += [f"{name}_{at}" for at in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(name)
    return names


def _results(values: Scalar | Sequence[Scalar]) -> tuple[Expr, ...]:
    return tuple(map(scalars.scalar, values if isinstance(values, list | tuple) else [values]))


def index_map(
    mapping: _Formula,
    ndim: int | None = None,
    inverse_index_map: IndexMap | _Formula | None = None,
    *,
    index_dtype: str = "int64",
) -> IndexMap:
    """The map that `mapping` computes. `ndim` is needed if that takes `*indices`."""
    indices = tuple(Var(name, index_dtype) for name in _parameter_names(mapping, ndim))
    results = _results(mapping(*indices))
    if inverse_index_map is not None and not isinstance(inverse_index_map, IndexMap):
        inverse_index_map = index_map(inverse_index_map, len(results), index_dtype=index_dtype)
    return IndexMap(indices, results, inverse_index_map)


def comm_reducer(combiner: _Formula, identity: Sequence[Scalar]) -> CommReducer:
    """`combiner` takes the values of one side and then of the other; `identity` is neutral."""
    neutral = _results(identity)
    count = len(neutral)
    names = _parameter_names(combiner, 2 * count)
    if len(names) == 2 * count:
        sides = tuple(Var(name, value.ty) for name, value in zip(names, neutral * 2))
        results = _results(combiner(*sides))
        if len(results) == count:
            return CommReducer(sides[:count], sides[count:], results, neutral)
    message = f"with {count} identity values, a reducer takes {2 * count} and returns {count}"
    raise IRError("argument-count", message)
