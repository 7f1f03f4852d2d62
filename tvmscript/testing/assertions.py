"""Comparing values and expressions in tests."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tvmscript import backend
from tvmscript.analysis import well_formed
from tvmscript.arith import Analyzer
from tvmscript.ir.buffer import Range
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import substitute, walk
from tvmscript.ir.types import Dim, TensorType
from tvmscript.runtime.tensors import Tensor

_TOLERANCES = {64: 1e-8, 32: 3e-4, 16: 3e-2}  # By the bits of a float.


def _as_array(value: ArrayLike) -> np.ndarray:
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def assert_allclose(
    actual: ArrayLike,
    desired: ArrayLike,
    rtol: float = 1e-7,
    atol: float = 1e-7,
    verbose: bool = True,
) -> None:
    """As NumPy's, but the shapes must be the same and not merely broadcast."""
    actual, desired = _as_array(actual), _as_array(desired)
    if actual.shape != desired.shape:
        raise AssertionError(f"the shape is {actual.shape}, not {desired.shape}")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def assert_same_results(
    before: IRModule,
    after: IRModule,
    inputs: Sequence[object],
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise unless `after` is well formed, and its `main` gives what that of `before` does.

    Both run on the target "numpy". Tuples, shapes and dtypes must be the same. Floats may differ as
    a reordered sum does: by default, in the latter half of the digits of the narrowest in `before`.
    """
    well_formed(after)
    dtypes = [part.dtype for part in walk(before) if type(part) is TensorType and part.dtype]
    bits = min([dtype.bits for dtype in dtypes if dtype.is_float], default=64)
    relative, absolute = (_TOLERANCES.get(bits, 0.25) if x is None else x for x in (rtol, atol))

    def compare(found: object, wanted: object, where: str) -> None:
        if type(wanted) is tuple:
            assert type(found) is tuple and len(found) == len(wanted), f"{where} has other fields"
            for at, pair in enumerate(zip(found, wanted)):
                compare(*pair, f"{where}[{at}]")
        elif isinstance(wanted, Tensor):
            assert isinstance(found, Tensor), f"{where} is not a tensor"
            a, b = found.numpy(), wanted.numpy()
            message = f"{where} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
            assert (a.dtype, a.shape) == (b.dtype, b.shape), message
            if b.dtype.kind in "biu":
                np.testing.assert_array_equal(a, b, where)
            else:
                np.testing.assert_allclose(
                    a.astype(float), b.astype(float), relative, absolute, err_msg=where
                )
        else:
            np.testing.assert_equal(found, wanted, where)

    wanted, found = (backend.compile(each, "numpy")["main"](*inputs) for each in (before, after))
    compare(found, wanted, "result")


def assert_prim_expr_equal(lhs: Dim, rhs: Dim) -> None:
    """Raise ValueError unless two integer expressions are proved to be equal."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise ValueError(f"{lhs!r} and {rhs!r} cannot be proved equal")


def generate_random_array(dtype: DTypeLike, shape: tuple[int, ...]) -> np.ndarray:
    """An array of floats from -1 to 1, or of any values of an integer or bool dtype."""
    dtype, random = DataType(dtype), np.random.default_rng()
    if dtype.is_float:
        return random.uniform(-1, 1, shape).astype(dtype.numpy())
    least, greatest = dtype.limits
    return random.integers(least, greatest, shape, dtype.numpy(), endpoint=True)


def check_bool_expr_is_true(
    bool_expr: Expr, vranges: Mapping[Var, Range], cond: Expr | None = None
) -> None:
    """Raise AssertionError unless `bool_expr` holds all over `vranges`, wherever `cond` does."""
    bounds = [map(operator.index, (span.min, span.extent)) for span in vranges.values()]  # type: ignore[arg-type]
    spans = [range(start, start + extent) for start, extent in bounds]
    for point in itertools.product(*spans):
        values = dict(zip(vranges, point))
        applies = cond is None or substitute(cond, values, fold_constants=True)
        if applies and not substitute(bool_expr, values, fold_constants=True):
            raise AssertionError(f"{bool_expr!r} is false at {values}")
