"""Arguments that fit a function's signature."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from hypothesis import strategies as st

from tvmscript.interpreter.values import Environment, size_of
from tvmscript.ir.buffer import BufferType
from tvmscript.ir.core import PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import BOOL, FLOAT32, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.relax import Function
from tvmscript.ir.tir import PrimFunc
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import Dim, ShapeType, TensorType, dim_expr

MIN_SIZE = 5  # Generated programs count on it, as for the window of a pooling.


def elements(
    random: np.random.Generator, shape: tuple[int, ...], dtype: DataType, may_be_large: bool = False
) -> np.ndarray:
    """An array of finite numbers, mostly small, that differ enough to show one out of place.

    Quarters tie, hit bounds and add up exactly. Other floats, and large integers, show what a
    narrow dtype loses.
    """
    way = random.integers(4)
    if dtype.is_float:
        drawn = random.integers(-32, 33, shape) / 4 if way < 2 else random.uniform(-3, 3, shape)
        return np.asarray(drawn).astype(dtype.numpy())
    least, greatest = dtype.limits
    if way > 1 or not may_be_large or dtype.bits < 8 or dtype is BOOL:
        least, greatest = max(least, -9), min(greatest, 9)
        return np.asarray(random.integers(least, greatest + 1, shape)).astype(dtype.numpy())
    anywhere = random.integers(least, greatest, shape, dtype.numpy(), endpoint=True)
    return np.asarray(anywhere >> random.integers(0, dtype.bits - 2, shape, dtype.numpy()))


def _counted(shape: tuple[int, ...], dtype: DataType) -> np.ndarray:
    """0, 1, 2 and so on, which is the easiest to follow in a failing example."""
    period = 2 if dtype is BOOL else 10
    return (np.arange(math.prod(shape)) % period).astype(dtype.numpy()).reshape(shape)


def shape_at(dims: Sequence[Dim], sizes: Mapping[Var, int]) -> tuple[int, ...]:
    """`dims` as numbers, given the values of their variables."""
    values: Environment = {var: np.array(size, var.dtype.numpy()) for var, size in sizes.items()}
    return tuple(size_of(dim_expr(dim), values) for dim in dims)


@st.composite
def inputs(
    draw: st.DrawFn,
    function: IRModule | Function | PrimFunc,
    sizes: st.SearchStrategy[int] | None = None,
) -> list[object]:
    """A value for each parameter of a Relax function, a PrimFunc or a module's `main`.

    `sizes` gives the symbolic dimensions, by default from 5 to 9. Tensors and buffers are NumPy
    arrays, and shapes tuples.
    """
    params = (function["main"] if isinstance(function, IRModule) else function).params
    symbols = [var for var in variables([p.ty for p in params]) if type(var.ty) is PrimType]
    # One seed for everything stays the same while the program shrinks and loses parameters.
    seed = int.from_bytes(draw(st.binary(min_size=2, max_size=2)))
    random = np.random.default_rng(seed)

    def size() -> int:
        if sizes is not None:
            return draw(sizes)
        return int(random.integers(MIN_SIZE, 10)) if seed else MIN_SIZE

    known = {var: size() for var in symbols}

    def array(shape: tuple[int, ...], dtype: DataType, may_be_large: bool = False) -> np.ndarray:
        return elements(random, shape, dtype, may_be_large) if seed else _counted(shape, dtype)

    def extents(dims: Sequence[Dim] | None, rank: int) -> tuple[int, ...]:
        if dims is None:
            return tuple(size() for _ in range(rank if rank >= 0 else 1))
        return shape_at(dims, known)

    def value_of(ty: Type | None) -> object:
        if isinstance(ty, TensorType):
            return array(extents(ty.dims, ty.ndim), ty.dtype or FLOAT32, may_be_large=True)
        if isinstance(ty, BufferType):
            return array(extents(ty.shape, len(ty.shape)), ty.dtype)
        if isinstance(ty, ShapeType):
            return extents(ty.dims, ty.ndim)
        if isinstance(ty, TupleType):
            return tuple(map(value_of, ty.fields))
        if isinstance(ty, PrimType):
            return array((), ty.dtype).item()
        raise IRError("unsupported", f"cannot make up a value of the type {ty!r}")

    return [known[param] if param in known else value_of(param.ty) for param in params]
