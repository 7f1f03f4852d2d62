"""Patterns of Relax expressions. A pattern that occurs twice stands for one value."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Self, TypeAlias, TypeVar, dataclass_transform

from tvmscript.arith import same_dims
from tvmscript.ir.core import BaseFunc, Expr, GlobalVar, Op, Scalar, Type, Var
from tvmscript.ir.dtype import DataType, DTypeLike
from tvmscript.ir.equality import structural_equal
from tvmscript.ir.errors import IRError
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.relax import (
    Call,
    Constant,
    DataflowVar,
    ExternFunc,
    Function,
    Tuple,
    TupleGetItem,
)
from tvmscript.ir.types import ShapeExpr, TensorType, as_dim
from tvmscript.transform.dpl.context import DFConstraint, Edge, PatternContext, SameShapeConstraint
from tvmscript.transform.dpl.matching import Match

__all__ = [
    "AndPattern", "AttrPattern", "CallPattern", "ConstantPattern", "DFPattern", "DataTypePattern",
    "DataflowVarPattern", "ExprPattern", "ExternFuncPattern", "FunctionPattern", "GlobalVarPattern",
    "NotPattern", "OrPattern", "PatternSeq", "PrimArrPattern", "SameShapeConstraint",
    "ShapePattern", "TupleGetItemPattern", "TuplePattern", "TypePattern", "UnorderedTuplePattern",
    "VarPattern", "WildcardPattern", "has_attr", "has_dtype", "is_call_dps_packed",
    "is_call_packed", "is_call_tir", "is_const", "is_dfv", "is_expr", "is_gv", "is_op", "is_shape",
    "is_tuple", "is_tuple_get_item", "is_var", "make_fused_bias_activation_pattern", "reject",
    "wildcard", "DFConstraint",
]  # fmt: skip

Chain: TypeAlias = "DFPattern | PatternSeq"
C = TypeVar("C")
_COMMUTATIVE = (Op("relax.add"), Op("relax.multiply"))


@dataclass_transform(eq_default=False)
def _pattern(cls: type[C]) -> type[C]:
    """A dataclass whose instances are told apart by identity, as the keys of a match are."""
    return dataclass(eq=False)(cls)


def _patterns(given: Iterable[object]) -> tuple[DFPattern, ...]:
    checked = []
    for each in given:
        if not isinstance(each, DFPattern):
            hint = "wildcard() matches anything, and is_expr(value) one expression"
            raise IRError("not-a-pattern", f"expected a pattern, not {each!r}", hint)
        checked.append(each)
    return tuple(checked)


class _Linkable:
    """The ways to tell the open `PatternContext` who uses whom."""

    def used_by(self, other: Chain, index: int = -1) -> PatternSeq:
        """`other` uses this value: as its variable operand number `index`, if that is given."""
        return _joined(self, other, index, is_only_use=False)

    def only_used_by(self, other: Chain, index: int = -1) -> PatternSeq:
        """As `used_by`, and no other binding of the block uses this value."""
        return _joined(self, other, index, is_only_use=True)

    __xor__, __rshift__ = used_by, only_used_by


@_pattern
class DFPattern(_Linkable):
    def __post_init__(self) -> None:
        _patterns(getattr(self, each.name) for each in fields(self) if each.type == "DFPattern")

    def accepts(self, operand: Expr, match: Match) -> bool:
        """Whether `operand` has this form, given what `match` has found so far."""
        return self.accepts_value(match.value_of(operand), match)

    def accepts_value(self, value: Expr, match: Match) -> bool:
        raise NotImplementedError

    def match(self, expr: Expr, var2val: Mapping[Var, Expr] | None = None) -> bool:
        """Whether `expr` has this form. A variable in `var2val` stands for its value."""
        return Match(var2val or {}).add(self, expr)

    def extract_matched_expr(
        self, expr: Expr, var2val: Mapping[Var, Expr] | None = None
    ) -> dict[DFPattern, Expr] | None:
        """What this pattern and each of its parts match in `expr`, or None."""
        match = Match(var2val or {})
        return match.found if match.add(self, expr) else None

    def __call__(
        self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> CallPattern:
        return CallPattern(self, args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> OrPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> AndPattern:
        return AndPattern(self, other)

    def __invert__(self) -> NotPattern:
        return NotPattern(self)

    def has_attr(self, attrs: Mapping[str, object]) -> AttrPattern:
        return AttrPattern(self, attrs)

    def has_ty(self, ty: Type) -> TypePattern:
        return TypePattern(self, ty)

    def has_dtype(self, dtype: DTypeLike) -> DataTypePattern:
        return DataTypePattern(self, DataType(dtype))

    def has_shape(self, shape: Sequence[Scalar]) -> ShapePattern:
        return ShapePattern(self, shape)

    def dup(self) -> Self:
        """A pattern of the same form, which may match another value."""
        return copy.copy(self)

    def fork_to(self, *args: Chain) -> None:
        """Each of `args` uses this value."""
        for user in args:
            self.used_by(user)

    def same_shape_as(self, *args: DFPattern) -> SameShapeConstraint:
        return SameShapeConstraint(self, *_patterns(args))


@_pattern
class WildcardPattern(DFPattern):
    """Anything."""

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return True


@_pattern
class ExprPattern(DFPattern):
    """An expression that is structurally equal to `expr`."""

    expr: Expr

    def accepts_value(self, value: Expr, match: Match) -> bool:
        if type(self.expr) is Op:
            return value is self.expr
        return structural_equal(match.value_of(self.expr), value)


@_pattern
class VarPattern(DFPattern):
    """A variable whose value is not known; of the name `name_hint`, if that is given."""

    name_hint: str = ""

    @property
    def name(self) -> str:
        return self.name_hint

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, Var) and self.name in ("", value.name)


@_pattern
class DataflowVarPattern(VarPattern):
    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, DataflowVar) and self.name in ("", value.name)


@_pattern
class GlobalVarPattern(DFPattern):
    """A function of the module whose name holds `name_hint`, as "matmul1" holds "matmul"."""

    name_hint: str = ""

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, GlobalVar) and self.name_hint in value.name_hint


@_pattern
class ExternFuncPattern(DFPattern):
    """A packed function; of the name `global_symbol`, if that is given."""

    global_symbol: str = ""

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, ExternFunc) and self.global_symbol in ("", value.global_symbol)


@_pattern
class ConstantPattern(DFPattern):
    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, Constant)


@_pattern
class CallPattern(DFPattern):
    """A call. With `varg_default_wildcard` it may have further operands, and with `args` None any.

    The operands of `R.add` and `R.multiply` match in either order. With `add_constraint`, the open
    `PatternContext` learns that the call uses each of `args`.
    """

    op: DFPattern
    args: Sequence[DFPattern]
    varg_default_wildcard: bool

    def __init__(
        self,
        op: DFPattern,
        args: Iterable[DFPattern] | None,
        varg_default_wildcard: bool = False,
        add_constraint: bool = True,
    ) -> None:
        self.op, *self.args = _patterns((op, *(args or ())))
        self.varg_default_wildcard = varg_default_wildcard or args is None
        for index, arg in enumerate(self.args if add_constraint else ()):
            arg.used_by(self, index)

    def accepts_value(self, value: Expr, match: Match) -> bool:
        if not (isinstance(value, Call) and match.add(self.op, value.op)):
            return False
        operands = value.args[: len(self.args)] if self.varg_default_wildcard else value.args
        commutes = any(value.op is op for op in _COMMUTATIVE)
        return match.add_all(self.args, operands) or (
            commutes and match.add_all(self.args[::-1], operands)
        )


@_pattern
class FunctionPattern(DFPattern):
    params: Sequence[DFPattern]
    body: DFPattern

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, Function) and match.add_all(
            (*self.params, self.body), (*value.params, value.body)
        )


@_pattern
class TuplePattern(DFPattern):
    fields: Sequence[DFPattern]

    def __post_init__(self) -> None:
        self.fields = _patterns(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: int | None) -> TupleGetItemPattern:
        """A pattern for the field `index` being taken; for any field if that is None or -1."""
        if index is not None and index >= len(self):
            raise IndexError(f"a tuple of {len(self)} fields has no field {index}")
        return TupleGetItemPattern(self, index)

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return isinstance(value, Tuple) and match.add_all(self.fields, value.fields)


@_pattern
class UnorderedTuplePattern(DFPattern):
    """A tuple with these fields, in any order."""

    fields: Sequence[DFPattern]

    def __post_init__(self) -> None:
        self.fields = _patterns(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def accepts_value(self, value: Expr, match: Match) -> bool:
        if not isinstance(value, Tuple) or len(value) != len(self):
            return False
        return any(True for _ in match.assignments(self.fields, [value.fields] * len(self)))


@_pattern
class TupleGetItemPattern(DFPattern):
    """A field of a tuple; any field if `index` is None or -1."""

    tuple_value: DFPattern
    index: int | None = None

    @property
    def tuple(self) -> DFPattern:
        return self.tuple_value

    def accepts_value(self, value: Expr, match: Match) -> bool:
        return (
            isinstance(value, TupleGetItem)
            and self.index in (None, -1, value.index)
            and match.add(self.tuple_value, value.tuple_value)
        )


@_pattern
class PrimArrPattern(DFPattern):
    """A shape that is written out, with these dimensions."""

    shape: Sequence[Scalar]

    @property
    def fields(self) -> Sequence[Scalar]:
        return self.shape

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: int) -> Scalar:
        return self.shape[index]

    def accepts_value(self, value: Expr, match: Match) -> bool:
        wanted = tuple(map(as_dim, self.shape))
        return isinstance(value, ShapeExpr) and same_dims(wanted, value.ty.dims)


@_pattern
class OrPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def accepts(self, operand: Expr, match: Match) -> bool:
        return match.add(self.left, operand) or match.add(self.right, operand)


@_pattern
class AndPattern(DFPattern):
    left: DFPattern
    right: DFPattern

    def accepts(self, operand: Expr, match: Match) -> bool:
        return match.add(self.left, operand) and match.add(self.right, operand)


@_pattern
class NotPattern(DFPattern):
    to_reject: DFPattern

    @property
    def reject(self) -> DFPattern:
        return self.to_reject

    def accepts(self, operand: Expr, match: Match) -> bool:
        return not match.add(self.to_reject, operand)


@_pattern
class TypePattern(DFPattern):
    """`pattern`, where the value always has the type `ty`. A symbolic dimension of `ty` stands for
    any size, but for the same one throughout a match."""

    pattern: DFPattern
    ty: Type

    def __post_init__(self) -> None:
        self.ty = getattr(self.ty, "bare", self.ty)  # `R.Tensor` means `R.Tensor()`.
        if not isinstance(self.ty, Type):
            raise IRError("not-a-type", f"has_ty needs a type, not {self.ty!r}")

    def accepts(self, operand: Expr, match: Match) -> bool:
        return match.add(self.pattern, operand) and match.add_type(self.ty, operand)


@_pattern
class DataTypePattern(DFPattern):
    """`pattern`, where the value is a tensor of `dtype`."""

    pattern: DFPattern
    dtype: str

    def accepts(self, operand: Expr, match: Match) -> bool:
        is_right = isinstance(operand.ty, TensorType) and operand.ty.dtype == self.dtype
        return is_right and match.add(self.pattern, operand)


@_pattern
class ShapePattern(DFPattern):
    """`pattern`, where the value is a tensor of `shape`, whose variables are the program's own."""

    pattern: DFPattern
    shape: Sequence[Scalar]

    def accepts(self, operand: Expr, match: Match) -> bool:
        wanted = tuple(map(as_dim, self.shape))
        is_right = isinstance(operand.ty, TensorType) and same_dims(wanted, operand.ty.dims)
        return is_right and match.add(self.pattern, operand)


