"""Choosing the symbolic sizes that a user has left open, so that a network can run with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tvmscript.ir import relax
from tvmscript.ir.core import Expr, Op, Var
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import Dim, ShapeExpr, ShapeType, as_dim
from tvmscript.tools.functions import bindings_of
from tvmscript.tools.input_constraints import dims_of, is_mask

DEFAULT_SIZE = 16
_MOST_DOUBLINGS = 12
_CONVERSIONS = ("relax.astype", "relax.quantize", "relax.dequantize", "relax.permute_dims")
_WINDOWED = ("relax.nn.conv", "relax.nn.max_pool", "relax.nn.avg_pool")


def chosen_sizes(
    function: relax.Function, given: Mapping[Var, int], free: Sequence[Var]
) -> dict[Var, int]:
    """`given`, and a value for each of `free`."""
    sizes = {**given, **dict.fromkeys(free, DEFAULT_SIZE)}
    for _ in range(_MOST_DOUBLINGS):
        if not (small := _too_small(function, sizes).intersection(free)):
            break
        sizes |= {var: sizes[var] * 2 for var in small}
    if (length := next(_lengths_to_mask(function), None)) is not None:
        value = _value(length, sizes)
        for var in _mask_lengths(function):
            if value is not None and var in free and var not in set(variables(length)):
                sizes[var] = value
    return sizes


def _value(dim: Dim, sizes: Mapping[Var, int]) -> int | None:
    value = as_dim(substitute(dim, sizes, True))
    return value if type(value) is int else None


def _operator(value: Expr) -> str:
    return value.op.name if isinstance(value, relax.Call) and isinstance(value.op, Op) else ""


def _too_small(function: relax.Function, sizes: Mapping[Var, int]) -> set[Var]:
    """The sizes that leave no room for the window of a convolution or a pool."""
    known, sources = dict(sizes), {var: {var} for var in sizes}

    def sources_of(dim: Dim) -> set[Var]:
        return {source for var in variables(dim) for source in sources.get(var, ())}

    for binding in bindings_of(function):
        value, ty = binding.value, binding.var.ty
        if isinstance(value, ShapeExpr) and isinstance(ty, ShapeType):  # It may name a size.
            for name, dim in zip(ty.dims or (), value.values):
                if isinstance(name, Var) and (size := _value(dim, known)) is not None:
                    known[name], sources[name] = size, sources_of(dim)
        elif _operator(value).startswith(_WINDOWED):
            for extent in dims_of(binding.var):
                if (size := _value(extent, known)) is not None and size < 1:
                    return sources_of(extent)
    return set()


def _lengths_to_mask(function: relax.Function) -> Iterator[Dim]:
    """Those of the caches that the function appends to, and then of its tokens."""
    inputs: set[Expr] = set(function.params)
    for binding in bindings_of(function):
        call, dims = binding.value, dims_of(binding.var)
        if not isinstance(call, relax.Call):
            continue
        if _operator(call) in _CONVERSIONS and call.args[0] in inputs:
            inputs.add(binding.var)
        elif _operator(call) == "relax.concat" and len(dims) > 2:
            parts, axis = getattr(call.args[0], "fields", ()), (call.attrs["axis"] or 0) % len(dims)
            is_length = axis == len(dims) - 2 or not isinstance(dims[axis], int)
            if parts and parts[0] in inputs and is_length:
                yield dims[axis]
    for param in function.params:
        dims = dims_of(param)
        if len(dims) == 2 and param.dtype in ("int32", "int64") and not is_mask(param):
            yield dims[1]


def _mask_lengths(function: relax.Function) -> Iterator[Var]:
    """The last axes of masks, where they are no other input's. A mask covers the cache and the
    new tokens, but exporters give that sum a name of its own."""
    uses = Counter(var for param in function.params for var in set(variables(dims_of(param))))
    for param in filter(is_mask, function.params):
        for last in dims_of(param)[-1:]:
            if isinstance(last, Var) and uses[last] == 1 and "encoder" not in param.name:
                yield last
