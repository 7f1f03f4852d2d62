"""TIR's expressions as formulas of tensor expressions: pure, indexed in int64, and in range.

Schedulers simplify int64 arithmetic on axes as if it could not overflow, and stop at a cast to any
other dtype. So arithmetic that may wrap is put behind such a cast.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tvmscript.arith import Analyzer
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, StringImm, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import refolded, rewrite, substitute
from tvmscript.ir.types import Dim, dim_expr
from tvmscript.te.tensor import Tensor, loads
from tvmscript.tir.failures import (
    CHECKED,
    IN_RANGE,
    MATH_CALLS,
    Choice,
    fallible_parts,
    guarded_parts,
    is_eager,
)

# The operations whose result shows whether an operand has wrapped.
_NOT_MODULAR = (
    prim.Comparison, prim.FloorDiv, prim.FloorMod, prim.Div, prim.Mod, prim.Min, prim.Max,
)  # fmt: skip
# Branches are followed by recursion.
_DEEPEST_CHOICE = 100


class Unsure(Exception):
    """The TIR at hand is not certainly a tensor expression."""


def _is_call_of(name: str, expr: Any) -> bool:
    is_extern = prim.intrinsic_name(expr) == "call_extern"
    return is_extern and isinstance(expr.args[0], StringImm) and expr.args[0].value == name


def _is_index(expr: Expr) -> bool:
    """Whether a part of a formula is a signed integer that depends on no tensor."""
    return expr.dtype.kind == "int" and not loads(expr)


class FormulaReader:
    """`values` has what each variable stands for, in int64 if it is a signed integer, and
    `tensors` what each buffer holds. `known` has the ranges of the variables in `values`, and
    models wrapping. An index error names `function`.

    The dimensions in `maybe_empty` are always indexed, so it is an error if they are zero.
    """

    def __init__(
        self,
        values: Mapping[Var, Expr],
        tensors: Mapping[Buffer, Tensor],
        known: Analyzer,
        function: str = "",
    ) -> None:
        self._values, self._tensors, self._known = values, tensors, known
        self._function, self._depth = function, 0
        self.maybe_empty: list[tuple[str, Expr]] = []  # Each with the place that messages name.

    def formula(self, expr: Expr) -> Expr:
        formula = self._read(expr)
        return self._wide(formula) if formula.dtype is INT64 and _is_index(formula) else formula

    def index(self, expr: Expr) -> Expr:
        """`expr` as an int64."""
        formula = self._read(expr)
        return self._wide(formula) if _is_index(formula) else scalars.cast(formula, INT64)

    def _read(self, expr: Expr) -> Expr:
        eager: dict[int, bool] = {}
        guards: set[int] = set()

        def enter(part: Node) -> bool:
            if id(part) not in eager:
                # A load's indices are read in `_load`, which makes them int64.
                eager[id(part)] = is_eager(part, self._speculates) and type(part) is not BufferLoad
                if not eager[id(part)] and isinstance(part, Choice | prim.PrimCall):
                    guards.add(id(part))
            return eager[id(part)]

        def rule(part: Any) -> Any:
            if isinstance(part, prim.PrimExpr) and part.dtype.element is not part.dtype:
                raise Unsure
            return self._guarded(part) if id(part) in guards else self._operation(part)

        return rewrite(expr, rule, enter)

    def _operation(self, part: Any) -> Any:
        if isinstance(part, BufferLoad):
            return self._load(part)
        if isinstance(part, Var):
            if part not in self._values:
                raise Unsure
            return scalars.cast(self._values[part], part.dtype)
        if isinstance(part, _NOT_MODULAR):
            is_wide = isinstance(part, prim.Comparison) or part.dtype is INT64
            if is_wide and _is_index(part.a) and _is_index(part.b):
                return scalars.on_data(type(part), self._wide(part.a), self._wide(part.b))
        if isinstance(part, prim.Cast) and part.dtype is INT64 and _is_index(part.value):
            return self._wide(part.value)
        if isinstance(part, prim.Let):
            return self._branch(substitute(part.body, {part.var: part.value}), self._known)
        if isinstance(part, prim.PrimCall):
            return self._call(part)
        return refolded(part)

    def _wide(self, index: Expr) -> Expr:
        """The same value in int64, by arithmetic that no scheduler can get wrong."""
        if index.dtype is not INT64:
            return self._known.simplify(scalars.cast(index, INT64))
        if self._known.fits(index):
            return index
        return scalars.cast(scalars.cast(index, "uint64"), INT64)

    def _call(self, call: prim.PrimCall) -> Expr:
        name = prim.intrinsic_name(call)
        if name == "likely":
            return call.args[0]
        if name in MATH_CALLS or _is_call_of(IN_RANGE, call) or _is_call_of(CHECKED, call):
            return call
        raise Unsure

    def _speculates(self, choice: Choice) -> bool:
        return all(map(self._is_safe, guarded_parts(choice)))

    def _is_safe(self, part: Node) -> bool:
        """Whether `part` is a load that is in range whichever branch is taken."""
        if not isinstance(part, BufferLoad) or part.buffer not in self._tensors:
            return False
        if next(fallible_parts(*part.indices), None) is not None:
            return False
        pairs = zip(map(self.index, part.indices), self._tensors[part.buffer].shape)
        return all(self._known.can_prove((index >= 0) & (index < dim)) for index, dim in pairs)

    def _guarded(self, guard: Any) -> Expr:
        if isinstance(guard, prim.Select):
            test, *sides = guard.condition, guard.true_value, guard.false_value
        elif isinstance(guard, prim.And):
            test, *sides = guard.a, guard.b, scalars.FALSE
        elif isinstance(guard, prim.Or):
            test, *sides = guard.a, scalars.TRUE, guard.b
        else:
            test, *sides = guard.args
        condition = self._branch(test, self._known)
        if isinstance(condition, prim.IntImm):
            return self._branch(sides[not condition.value], self._known)
        known, is_about_data = self._known, bool(loads(condition))
        then, otherwise = (
            self._branch(side, known if is_about_data else known.assuming(condition, holds))
            for side, holds in zip(sides, (True, False))
        )
        return scalars.if_then_else(condition, then, otherwise)

    def _branch(self, expr: Expr, known: Analyzer) -> Expr:
        if self._depth == _DEEPEST_CHOICE:
            raise Unsure
        outer, self._known = self._known, known
        self._depth += 1
        formula = self._read(expr)
        self._depth -= 1
        self._known = outer
        return formula

    def _load(self, load: BufferLoad) -> Expr:
        if load.buffer not in self._tensors:
            raise Unsure
        tensor, indices = self._tensors[load.buffer], []
        for axis, (index, dim) in enumerate(zip(load.indices, tensor.shape)):
            place = f"axis {axis} of {load.buffer.name}"
            place += f", in {self._function}" if self._function else ""
            indices.append(self._in_range(self.index(index), dim, place))
        return tensor[indices]

    def _in_range(self, index: Any, dim: Dim, place: str) -> Expr:
        known, extent = self._known, dim_expr(dim)
        if not loads(index):
            index = known.simplify(index)
            if known.can_prove((index >= 0) & (index < extent)):
                return index
        if not known.can_prove(extent > 0):
            if type(dim) is int:
                raise Unsure
            if not self._depth:  # Under a guard, the load may never happen.
                self.maybe_empty.append((place, extent))
        if _is_call_of(IN_RANGE, index) and known.can_prove(index.args[2] <= extent):
            return index.replace(args=(*index.args[:3], StringImm(place)))
        return prim.intrinsic("call_extern", INT64, IN_RANGE, index, extent, place)