@_pattern
class AttrPattern(DFPattern):
    """`pattern`, where the call, the function or the operator has these attributes."""

    pattern: DFPattern
    attrs: Mapping[str, object]

    def accepts(self, operand: Expr, match: Match) -> bool:
        value = match.value_of(operand)
        return match.add(self.pattern, operand) and all(
            _has_attribute(value, key, wanted) for key, wanted in self.attrs.items()
        )


def _has_attribute(value: Expr, key: str, wanted: object) -> bool:
    if isinstance(value, Op):
        return _is_same(value.get_attr(key), wanted)
    attrs = value.attrs if isinstance(value, Call | BaseFunc) else {}
    return key in attrs and _is_same(attrs[key], wanted)


def _is_same(found: object, wanted: object) -> bool:
    """Whether two attributes are equal, however their numbers and sequences are held."""
    if isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        return len(found) == len(wanted) and all(map(_is_same, found, wanted))
    a, b = (each.value if isinstance(each, IntImm | FloatImm) else each for each in (found, wanted))
    return (
        a == b
        if isinstance(a, int | float | str) and not isinstance(b, Expr)
        else (structural_equal(a, b))
    )


class PatternSeq(_Linkable):
    """Patterns of which each is used by the next; with `only_use`, by nothing else."""

    def __init__(self, patterns: Iterable[DFPattern], only_use: bool = False) -> None:
        self.patterns = _patterns(patterns)
        self._edges = [Edge(a, b, -1, only_use) for a, b in pairwise(self.patterns)]
        PatternContext.note(self._edges)

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def __repr__(self) -> str:
        return f"PatternSeq({list(self.patterns)})"

    def dup(self) -> PatternSeq:
        """A chain of the same form, which may match other values."""
        copies = {pattern: pattern.dup() for pattern in self.patterns}
        edges = [
            edge._replace(producer=copies[edge.producer], user=copies[edge.user])
            for edge in self._edges
        ]
        PatternContext.note(edges)
        return _chain(map(copies.__getitem__, self.patterns), edges)


