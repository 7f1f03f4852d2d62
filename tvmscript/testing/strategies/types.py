"""Dtypes, shapes and types. Each shrinks to the plainest: float32, rank 0, a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from hypothesis import strategies as st

from tvmscript.ir import scalars
from tvmscript.ir.core import ANY, PrimType, TupleType, Type, Var
from tvmscript.ir.dtype import SMALL_FLOATS, DataType
from tvmscript.ir.types import Dim, Dims, FuncType, ShapeType, TensorType

_COMMON = "float32 int32 int64 bool float64 float16 int8 uint8 int16 uint16 uint32 uint64"
COMMON_DTYPES = tuple(map(DataType, _COMMON.split()))


def dtypes(exotic: bool = False) -> st.SearchStrategy[DataType]:
    """NumPy's own dtypes; with `exotic`, also bfloat16 and the floats of a byte or less."""
    names = _COMMON.split() + ["bfloat16", *SMALL_FLOATS] * exotic
    return st.sampled_from(names).map(DataType)


def symbolic_dimension(random: Random, sizes: Sequence[Var], extent: int) -> Dim:
    """An expression in `sizes` and `extent` that is positive where they are."""
    a, b = random.choice(sizes), random.choice(sizes)
    forms = [a, a, a, a + extent, a * extent, a * b, a // extent + 1, scalars.minimum(a, extent)]
    return random.choice(forms)


@st.composite
def dimensions(draw: st.DrawFn, sizes: Sequence[Var] = (), max_extent: int = 6) -> Dim:
    """A constant from 1 up, or an expression in `sizes` that is positive where they are."""
    extent = draw(st.integers(1, max_extent))
    if not sizes or not draw(st.booleans()):
        return extent
    return symbolic_dimension(draw(st.randoms(use_true_random=False)), sizes, extent)


def shapes(sizes: Sequence[Var] = (), max_rank: int = 4) -> st.SearchStrategy[Dims]:
    """Tuples of `dimensions`. `sizes` are int64 variables, such as `tir.Var("n", "int64")`."""
    return st.lists(dimensions(sizes), max_size=max_rank).map(tuple)


def tensor_types(sizes: Sequence[Var] = (), max_rank: int = 4) -> st.SearchStrategy[TensorType]:
    """Tensors of known shape and dtype."""
    return st.builds(TensorType, shapes(sizes, max_rank), dtypes())


def types(sizes: Sequence[Var] = ()) -> st.SearchStrategy[Type]:
    """Any of Relax's types, also those that leave the shape, the rank or the dtype open."""
    ranks, elements = st.integers(-1, 4), dtypes(exotic=True) | st.none()
    plain = st.one_of(
        st.builds(TensorType, shapes(sizes), elements),
        st.builds(TensorType, st.none(), elements, ndim=ranks),
        st.builds(ShapeType, shapes(sizes)),
        st.builds(ShapeType, st.none(), ranks),
        st.builds(PrimType, dtypes()),
        st.just(ANY),
    )

    def compound(inner: st.SearchStrategy[Type]) -> st.SearchStrategy[Type]:
        several = st.lists(inner, max_size=3).map(tuple)
        return several.map(TupleType) | st.builds(FuncType, several, inner, st.booleans())

    return st.recursive(plain, compound, max_leaves=5)
