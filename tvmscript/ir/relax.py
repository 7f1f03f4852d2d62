"""Relax: the expressions, bindings and functions of a computation on whole tensors."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from tvmscript.aliases import lacks
from tvmscript.ir import late, scalars
from tvmscript.ir.core import (
    ANY,
    BaseFunc,
    Expr,
    Op,
    Scalar,
    StringImm,
    TupleType,
    Type,
    Var,
    attribute_map,
)
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import BOOL, FLOAT32, FLOAT64, INT32, INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError, Span
from tvmscript.ir.late import np
from tvmscript.ir.node import (
    NO_ATTRS,
    Attrs,
    Node,
    binds,
    derived,
    frozen,
    ignored,
    inferred,
    node,
    pattern,
)
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.prim import FloatImm, PrimCall, int_imm
from tvmscript.ir.types import PACKED_FUNC, FuncType, TensorType

# What `as_expr` turns into an operand: a string may be a dtype, and a sequence is a tuple.
ExprLike: TypeAlias = "Expr | float | str | Sequence[ExprLike]"
# A variable or its name. A `dict[str, ...]` would not pass for a `Mapping[str | Var, ...]`.
VarKey = TypeVar("VarKey", bound=str | Var)


@node
class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""


@node
class Constant(Expr):
    """A tensor whose elements are known."""

    value: TensorData
    ty: Type
    is_closed = True

    def __new__(cls, value: TensorData, ty: Type | None = None, span: object = None) -> Constant:
        return cls.make(value, TensorType(value.shape, value.dtype) if ty is None else ty)

    @property
    def data(self) -> TensorData:
        return self.value


@node
class DataTypeImm(Expr):
    """A dtype as a value."""

    value: DataType
    ty: Type = derived(lambda _: ANY)
    is_closed = True


def _tuple_type(expr: Tuple) -> TupleType | None:
    types = [ty for field in expr.fields if (ty := field.ty) is not None]
    return TupleType(types) if len(types) == len(expr.fields) else None


@node
class Tuple(Expr):
    fields: tuple[Expr, ...]
    ty: TupleType | None = derived(_tuple_type)

    def __new__(cls, fields: Iterable[ExprLike], span: object = None) -> Tuple:
        return cls.make(tuple(map(as_expr, fields)))

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.fields)


class NoSuchFieldError(IRError, IndexError):
    """A tuple is indexed beyond its end."""


def _item_type(item: TupleGetItem) -> Type | None:
    ty = item.tuple_value.ty
    if ty is None:
        return None
    if not isinstance(ty, TupleType):
        raise IRError("not-a-tuple", f"only a tuple has numbered fields, not {ty!r}")
    if not 0 <= item.index < len(ty.fields):
        message = f"a tuple of {len(ty.fields)} fields has no field {item.index}"
        raise NoSuchFieldError("index-out-of-range", message)
    return ty.fields[item.index]


@node
class TupleGetItem(Expr):
    tuple_value: Expr
    index: int
    ty: Type | None = derived(_item_type)

    def __new__(cls, tuple_value: ExprLike, index: int, span: object = None) -> TupleGetItem:
        return cls.make(as_expr(tuple_value), operator.index(index))


@node
class Call(Expr):
    """`op` applied to `args`. `op` is an `Op` or a value that holds a function."""

    op: Expr
    args: tuple[Expr, ...]
    attrs: Attrs = NO_ATTRS
    ty_args: tuple[Type, ...] = ()
    ty: Type | None = inferred()

    def __new__(
        cls,
        op: Expr | str,
        args: Iterable[ExprLike],
        attrs: Mapping[str, object] | None = None,
        ty_args: Iterable[Type] | None = None,
        span: object = None,
        ret_ty: Any = None,
        *,
        ty: Type | None = None,
    ) -> Any:
        """`op` may be an operator's name. A call of one of TIR's is a `PrimCall` of `ret_ty`."""
        op = Op.get(op) if isinstance(op, str) else op
        if ret_ty is not None and not getattr(op, "name", "").startswith("relax."):
            return PrimCall(ret_ty, op, map(late.literal, args), attrs)
        operands = tuple([arg if isinstance(arg, Node) else as_expr(arg) for arg in args])
        attrs = attrs if type(attrs) is Attrs else frozen(dict(attrs)) if attrs else NO_ATTRS
        return cls.make(op, operands, attrs, tuple(ty_args or ()), ty or ret_ty)


@node
class Binding(Node):
    """`var` takes the value of `value`."""

    var: Var = binds()
    value: Expr


@node
class VarBinding(Binding):
    span: Span | None = ignored(default=None)


@node
class MatchCast(Binding):
    """A binding that checks at run time that `value` has the type `ty`.

    Symbolic variables that first occur in `ty` take their values from the match.
    """

    ty: Type = pattern()
    span: Span | None = ignored(default=None)


@node
class BindingBlock(Node):
    bindings: tuple[Binding, ...]


@node
class DataflowBlock(BindingBlock):
    """Bindings without effects or control flow, which may be reordered or dropped."""


@node
class SeqExpr(Expr):
    """Blocks of bindings, then a result."""

    blocks: tuple[BindingBlock, ...]
    body: Expr
    ty: Type | None = inferred()

    def bindings(self) -> Iterator[Binding]:
        for block in self.blocks:
            yield from block.bindings


def _as_sequence(body: ExprLike) -> SeqExpr:
    if isinstance(body, SeqExpr):
        return body
    result = as_expr(body)
    return SeqExpr.make((), result, result.ty)


@node
class If(Expr):
    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr
    ty: Type | None = inferred()

    def __new__(
        cls,
        cond: ExprLike,
        true_branch: ExprLike,
        false_branch: ExprLike,
        ty: Type | None = None,
        span: object = None,
    ) -> If:
        return cls.make(as_expr(cond), _as_sequence(true_branch), _as_sequence(false_branch), ty)


def _function_type(function: Function) -> FuncType:
    params = [ANY if param.ty is None else param.ty for param in function.params]
    return FuncType(params, function.ret_ty, function.is_pure)


@lacks("create_empty inline_functions", "these edits (use relax.Function and a PyExprMutator)")
@node
class Function(BaseFunc):
    """A Relax function. Symbolic variables in the parameters' types are bound by each call."""

    params: tuple[Var, ...] = pattern()
    body: SeqExpr
    ret_ty: Type
    is_pure: bool = True
    attrs: Attrs = NO_ATTRS
    ty: FuncType = derived(_function_type)

    def __new__(
        cls,
        params: Iterable[Var],
        body: ExprLike,
        ret_ty: Type | None = None,
        is_pure: bool = True,
        attrs: Mapping[str, object] | None = None,
        span: object = None,
    ) -> Function:
        body = _as_sequence(body)
        if ret_ty is None:
            ret_ty = body.ty or body.body.ty or ANY
        return cls.make(tuple(params), body, ret_ty, bool(is_pure), attribute_map(attrs))

    def bind_params(self, binding_map: Mapping[VarKey, object]) -> Function:
        """This function with values in place of some parameters, given by name or as variables."""
        return late.bind_params(self, binding_map)

    def bind_symbolic_vars(self, binding_map: Mapping[VarKey, Scalar]) -> Function:
        """This function with values for some of the symbolic variables in its signature."""
        return late.bind_symbolic_vars(self, binding_map)


