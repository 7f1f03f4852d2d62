"""The kinds of operands and attributes, which a declaration chooses by its annotations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from tvmscript.ir.core import Expr, PrimType, TupleType
from tvmscript.ir.dtype import VOID, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import frozen
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.relax import as_expr
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, Dims, ShapeExpr, ShapeType, TensorType

if TYPE_CHECKING:

    class Shape(Expr):
        """An operand of a `ShapeType`. A list of dimensions may be written for it."""

        @property
        def ty(self) -> ShapeType: ...

else:
    Shape = Expr

Tensors: TypeAlias = tuple[TensorType, ...]  # One operand that is a tuple of tensors.
TensorOrScalar: TypeAlias = TensorType  # A scalar operand is seen as a tensor of rank 0.
Ints: TypeAlias = tuple[int, ...]  # A lone int may be written for a list of one.
IntsOrInt: TypeAlias = tuple[int, ...] | int  # A lone int means something else than a list.
Floats: TypeAlias = tuple[float, ...]
# What users may write for an operand. `as_expr` makes an expression of it.
Operand: TypeAlias = Expr | float | str | Sequence["Operand"]

_T = TypeVar("_T")


class Kind(NamedTuple):
    """`convert` turns what a user wrote into what a call stores, and `view` turns that into what
    the type rule sees. Both raise `Unsuitable`."""

    convert: Callable[[Any], Any]
    view: Callable[[Any], Any] = lambda stored: stored


class Unsuitable(Exception):
    """A value is not of the kind named by the argument, such as "an integer"."""


def _tensor(operand: Expr) -> TensorType:
    if not isinstance(operand.ty, TensorType):
        raise Unsuitable("a tensor")
    return operand.ty


def _tensor_or_scalar(operand: Expr) -> TensorType:
    return TensorType((), operand.dtype) if isinstance(operand.ty, PrimType) else _tensor(operand)


def _tensors(operand: Expr) -> Tensors:
    if isinstance(ty := operand.ty, TupleType):
        tensors = tuple([field for field in ty.fields if isinstance(field, TensorType)])
        if len(tensors) == len(ty.fields):
            return tensors
    raise Unsuitable("a tuple of tensors")


def _as_shape(value: Dim | list[Dim] | Dims) -> Expr:
    if isinstance(value, Expr) and not isinstance(value.ty, PrimType):
        return value
    return ShapeExpr(value if isinstance(value, list | tuple) else (value,))


def _shape(operand: Expr) -> Expr:
    if not isinstance(operand.ty, ShapeType):
        raise Unsuitable("a shape")
    return operand


def as_int(value: object) -> int:
    if type(value) is int and -(1 << 63) <= value < 1 << 63:
        return value
    if isinstance(value, Integral | IntImm) and type(value) is not int:
        return as_int(int(value))  # type: ignore[arg-type]
    raise Unsuitable("an integer")


def as_float(value: object) -> float:
    if type(value) is float:
        return value
    if isinstance(value, float | Real | IntImm | FloatImm) or value in ("inf", "-inf", "nan"):
        return float(value)  # type: ignore[arg-type]
    raise Unsuitable("a number")


def as_bool(value: object) -> bool:
    if isinstance(value, (int, Integral, IntImm)):
        return bool(value)
    raise Unsuitable("True or False")


def as_str(value: object) -> str:
    if not isinstance(value, str):
        raise Unsuitable("a string")
    return value


def _optional_dtype(value: str | None) -> DataType | None:
    """Up to TVM 0.25 an unset dtype was written "void"."""
    return None if value in (None, "", VOID) else DataType(value)


def _sequence(convert: Callable[[object], _T]) -> Callable[[object], tuple[_T, ...]]:
    def convert_all(value: object) -> tuple[_T, ...]:
        if isinstance(value, (list, tuple, range, ShapeExpr)):
            return tuple(map(convert, value))
        return (convert(value),)

    return convert_all


as_ints = _sequence(as_int)

OPERAND_KINDS = {
    "TensorType": Kind(as_expr, _tensor),
    "TensorOrScalar": Kind(as_expr, _tensor_or_scalar),
    "Tensors": Kind(as_expr, _tensors),
    "Shape": Kind(_as_shape, _shape),
    "Expr": Kind(as_expr),
}
ATTRIBUTE_KINDS = {
    "int": Kind(as_int),
    "float": Kind(as_float),
    "bool": Kind(as_bool),
    "str": Kind(as_str),
    "DataType": Kind(DataType),
    "DataType | None": Kind(_optional_dtype),
    "Ints": Kind(as_ints),
    "IntsOrInt": Kind(lambda v: as_ints(v) if isinstance(v, list | tuple | range) else as_int(v)),
    "Floats": Kind(_sequence(as_float)),
    "Any": Kind(frozen),
}
REQUIRED = object()  # The default of a parameter that has none.


class Parameter(NamedTuple):
    """An operand or an attribute of an operator."""

    name: str
    annotation: str
    kind: Kind
    default: Any
    is_optional: bool

    @staticmethod
    def declared(name: str, annotation: str, default: object, kinds: dict[str, Kind]) -> Parameter:
        kind = kinds.get(annotation) or kinds[annotation.removesuffix(" | None")]
        return Parameter(name, annotation, kind, default, annotation.endswith(" | None"))

    def refusal(self, wanted: Unsuitable, value: object) -> IRError:
        message = f"{self.name} must be {wanted}, not {describe(value)}"
        return IRError("argument-type", message, argument=self.name)
