"""Scalar expressions, evaluated with NumPy: at one point, or at a whole grid of them at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tvmscript.ir import prim
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import post_order
from tvmscript.runtime import numerics
from tvmscript.te.arrays import CHECKED, IN_RANGE
from tvmscript.tir.failures import DIVISIONS, is_eager

_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    prim.Add: np.add, prim.Sub: np.subtract, prim.Mul: np.multiply,
    prim.Div: numerics.divide, prim.Mod: numerics.mod,
    prim.FloorDiv: numerics.floor_divide, prim.FloorMod: numerics.floor_mod,
    prim.Min: numerics.minimum, prim.Max: numerics.maximum,
    prim.BitwiseAnd: operator.and_, prim.BitwiseOr: operator.or_, prim.BitwiseXor: operator.xor,
    prim.LShift: numerics.left_shift, prim.RShift: numerics.right_shift,
    prim.EQ: operator.eq, prim.NE: operator.ne, prim.LT: operator.lt, prim.LE: operator.le,
    prim.GT: operator.gt, prim.GE: operator.ge,
}  # fmt: skip
_NUMPY_HAS = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh exp exp2 fabs floor fmod hypot "
    "isfinite isinf isnan log log10 log1p log2 nextafter round sin sinh sqrt tan tanh trunc"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPY_HAS.split()},
    "erf": numerics.erf,
    "pow": numerics.power,
    "nearbyint": np.rint,
    "exp10": lambda x: np.power(x.dtype.type(10), x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "fma": lambda a, b, c: a.astype(np.float64) * b + c if a.dtype.kind == "f" else a * b + c,
    "popcount": lambda x: np.bitwise_count(x.astype(f"u{x.itemsize}")),
    "clz": np.vectorize(lambda x: 0 if x < 0 else 8 * x.itemsize - int(x).bit_length()),
    **dict.fromkeys(("likely", "tvm_thread_invariant"), lambda condition: condition),
}


# Of integers, the others are computed in float64 and then converted.
_ON_INTEGERS = (
    "ceil", "clz", "fabs", "floor", "fma", "isfinite", "isinf", "isnan", "likely", "nearbyint",
    "popcount", "pow", "round", "trunc", "tvm_thread_invariant",
)  # fmt: skip


def _is_eager(expr: Any) -> bool:
    return is_eager(expr) and prim.intrinsic_name(expr) != "address_of"  # That loads nothing.


class ScalarEvaluator:
    """`values` has an array for each variable; they broadcast against each other.

    `active` says at which points an expression is really evaluated. Only those can fail.
    Use it under `np.errstate(all="ignore")`.
    """

    def __init__(self, values: Mapping[Var, Any]) -> None:
        self.values: Any = values
        # Each ends in its root, which keeps the id. With each part, whether it is a guard.
        self._orders: dict[int, list[tuple[Expr, bool]]] = {}

    def evaluate(self, root: Expr, active: Any = True) -> Any:
        return self._evaluate(root, active, {})

    def _evaluate(self, root: Expr, active: Any, results: dict[int, Any]) -> Any:
        """`results` has the parts that are already known at the active points, and gets more."""
        if id(root) not in self._orders:
            parts = (part for part in post_order(root, _is_eager) if isinstance(part, Expr))
            self._orders[id(root)] = [
                (part, isinstance(part, prim.Select) and not is_eager(part)) for part in parts
            ]
        for expr, guards in self._orders[id(root)]:
            if id(expr) in results:
                continue
            if guards:
                results[id(expr)] = self._select(expr, active, results)
            else:
                results[id(expr)] = self._compute(expr, lambda part: results[id(part)], active)
        return results[id(root)]

    def _select(self, select: Any, active: Any, results: dict[int, Any]) -> np.ndarray:
        test = self._evaluate(select.condition, active, results)
        sides = [
            self._evaluate(side, active if chosen.all() else active & chosen, dict(results))
            if np.any(active & chosen)
            else np.zeros((), select.dtype.element.numpy())
            for side, chosen in ((select.true_value, test), (select.false_value, ~test))
        ]
        return np.where(test, sides[0], sides[1])

    def _compute(self, expr: Any, of: Callable[[Expr], Any], active: Any) -> Any:
        if isinstance(expr, Var):
            return self.values[expr]
        if isinstance(expr, prim.IntImm):
            return np.array(expr.value, expr.dtype.numpy())
        if isinstance(expr, prim.FloatImm):
            return numerics.cast(expr.value, expr.dtype)
        if isinstance(expr, prim.Logical):
            return self._logical(expr, active)
        if isinstance(expr, prim.BinaryOp):
            a, b = _arithmetic(of(expr.a)), _arithmetic(of(expr.b))
            if isinstance(expr, DIVISIONS) and active is not True and not expr.dtype.is_float:
                b = np.where(active, b, b.dtype.type(1))
            return numerics.cast(_BINARY[type(expr)](a, b), expr.dtype.element)
        if isinstance(expr, prim.Not | prim.BitwiseNot):
            return np.asarray(~of(expr.a))
        if isinstance(expr, prim.Cast):
            return numerics.cast(of(expr.value), expr.dtype.element)
        if isinstance(expr, prim.Select):
            return np.where(of(expr.condition), of(expr.true_value), of(expr.false_value))
        if isinstance(expr, prim.Let):
            self.values[expr.var] = self.evaluate(expr.value, active)
            return self.evaluate(expr.body, active)
        if isinstance(expr, prim.PrimCall):
            return self._call(expr, of, active)
        return expr.value if isinstance(expr, StringImm) else self.other(expr, of, active)

    def other(self, expr: Any, of: Callable[[Expr], Any], active: Any) -> Any:
        """What a subclass adds: loads, vectors and other calls."""
        if isinstance(expr, prim.PrimExpr):
            raise IRError("unsupported", f"the numpy target cannot evaluate {expr!r}")

    def _logical(self, expr: prim.Logical, active: Any) -> Any:
        """As in C, the right side is evaluated only where it decides."""
        kind, operands = type(expr), []
        first: Any = expr
        while type(first) is kind:
            operands.append(first.b)
            first = first.a
        value = self.evaluate(first, active)
        for operand in reversed(operands):
            undecided = active & (value if kind is prim.And else ~value)
            if np.any(undecided):
                right = self.evaluate(operand, undecided)
                value = value & right if kind is prim.And else value | right
        return np.asarray(value)

    def _call(self, call: prim.PrimCall, of: Callable[[Expr], Any], active: Any) -> Any:
        name = prim.intrinsic_name(call)
        if name == "if_then_else":
            test = self.evaluate(call.args[0], active)
            if test.all() or not test.any():
                return self.evaluate(call.args[1 if test.all() else 2], active)
            then = self.evaluate(call.args[1], active & test)
            return np.where(test, then, self.evaluate(call.args[2], active & ~test))
        args = [] if name == "address_of" else [of(arg) for arg in call.args]
        if name in FUNCTIONS:
            if name not in _ON_INTEGERS and not call.args[0].dtype.is_float:
                args = [arg.astype(np.float64) for arg in args]
            return numerics.cast(FUNCTIONS[name](*map(numerics.widened, args)), call.dtype.element)
        if name == "reinterpret" and _same_size(call.dtype, call.args[0].dtype):
            bits = (
                args[0]
                if call.dtype.lanes == call.args[0].dtype.lanes
                else np.array(args[0], ndmin=1)
            )
            value = bits.view(call.dtype.element.numpy())
            return value.reshape(()) if value.shape == (1,) != args[0].shape else value
        if name == "call_extern" and args[0] == IN_RANGE:
            return in_range(args[1], args[2], active, *args[3:])
        if name == "call_extern" and args[0] == CHECKED:
            if np.any(active & ~args[1]):
                raise ValueError(args[3])
            return args[2]
        return self.other(call, of, active)


def _same_size(a: DataType, b: DataType) -> bool:
    return "handle" not in (a.kind, b.kind) and a.itemsize == b.itemsize


def _arithmetic(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int8) if array.dtype == bool else numerics.widened(array)


def in_range(index: np.ndarray, extent: Any, active: Any, place: str = "") -> np.ndarray:
    """`index`, which must lie in [0, extent) where it is active; elsewhere it is made 0."""
    outside = (index < 0) | (index >= extent)
    if not outside.any():
        return index
    wrong = outside & active
    if wrong.any():
        value, size = (np.broadcast_to(each, wrong.shape)[wrong][0] for each in (index, extent))
        where = f" in {place}" if place else ""
        raise IndexError(f"index {value} is out of range for a size of {size}{where}")
    return np.where(outside, 0, index)
