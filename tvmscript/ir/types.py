"""The types of Relax's values, with their symbolic shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from tvmscript.ir import scalars
from tvmscript.ir.core import ANY, Expr, Scalar, Type, Var, prim_type, written_size
from tvmscript.ir.dtype import INT64, VOID, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Node, derived, node, pattern
from tvmscript.ir.prim import BinaryOp, IntImm, int_imm, is_prim
from tvmscript.ir.targets import Target, TargetLike

# A dimension as rules compute with it: an int where it is constant, else an int64 expression.
Dim: TypeAlias = int | Expr
Dims: TypeAlias = tuple[Dim, ...]

MAX_RANK = 1 << 10
MAX_DIMENSION_SIZE = 1 << 12
_SIZE = prim_type(INT64)


def as_dim(value: object) -> Dim:
    """`value` as an int if it is constant, else as an int64 expression."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        hint = 'use a variable, tir.Var("n", "int64"); strings are for signatures'
        raise IRError("string-dimension", f"a dimension cannot be the string {value!r} here", hint)
    if type(value) is Var and value.ty is _SIZE:
        return value
    expr = scalars.literal(value)
    if not is_prim(expr) or not expr.dtype.is_integer or expr.dtype.lanes != 1:
        raise IRError("bad-dimension", f"a dimension is an integer, not {scalars.describe(value)}")
    if isinstance(expr, BinaryOp):
        _check_length(expr)
    if type(expr) is IntImm:
        return expr.value
    return expr if expr.ty is _SIZE else scalars.cast(expr, INT64)


def _check_length(dim: BinaryOp) -> None:
    """Each of a chain of operators may use a dimension twice, and so double its text."""
    operations = [dim]
    for each in operations:
        operations += [part for part in (each.a, each.b) if isinstance(part, BinaryOp)]
        if len(operations) > MAX_DIMENSION_SIZE:
            raise IRError("limit", f"a dimension has at most {MAX_DIMENSION_SIZE:,} operations")


def dim_expr(dim: Dim) -> Expr:
    return int_imm(INT64, dim) if isinstance(dim, int) else dim


def _dims_of(values: tuple[Expr, ...] | None) -> Dims | None:
    if values is None:
        return None
    return tuple([value.value if isinstance(value, IntImm) else value for value in values])


def _all_constant(dims: Iterable[Dim] | None) -> bool:
    return dims is None or {int}.issuperset(map(type, dims))


def _checked_rank(ndim: int, known: int) -> int:
    if not isinstance(ndim, int) or not -1 <= max(ndim, known) <= MAX_RANK or ndim < -1:
        raise IRError("bad-rank", f"a rank is from 0 to {MAX_RANK}, or -1 if it is not known")
    if known != -1 and ndim not in (-1, known):
        raise IRError("bad-rank", f"ndim={ndim} contradicts a shape of {known} dimensions")
    return max(ndim, known)


@node
class ShapeType(Type):
    """A shape: its `values` if they are known, else its length `ndim`, else nothing."""

    values: tuple[Expr, ...] | None = None
    ndim: int = -1
    dims: Dims | None = derived(lambda self: _dims_of(self.values))
    is_closed: bool = derived(lambda self: _all_constant(self.dims))

    def __new__(
        cls, values: Iterable[Scalar] | None = None, ndim: int = -1, span: object = None
    ) -> ShapeType:
        if values is None:
            return cls.make(None, _checked_rank(ndim, -1))
        values = tuple([dim_expr(as_dim(value)) for value in values])
        return cls.make(values, _checked_rank(ndim, len(values)))


@node
class ShapeExpr(Expr):
    """A shape written out."""

    values: tuple[Expr, ...]
    ty: ShapeType = derived(lambda self: ShapeType.make(self.values, len(self.values)))
    is_closed: bool = derived(lambda self: self.ty.is_closed)

    def __new__(cls, values: Iterable[Scalar], span: object = None) -> ShapeExpr:
        return _shape(tuple([value if type(value) is int else as_dim(value) for value in values]))

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Expr]:
        return iter(self.values)


@lru_cache(maxsize=1 << 12)  # A symbolic dimension counts by its identity.
def _shape(dims: Dims) -> ShapeExpr:
    return ShapeExpr.make(tuple(map(dim_expr, dims)))


class GlobalInfo(Node):
    """Something that a module declares once and its types refer to."""

    __slots__ = ()
    is_closed = True


