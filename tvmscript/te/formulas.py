"""TIR's expressions as formulas of tensor expressions: pure, indexed in int64, and in range."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvmscript.arith import Analyzer
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, PrimType, StringImm, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.traversal import fold, outside_variables, refolded, rewrite, substitute, walk
from tvmscript.ir.types import Dim, dim_expr
from tvmscript.te.arrays import CHECKED, IN_RANGE
from tvmscript.te.tensor import Tensor, loads

_MATH = (
    "acos acosh asin asinh atan atan2 atanh ceil clz copysign cos cosh erf exp exp10 exp2 fabs "
    "floor fma fmod hypot isfinite isinf isnan ldexp log log10 log1p log2 nearbyint nextafter "
    "popcount pow reinterpret round rsqrt sigmoid sin sinh sqrt tan tanh trunc"
)
_PURE_CALLS = frozenset(_MATH.split())
_INDEX_ARITHMETIC = (
    prim.Add, prim.Sub, prim.Mul, prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod, prim.Min,
    prim.Max,
)  # fmt: skip
# Branches are followed by recursion.
_DEEPEST_CHOICE = 100


class Unsure(Exception):
    """The TIR at hand is not certainly a tensor expression."""


def _is_eager(expr: Any) -> bool:
    is_lazy = isinstance(expr, Var | prim.Let) or prim.intrinsic_name(expr) == "if_then_else"
    return not is_lazy


def _is_call_of(name: str, expr: Any) -> bool:
    is_extern = prim.intrinsic_name(expr) == "call_extern"
    return is_extern and isinstance(expr.args[0], StringImm) and expr.args[0].value == name


class FormulaReader:
    """`values` has what each variable stands for, in int64 if it is a signed integer, and
    `tensors` what each buffer holds. `known` has the ranges of the variables in `values`.

    A failed bounds check goes on with index 0, which the dimensions in `maybe_empty` may lack.
    """

    def __init__(
        self, values: Mapping[Var, Expr], tensors: Mapping[Buffer, Tensor], known: Analyzer
    ) -> None:
        self._values, self._tensors, self._known = values, tensors, known
        self._depth = 0
        self.maybe_empty: list[tuple[Tensor, Expr]] = []

    def formula(self, expr: Expr) -> Expr:
        def rule(part: Any) -> Any:
            if isinstance(part, BufferLoad):
                return self._load(part)
            if isinstance(part, Var):
                return scalars.cast(self._value(part), part.dtype)
            if isinstance(part, prim.Comparison) and self._compares_indices(part):
                return scalars.binary(type(part), self._wide(part.a), self._wide(part.b))
            if isinstance(part, prim.Cast) and part.dtype is INT64 and self._is_exact(part.value):
                return self._wide(part.value)
            if isinstance(part, prim.Let):
                return self._branch(substitute(part.body, {part.var: part.value}), self._known)
            if isinstance(part, prim.PrimCall):
                return self._call(part)
            if isinstance(part, prim.PrimExpr) and part.dtype.element is not part.dtype:
                raise Unsure
            return refolded(part)

        def enter(part: Any) -> bool:
            if isinstance(part, prim.Comparison):
                return not self._compares_indices(part)
            if isinstance(part, prim.Cast) and part.dtype is INT64:
                return not self._is_exact(part.value)
            return _is_eager(part) and not isinstance(part, BufferLoad)

        return rewrite(expr, rule, enter)

    def index(self, expr: Expr) -> Expr:
        """`expr` as an int64. Arithmetic on axes and sizes is done in int64 throughout."""
        if self._is_index(expr):
            return self._wide(expr)
        return scalars.cast(self.formula(expr), INT64)

    def _value(self, var: Var) -> Expr:
        if var not in self._values:
            raise Unsure
        return self._values[var]

    def _is_index(self, expr: Expr) -> bool:
        """Whether `expr` is signed arithmetic on the function's own variables and on constants."""
        return all(
            type(part.ty) is PrimType
            and part.dtype.element.kind == "int"
            and part.dtype.bits >= 32
            and (
                isinstance(part, (prim.IntImm, *_INDEX_ARITHMETIC))
                or (isinstance(part, Var) and part in self._values)
                or (isinstance(part, prim.Cast) and part.dtype is INT64)
            )
            for part in walk(expr, outside_variables)
            if isinstance(part, Expr)
        )

    def _is_exact(self, expr: Expr) -> bool:
        """Whether `expr` is an index, and not a hash or the like that is meant to overflow."""
        if not self._is_index(expr):
            return False
        if expr.dtype is INT64 or isinstance(expr, Var | prim.IntImm):
            return True
        least, greatest = expr.dtype.limits
        products = (part for part in walk(expr, outside_variables) if isinstance(part, prim.Mul))
        for part in (expr, *products):
            low, high = self._known.constant_bounds(self._wide(part))
            if low is None or high is None:
                if isinstance(part, prim.Mul):
                    return False
            elif low < least or high > greatest:
                return False
        return True

    def _compares_indices(self, test: prim.Comparison) -> bool:
        return self._is_exact(test.a) and self._is_exact(test.b)

    def _wide(self, index: Expr) -> Expr:
        def combine(part: Any, of: Any) -> Any:
            if isinstance(part, prim.BinaryOp):
                return scalars.on_data(type(part), of(part.a), of(part.b))
            if isinstance(part, prim.IntImm):
                return dim_expr(part.value)
            if isinstance(part, Var):
                return self._values[part]
            return of(part.value) if isinstance(part, prim.Cast) else None

        return fold(index, combine)

    def _call(self, call: prim.PrimCall) -> Expr:
        name = prim.intrinsic_name(call)
        if name == "if_then_else":
            condition = self._branch(call.args[0], self._known)
            # Arithmetic on data may overflow, which the analyzer does not model.
            fact = None if loads(condition) else condition
            then, otherwise = (
                self._branch(branch, self._known.assuming(fact, holds))
                for branch, holds in zip(call.args[1:], (True, False))
            )
            return scalars.if_then_else(condition, then, otherwise)
        if name == "likely":
            return call.args[0]
        if name in _PURE_CALLS or _is_call_of(IN_RANGE, call) or _is_call_of(CHECKED, call):
            return call
        raise Unsure

    def _branch(self, expr: Expr, known: Analyzer) -> Expr:
        if self._depth == _DEEPEST_CHOICE:
            raise Unsure
        outer, self._known = self._known, known
        self._depth += 1
        formula = self.formula(expr)
        self._depth -= 1
        self._known = outer
        return formula

    def _load(self, load: BufferLoad) -> Expr:
        if load.buffer not in self._tensors or load.dtype.lanes != 1:
            raise Unsure
        tensor = self._tensors[load.buffer]
        pairs = zip(load.indices, tensor.shape)
        return tensor[[self._in_range(self.index(index), dim, tensor) for index, dim in pairs]]

    def _in_range(self, index: Any, dim: Dim, tensor: Tensor) -> Expr:
        known, extent = self._known, dim_expr(dim)
        if not loads(index):
            index = known.simplify(index)
            if known.can_prove((index >= 0) & (index < extent)):
                return index
        if not known.can_prove(extent > 0):
            if self._depth or type(dim) is int:  # The load may never happen.
                raise Unsure
            self.maybe_empty.append((tensor, extent))
        if _is_call_of(IN_RANGE, index) and known.can_prove(index.args[2] <= extent):
            return index
        return prim.intrinsic("call_extern", INT64, IN_RANGE, index, extent)
