"""Scalar expressions, evaluated with NumPy: at one point, or at a whole grid of them at once."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tvmscript.ir import prim
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import post_order
from tvmscript.runtime import numerics
from tvmscript.tir.failures import CHECKED, DIVISIONS, IN_RANGE, chained_operands, is_eager

# The points of a grid at which something is really evaluated, or True for all of them.
Mask: TypeAlias = np.ndarray | bool
# Gives the value of an operand that is a number and has been evaluated.
Operands: TypeAlias = Callable[[Expr], np.ndarray]

_BINARY: dict[type, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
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
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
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


def _is_eager(expr: Node) -> bool:
    return is_eager(expr) and prim.intrinsic_name(expr) != "address_of"  # That loads nothing.


class ScalarEvaluator:
    """`values` has an array for each variable; they broadcast against each other.

    `active` says at which points an expression is really evaluated. Only those can fail.
    Use it under `np.errstate(all="ignore")`.
    """

    def __init__(self, values: dict[Var, Any]) -> None:
        self.values = values
        # The parts of each root in the order of evaluation. The root is last, which keeps its id
        # in use. With each part, whether it is a `T.Select` that guards its sides.
        self._orders: dict[int, list[tuple[Expr, bool]]] = {}

    def evaluate(self, root: Expr, active: Mask = True) -> np.ndarray:
        """The value of an expression that is a number."""
        return self._evaluate(root, active, {})

    def evaluate_any(self, root: Expr, active: Mask = True) -> object:
        """The value of an expression that may also be a string, a pointer or a buffer."""
        return self._evaluate(root, active, {})

    def _evaluate(self, root: Expr, active: Mask, results: dict[int, Any]) -> Any:
        """`results` has the parts that are already known at the active points, and gets more."""
        if id(root) not in self._orders:
            parts = (part for part in post_order(root, _is_eager) if isinstance(part, Expr))
            self._orders[id(root)] = [
                (part, isinstance(part, prim.Select) and not is_eager(part)) for part in parts
            ]
        for expr, guards in self._orders[id(root)]:
            if id(expr) in results:
                continue
            if guards and isinstance(expr, prim.Select):
                results[id(expr)] = self._select(expr, active, results)
            elif isinstance(expr, prim.PrimCall):
                args = [results[id(arg)] for arg in expr.args] if _is_eager(expr) else []
                results[id(expr)] = self._call(expr, args, active)
            else:
                results[id(expr)] = self._compute(expr, lambda part: results[id(part)], active)
        return results[id(root)]

    def _select(self, select: prim.Select, active: Mask, results: dict[int, object]) -> np.ndarray:
        test = self._evaluate(select.condition, active, results)
        sides = [
            self._evaluate(side, active if chosen.all() else active & chosen, dict(results))
            if np.any(active & chosen)
            else np.zeros((), select.dtype.element.numpy())
            for side, chosen in ((select.true_value, test), (select.false_value, ~test))
        ]
        return np.where(test, sides[0], sides[1])

    def _compute(self, expr: Expr, of: Operands, active: Mask) -> object:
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
            self.values[expr.var] = self.evaluate_any(expr.value, active)
            return self.evaluate_any(expr.body, active)
        return expr.value if isinstance(expr, StringImm) else self.other(expr, of, active)

    def other(self, expr: Expr, of: Operands, active: Mask) -> np.ndarray | None:
        """What a subclass adds: loads and vectors. The callee of a call has no value."""
        if isinstance(expr, prim.PrimExpr):
            raise IRError("unsupported", f"the numpy target cannot evaluate {expr!r}")
        return None

    def other_call(self, call: prim.PrimCall, args: list[object]) -> object:
        """What a subclass adds: the calls that are not arithmetic."""
        raise IRError("unsupported", f"the numpy target cannot evaluate {call!r}")

    def _logical(self, expr: prim.Logical, active: Mask) -> np.ndarray:
        """As in C, the right side is evaluated only where it decides."""
        kind, (first, *operands) = type(expr), chained_operands(expr)
        value = self.evaluate(first, active)
        for operand in operands:
            undecided = active & (value if kind is prim.And else ~value)
            if np.any(undecided):
                right = self.evaluate(operand, undecided)
                value = value & right if kind is prim.And else value | right
        return np.asarray(value)

    def _call(self, call: prim.PrimCall, args: list[Any], active: Mask) -> object:
        name = prim.intrinsic_name(call)
        if name == "if_then_else":
            test = self.evaluate(call.args[0], active)
            if test.all() or not test.any():
                return self.evaluate_any(call.args[1 if test.all() else 2], active)
            then = self.evaluate(call.args[1], active & test)
            return np.where(test, then, self.evaluate(call.args[2], active & ~test))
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
        return self.other_call(call, args)


def _same_size(a: DataType, b: DataType) -> bool:
    return "handle" not in (a.kind, b.kind) and a.itemsize == b.itemsize


def _arithmetic(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int8) if array.dtype == bool else numerics.widened(array)


def in_range(
    index: np.ndarray, extent: np.ndarray | int, active: Mask, place: str = ""
) -> np.ndarray:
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