@node
class ExternFunc(BaseFunc):
    """A packed function, found by name when the program runs."""

    global_symbol: str
    ty: Type = PACKED_FUNC
    attrs: Attrs = NO_ATTRS


def as_expr(value: object) -> Expr:
    """`value` as a Relax operand: numbers are int64 and float64 scalars, sequences tuples."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, list | tuple):
        return Tuple(value)
    if isinstance(value, DataType):
        return DataTypeImm(value)
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, int):
        return int_imm(BOOL if isinstance(value, bool) else INT64, value)
    if isinstance(value, float):
        return FloatImm(FLOAT64, value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return as_expr(value.item())
    hint = "wrap an array in R.const" if hasattr(value, "shape") else None
    raise IRError("not-an-expression", f"expected a value, not {scalars.describe(value)}", hint)


_LITERAL_DTYPES = {bool: BOOL, int: INT32, float: FLOAT32}
_NAMED_FLOATS = ("inf", "-inf", "nan")


def const(value: object, dtype: DTypeLike | None = None) -> Constant:
    """A constant tensor from a number, nested lists, an array or a runtime tensor.

    Python's numbers default to int32 and float32; an array keeps its dtype.
    """
    if isinstance(value, str) and value in _NAMED_FLOATS:
        value = float(value)
    if isinstance(value, (int, float)) and type(value) in _LITERAL_DTYPES:
        dtype = DataType(dtype) if dtype else _LITERAL_DTYPES[type(value)]
        return Constant(TensorData.of_scalar(value, dtype))
    if isinstance(value, Omitted):
        raise value.error()
    if isinstance(value, Constant):
        value = value.value
    if isinstance(value, TensorData) and dtype in (None, value.dtype):
        return Constant(value)
    return Constant(TensorData.of_array(_as_array(value, dtype), copy=True))


def _as_array(value: object, dtype: DTypeLike | None) -> np.ndarray:
    written = isinstance(value, list | tuple)
    try:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
        if array.dtype.kind in "OSUc":
            raise ValueError("its elements are not real numbers")
        if dtype is None and written:
            dtype = {"i": INT32, "f": FLOAT32}.get(array.dtype.kind)
        if dtype is None:
            return array
        with np.errstate(over="ignore"):  # From Python's ints, NumPy refuses what does not fit.
            return np.asarray(value if written else array, DataType(dtype).numpy())
    except IRError:
        raise
    except (ValueError, OverflowError) as error:
        message = f"cannot make a constant of {scalars.describe(value)}: {error}"
        raise IRError("bad-constant", message) from None