@node
class VDevice(GlobalInfo):
    """A virtual device: the `vdevice_id`-th of a target, and a kind of memory on it."""

    target: Target | None = None
    vdevice_id: int = 0
    memory_scope: str = "global"

    def __new__(
        cls,
        target: TargetLike | None = None,
        vdevice_id: int = 0,
        memory_scope: str = "global",
        span: object = None,
    ) -> VDevice:
        if not isinstance(vdevice_id, int) or not isinstance(memory_scope, str):
            message = f"expected an id and a memory scope, not {vdevice_id!r} and {memory_scope!r}"
            raise IRError("bad-device", message)
        return cls.make(None if target is None else Target(target), vdevice_id, memory_scope)


def _tensor_dims(ty: TensorType) -> Dims | None:
    return ty.shape.ty.dims if isinstance(ty.shape, ShapeExpr) else None


@node
class TensorType(Type):
    """A tensor. What is not known about it is None, or -1 for `ndim`.

    `shape` is a `ShapeExpr` or a variable that holds a shape; `dims` has the former as `Dim`s.
    """

    shape: ShapeExpr | Var | None = None
    dtype: DataType | None = None
    vdevice: VDevice | None = None
    ndim: int = -1
    dims: Dims | None = derived(_tensor_dims)
    is_closed: bool = derived(lambda s: s.shape is None or s.shape.is_closed)

    def __new__(
        cls,
        shape: Sequence[Scalar] | Expr | None = None,
        dtype: DTypeLike | None = "float32",
        vdevice: VDevice | None = None,
        ndim: int = -1,
        span: object = None,
    ) -> TensorType:
        dtype = None if dtype in (None, "", VOID) else DataType(dtype)
        if isinstance(shape, ShapeExpr):
            shape = shape.ty.dims
        if isinstance(shape, (list, tuple)):
            dims = tuple(shape)
            if not _all_constant(dims):
                dims = tuple([dim if type(dim) is int else as_dim(dim) for dim in dims])
            if ndim != -1 or type(ndim) is not int or len(dims) > MAX_RANK:
                _checked_rank(ndim, len(dims))
            return _shaped_tensor(dims, dtype, vdevice)
        if shape is None:
            return cls.make(None, dtype, vdevice, _checked_rank(ndim, -1))
        if not (isinstance(shape, Var) and isinstance(shape.ty, ShapeType)):
            hint = "a shape of one dimension needs a comma: (n,)"
            raise IRError("bad-shape", f"expected a shape, not {scalars.describe(shape)}", hint)
        return cls.make(shape, dtype, vdevice, _checked_rank(ndim, shape.ty.ndim))

    def __eq__(self, other: object) -> bool:
        """Most dimensions are constants or variables, which compare without a walk."""
        if self is other or type(other) is not TensorType:
            return self is other
        if self.dtype is not other.dtype or self.ndim != other.ndim:
            return False
        if self.dims is None or other.dims is None or self.vdevice is not other.vdevice:
            return Type.__eq__(self, other)
        for a, b in zip(self.dims, other.dims):
            if type(a) is int or type(b) is int:
                if type(a) is not type(b) or a != b:
                    return False
            elif a is not b:
                return not isinstance(a, Var) and Type.__eq__(self, other)
        return True

    __hash__ = Type.__hash__


@lru_cache(maxsize=1 << 12)
def _shaped_tensor(dims: Dims, dtype: DataType | None, vdevice: VDevice | None) -> TensorType:
    for dim in dims:
        if type(dim) is int and dim < 0:
            raise IRError("negative-dimension", f"a tensor cannot have a dimension of {dim}")
    return TensorType.make(_shape(dims), dtype, vdevice, len(dims))


@node
class FuncType(Type):
    """A function. With `params` None it takes anything.

    `derive_func` marks a packed function, whose result has the type that each call states.
    """

    params: tuple[Type, ...] | None = pattern()
    ret: Type = pattern(default=ANY)  # A size that only the result names is the callee's own.
    purity: bool = True
    derive_func: str | None = None
    size: int = derived(lambda self: written_size((*(self.params or ()), self.ret)))
    opens_scope = True

    def __new__(
        cls,
        params: Iterable[Type] | None,
        ret: Type = ANY,
        purity: bool = True,
        derive_func: str | None = None,
        span: object = None,
    ) -> FuncType:
        return cls.make(None if params is None else tuple(params), ret, purity, derive_func)

    # The names that these have in TVM's `ir.FuncType`.
    arg_types = property(lambda self: self.params)
    ret_type = property(lambda self: self.ret)

    @staticmethod
    def opaque_func(
        *, ret: Type | None = None, derive_func: str | None = None, purity: bool = False
    ) -> FuncType:
        return FuncType(None, ANY if ret is None else ret, purity, derive_func)


PACKED_FUNC = FuncType.opaque_func(derive_func="tvm.relax.type.infer_by_ty_args")