def _chain(patterns: Iterable[DFPattern], edges: list[Edge]) -> PatternSeq:
    chain = PatternSeq(())
    chain.patterns, chain._edges = tuple(patterns), edges
    return chain


def _joined(first: object, second: object, index: int, is_only_use: bool) -> PatternSeq:
    a, b = (s if isinstance(s, PatternSeq) else PatternSeq(_patterns([s])) for s in (first, second))
    edge = Edge(a[-1], b[0], index, is_only_use)
    PatternContext.note([edge])
    return _chain((*a.patterns, *b.patterns), [*a._edges, edge, *b._edges])


wildcard, is_const, is_expr, is_shape = (
    WildcardPattern,
    ConstantPattern,
    ExprPattern,
    PrimArrPattern,
)
is_tuple_get_item = TupleGetItemPattern


def is_var(name: str = "") -> VarPattern:
    return VarPattern(name)


def is_dfv(name: str = "") -> DataflowVarPattern:
    return DataflowVarPattern(name)


def is_gv(name: str = "") -> GlobalVarPattern:
    return GlobalVarPattern(name)


def is_op(op_name: str) -> ExprPattern:
    """An operator, such as "relax.add". Calling the result gives a pattern for calls of it."""
    return ExprPattern(Op.get(op_name))


def is_tuple(
    fields: Sequence[DFPattern], unordered: bool = False
) -> TuplePattern | UnorderedTuplePattern:
    return UnorderedTuplePattern(fields) if unordered else TuplePattern(fields)


