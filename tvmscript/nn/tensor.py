"""The values that a module's methods compute with. Each stands for a Relax expression, and an
operation on one emits a binding into the function that is being exported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias

from tvmscript import runtime
from tvmscript.builder import BlockBuilder
from tvmscript.ir import relax
from tvmscript.ir.core import AnyType, Expr, TupleType, Var
from tvmscript.ir.dtype import INT64, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.prim import FloatImm, IntImm
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import Dim, TensorType
from tvmscript.ops.sugar import constant_like
from tvmscript.parser.namespaces import OPERATORS as R

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# A string names a symbolic dimension.
ShapeLike: TypeAlias = Sequence[Dim | str]
Operand: TypeAlias = "Tensor | float | IntImm | FloatImm"

_default_dtype = "float32"


def get_default_dtype() -> str:
    """The dtype of parameters and caches that are not given one."""
    return _default_dtype


def set_default_dtype(dtype: DTypeLike) -> None:
    global _default_dtype
    _default_dtype = DataType(dtype)


def builder() -> BlockBuilder:
    """The builder of the function that is being exported."""
    current = BlockBuilder.current()
    if current is None:
        hint = "a module is run by `export_tvm` or `jit`, which call its methods"
        raise IRError("no-function", "an nn.Tensor has no values to compute with", hint)
    return current


def bind(value: Expr, name: str = "") -> Var:
    """Emit `value`, under a numbered variant of `name` if that is taken."""
    current = builder()
    return current.emit(value, name and current.get_unique_name(name.replace(".", "_")))


def as_expr(value: object) -> Expr:
    """`value` as a Relax operand. Sequences become tuples."""
    if isinstance(value, list | tuple):
        return relax.Tuple(map(as_expr, value))
    return value._expr if isinstance(value, Tensor | Object) else relax.as_expr(value)


def apply(name: str, operator: Callable[..., Expr], *args: object, **attrs: object) -> Tensor:
    """The result of a Relax operator, some of whose arguments are `Tensor`s."""
    operands = (arg._expr if isinstance(arg, Tensor) else arg for arg in args)
    return Tensor(_expr=bind(operator(*operands, **attrs), name))


def combine(name: str, operator: Callable[..., Expr], a: Operand, b: Operand) -> Tensor:
    """As `apply`, where a number takes the dtype of the other operand."""
    return apply(name, operator, _beside(a, b), _beside(b, a))


def _beside(value: object, other: object) -> object:
    number = value.value if isinstance(value, IntImm | FloatImm) else value
    if isinstance(number, Real) and isinstance(other, Tensor):
        return constant_like(other._expr, number.item() if hasattr(number, "item") else number)  # type: ignore[arg-type]
    return value


def wrap_nested(expr: Expr, name: str) -> Any:
    """Bind a Relax expression, and give it as a `Tensor` or as nested tuples of them."""
    var = expr if isinstance(expr, relax.DataflowVar) else bind(expr, name)
    if isinstance(var.ty, TupleType):
        fields = range(len(var.ty.fields))
        return tuple(wrap_nested(relax.TupleGetItem(var, at), f"{name}.{at}") for at in fields)
    return Tensor(_expr=var)


def _operator(name: str, operator: str, is_reflected: bool = False) -> Callable[..., Tensor]:
    def method(self: Tensor, other: Operand) -> Tensor:
        a, b = (other, self) if is_reflected else (self, other)
        return combine(name, getattr(R, operator), a, b)

    return method


def _spread(values: tuple[Dim | Sequence[Dim], ...]) -> Sequence[object]:
    """Arguments that may be given one by one, or as one sequence."""
    return values[0] if len(values) == 1 and isinstance(values[0], list | tuple) else values


class Tensor:
    """A tensor whose shape and dtype are known, and whose values are not."""

    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to our operators.

    def __init__(self, *, _expr: Expr) -> None:
        if not isinstance(getattr(_expr, "ty", None), TensorType):
            raise TypeError(f"an nn.Tensor stands for a typed tensor, not {describe(_expr)}")
        self._expr = _expr

    @staticmethod
    def from_const(data: ArrayLike) -> Tensor:
        """As in TVM, numbers of 64 bits become ones of 32, though integers only if all fit."""
        array = np.asarray(data)
        if array.dtype == "float64":
            array = array.astype("float32")
        elif array.dtype == "int64" and np.array_equal(narrow := array.astype("int32"), array):
            array = narrow
        return Tensor(_expr=relax.const(array))

    @staticmethod
    def from_scalar(data: float, dtype: DTypeLike) -> Tensor:
        return Tensor(_expr=relax.const(data, dtype))

    @staticmethod
    def from_ty(ty: TensorType, name: str = "tensor") -> Tensor:
        return Tensor(_expr=Var(name, ty))

    @staticmethod
    def placeholder(shape: ShapeLike, dtype: DTypeLike, name: str = "tensor") -> Tensor:
        """A tensor that nothing computes, to state the type of an output."""
        return Tensor.from_ty(tensor_type(shape, dtype, {}), name)

    @property
    def _ty(self) -> TensorType:
        assert isinstance(self._expr.ty, TensorType)
        return self._expr.ty

    @property
    def shape(self) -> list[Dim]:
        if self._ty.dims is None:
            hint = "state it with BlockBuilder.current().match_cast"
            raise IRError("unknown-shape", f"the shape of a {self._ty!r} is not known", hint)
        return list(self._ty.dims)

    @property
    def ndim(self) -> int:
        return self._ty.ndim

    @property
    def dtype(self) -> DataType:
        if self._ty.dtype is None:
            raise IRError("unknown-dtype", f"the dtype of a {self._ty!r} is not known")
        return self._ty.dtype

    def __repr__(self) -> str:
        if self._ty.dims is None or self._ty.dtype is None:
            return repr(self._ty)
        return f'Tensor({self.shape}, "{self.dtype}")'

    __add__ = __radd__ = _operator("add", "add")
    __mul__ = __rmul__ = _operator("mul", "multiply")
    __sub__, __rsub__ = _operator("subtract", "subtract"), _operator("subtract", "subtract", True)
    __truediv__, __rtruediv__ = _operator("divide", "divide"), _operator("divide", "divide", True)
    __matmul__ = _operator("matmul", "matmul")
    __lt__, __le__ = _operator("less", "less"), _operator("less_equal", "less_equal")
    __gt__, __ge__ = _operator("greater", "greater"), _operator("greater_equal", "greater_equal")
    maximum, minimum = _operator("maximum", "maximum"), _operator("minimum", "minimum")

    def __neg__(self) -> Tensor:
        return apply("neg", R.negative, self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return converted(self, dtype)

    def reshape(self, *shape: Dim | Sequence[Dim]) -> Tensor:
        return apply("reshape", R.reshape, self, _spread(shape))

    def permute_dims(self, *axes: int | Sequence[int]) -> Tensor:
        return apply("permute_dims", R.permute_dims, self, _spread(axes) or None)

    def repeat(self, repeats: int, axis: int | None = None) -> Tensor:
        return apply("repeat", R.repeat, self, repeats, axis)


def converted(x: Tensor, dtype: DTypeLike, name: str = "astype") -> Tensor:
    """`x` in another dtype; `x` itself if it has that one."""
    return x if x.dtype == DataType(dtype) else apply(name, R.astype, x, dtype)


def symbol(name: str, symbols: dict[str, Var]) -> Var:
    """The dimension that is called `name`, which is added to `symbols` if it is new."""
    return symbols.setdefault(name, Var(name, INT64))


def tensor_type(shape: ShapeLike, dtype: DTypeLike, symbols: dict[str, Var]) -> TensorType:
    if isinstance(shape, str | int):
        raise TypeError(f"a shape is a list of dimensions, not {shape!r}")
    dims = [symbol(dim, symbols) if isinstance(dim, str) else dim for dim in shape]
    return TensorType(dims, dtype)


class Parameter(Tensor):
    """A weight of a module. `attrs` is free for notes, such as how to shard it."""

    def __init__(self, shape: ShapeLike, dtype: DTypeLike | None = None) -> None:
        super().__init__(_expr=Var("param", tensor_type(shape, dtype or get_default_dtype(), {})))
        self._data: runtime.Tensor | None = None
        self.attrs: dict[str, object] = {}

    @property
    def data(self) -> runtime.Tensor | None:
        """Its values, if it has been given any. A NumPy array is copied; other tensors are not."""
        return self._data

    @data.setter
    def data(self, data: object) -> None:
        self._data = self._checked(data, "the parameter")

    def _checked(self, data: object, name: str) -> runtime.Tensor | None:
        if data is None:
            return None
        if isinstance(data, np.ndarray):
            tensor = runtime.tensor(data)
        elif hasattr(data, "__dlpack__"):
            tensor = runtime.from_dlpack(data)
        else:
            raise TypeError(f"{name} takes an array or a tensor, not a {type(data).__name__}")
        fits = all(type(dim) is not int or dim == n for dim, n in zip(self.shape, tensor.shape))
        if not fits or (tensor.ndim, tensor.dtype) != (self.ndim, self.dtype):
            given = f'Tensor({list(tensor.shape)}, "{tensor.dtype}")'
            raise ValueError(f"{name} is a {self!r}, but is given a {given}")
        return tensor

    def to(self, dtype: DTypeLike | None = None) -> None:
        """Change its dtype, and that of its values."""
        if dtype is None or DataType(dtype) == self.dtype:
            return
        self._expr = Var("param", TensorType(self.shape, dtype))
        if (old := self._data) is not None:
            self._data = runtime.empty(old.shape, dtype, old.device).copyfrom(old)


class Object:
    """A value that only packed functions can look into."""

    def __init__(self, *, _expr: Expr, _name: str) -> None:
        self._expr = _expr if isinstance(_expr, Var) else bind(_expr, _name)
        if not isinstance(self._expr.ty, AnyType):
            raise TypeError(f"an nn.Object stands for an R.Any, not a {self._expr.ty!r}")
