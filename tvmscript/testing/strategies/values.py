"""Arguments that fit a function's signature."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tvmscript.interpreter.values import Environment, size_of
from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, ShapeType, TensorType, dim_expr
from tvmscript.ops.samples import SampleTensor
from tvmscript.testing.samples import sample_array

# Operators' samples count on a symbolic size of at least 5, as the window of a pooling does.
SIZES = st.integers(5, 9)
_MAX_DRAWN = 16  # More elements than this come from a seed: hypothesis has room for few choices.


@st.composite
def elements(draw: st.DrawFn, shape: tuple[int, ...], dtype: DataType) -> np.ndarray:
    """An array of small, finite numbers, which shrinks to zeros."""
    if np.prod(shape) <= _MAX_DRAWN:
        steps = st.integers(0, 1) if dtype.kind == "bool" else st.integers(0, 9)
        steps = st.integers(-9, 9) if dtype.kind in ("int", "float") else steps
        drawn = draw(arrays(np.int8, shape, elements=steps))
        return np.asarray(drawn / 4 if dtype.is_float else drawn).astype(dtype.numpy())
    seed = draw(st.integers(0, 255))
    array = sample_array(SampleTensor(dtype, shape), 0, np.random.default_rng(seed))
    return array if seed else np.zeros_like(array)


def shape_at(dims: Sequence[Dim], sizes: Mapping[Var, int]) -> tuple[int, ...]:
    """`dims` as numbers, given the values of their variables."""
    values: Environment = {var: np.array(size, var.dtype.numpy()) for var, size in sizes.items()}
    return tuple(size_of(dim_expr(dim), values) for dim in dims)


@st.composite
def inputs(
    draw: st.DrawFn, function: IRModule | Function | PrimFunc, sizes: st.SearchStrategy[int] = SIZES
) -> list[object]:
    """A value for each parameter of a Relax function, a PrimFunc or a module's `main`.

    `sizes` gives the symbolic dimensions. Tensors and buffers are NumPy arrays, and shapes tuples.
    """
    params = (function["main"] if isinstance(function, IRModule) else function).params
    symbols = [var for var in variables([p.ty for p in params]) if type(var.ty) is PrimType]
    known = {var: draw(sizes) for var in symbols}

    def extents(dims: Sequence[Dim] | None, rank: int) -> tuple[int, ...]:
        if dims is None:
            return tuple(draw(sizes) for _ in range(rank if rank >= 0 else 1))
        return shape_at(dims, known)

    def value_of(ty: Type | None) -> object:
        if isinstance(ty, TensorType):
            return draw(elements(extents(ty.dims, ty.ndim), ty.dtype or DataType("float32")))
        if isinstance(ty, BufferType):
            return draw(elements(extents(ty.shape, len(ty.shape)), ty.dtype))
        if isinstance(ty, ShapeType):
            return extents(ty.dims, ty.ndim)
        if isinstance(ty, TupleType):
            return tuple(map(value_of, ty.fields))
        if isinstance(ty, PrimType):
            return draw(elements((), ty.dtype)).item()
        raise IRError("unsupported", f"cannot make up a value of the type {ty!r}")

    return [known[param] if param in known else value_of(param.ty) for param in params]