def reject(pattern: DFPattern) -> NotPattern:
    return NotPattern(pattern)


def has_dtype(dtype: DTypeLike, pattern: DFPattern | None = None) -> DataTypePattern:
    return (wildcard() if pattern is None else pattern).has_dtype(dtype)


def has_attr(attrs: Mapping[str, object], pattern: DFPattern | None = None) -> AttrPattern:
    return (wildcard() if pattern is None else pattern).has_attr(attrs)


Operands: TypeAlias = Sequence[DFPattern] | DFPattern | None


def _call_of(op_name: str, callee: DFPattern, args: Operands) -> CallPattern:
    if not isinstance(args, DFPattern):
        args = wildcard() if args is None else TuplePattern(args)
    return is_op(op_name)(callee, args, add_constraint=False)


def is_call_tir(func_name: str, args: Operands = None) -> CallPattern:
    """An `R.call_tir` of a function whose name holds `func_name`."""
    return _call_of("relax.call_tir", GlobalVarPattern(func_name), args)


def is_call_dps_packed(func_name: str, args: Operands = None) -> CallPattern:
    return _call_of("relax.call_dps_packed", ExternFuncPattern(func_name), args)


def is_call_packed(func_name: str, args: Sequence[DFPattern] | None = None) -> CallPattern:
    return CallPattern(ExternFuncPattern(func_name), args)


def with_epilogue(
    result: DFPattern, bias: DFPattern | None, activation: str | None, allow_reshape: bool = False
) -> DFPattern:
    """`activation(result + bias)`, less what is None. With `allow_reshape` the bias is reshaped."""
    if bias is not None and allow_reshape:
        reshaped = is_op("relax.reshape")(bias, wildcard(), varg_default_wildcard=True)
        result = is_op("relax.add")(result, reshaped, varg_default_wildcard=True)
    elif bias is not None:
        result = is_op("relax.add")(result, bias)
    return is_op(activation)(result) if activation else result


def make_fused_bias_activation_pattern(
    op_name: str,
    with_bias: bool = False,
    activation: str | None = None,
    allow_reshape: bool = False,
) -> DFPattern:
    """An operator of two operands, perhaps followed by a bias and an activation."""
    product = is_op(op_name)(wildcard(), wildcard())
    return with_epilogue(product, wildcard() if with_bias else None, activation, allow_reshape)
