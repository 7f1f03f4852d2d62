"""What Relax and TIR share: types, expressions, variables and operators' names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from tvmscript.aliases import lacks
from tvmscript.ir import late
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import HANDLE, DataType, DTypeLike
from tvmscript.ir.errors import IRError
from tvmscript.ir.late import np
from tvmscript.ir.node import Attrs, Node, copied, derived, ignored, inferred, node

MAX_TUPLE_DEPTH = 64  # Deeper types could not be written as Python.
MAX_TYPE_SIZE = 1 << 17


@lacks("missing Missing", "missing types (use None)")
@lacks("get_symbolic_vars", "proxies (use relax.analysis.tir_vars_in_type)")
class Type(Node):
    """What is known about a value before the program runs. `==` is structural."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and late.structural_equal(self, other))

    def __hash__(self) -> int:
        return late.structural_hash(self)

    def is_base_of(self, derived: Type) -> bool:
        """Whether every value of the type `derived` has this type."""
        return late.is_base_of(self, derived)

    def as_ty(self, dict_globals: object = None) -> Self:
        """Itself. In TVM `R.Tensor(...)` gives a proxy, of which this gives the type."""
        return self

    asobject = as_ty

    def is_missing(self) -> bool:
        """Never: where TVM has a missing type, we have None."""
        return False


@node
class PrimType(Type):
    """A scalar or a short vector. There is one object for each dtype, unless the type of a
    scalar in Relax also states its `value`."""

    dtype: DataType
    value: Expr | None = None
    is_closed: bool = derived(lambda self: self.value is None or self.value.is_closed)

    def __new__(cls, dtype: DTypeLike, value: Expr | None = None) -> PrimType:
        return prim_type(DataType(dtype)) if value is None else cls.make(DataType(dtype), value)

    def __eq__(self, other: object) -> bool:
        if self is other or type(other) is not PrimType:
            return self is other or self.dtype == other
        return not (self.value is None or other.value is None) and Type.__eq__(self, other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return self.dtype

    def is_scalar(self) -> bool:
        return self.dtype.element is self.dtype

    def matches_code(self, *codes: int) -> bool:
        """Whether the dtype has one of these values of `DataTypeCode`."""
        return self.dtype.code in codes

    def matches_element_type(self, code: int, bits: int) -> bool:
        return self.dtype.code == code and self.dtype.bits == bits


@cache
def prim_type(dtype: DataType) -> PrimType:
    return PrimType.make(DataType(dtype))


@node
class PointerType(Type):
    """An address of elements in `storage_scope`; of `void` if nothing is known about them."""

    element_type: Type
    storage_scope: str = ""
    # `T.handle("void", "global")` means `T.handle`, but was once another type to TVM.
    is_spelled_out: bool = ignored(default=False)
    is_closed = True
    dtype = HANDLE

    def __new__(
        cls, element_type: Type, storage_scope: str = "", is_spelled_out: bool = False
    ) -> PointerType:
        scope = storage_scope or ("" if element_type == "void" else "global")
        return cls.make(element_type, scope, is_spelled_out)


@node
class AnyType(Type):
    """Any value at all."""

    is_closed = True


@node
class StringType(Type):
    """A string. To a kernel it is an address."""

    is_closed = True
    dtype = HANDLE


def written_size(parts: Iterable[Type]) -> int:
    """The number of types in a tuple or function of `parts`, which nesting could keep doubling."""
    size = 1 + sum([getattr(part, "size", 1) for part in parts])
    if size > MAX_TYPE_SIZE:
        raise IRError("limit", f"a type holds at most {MAX_TYPE_SIZE:,} others")
    return size


def _tuple_depth(ty: TupleType) -> int:
    depth = 1 + max([field.depth for field in ty.fields if type(field) is TupleType], default=0)
    if depth > MAX_TUPLE_DEPTH:
        raise IRError("limit", f"tuples nest at most {MAX_TUPLE_DEPTH} deep")
    return depth


@node
class TupleType(Type):
    """A fixed number of values. The empty tuple is the result of a call made for its effect."""

    fields: tuple[Type, ...]
    is_closed: bool = derived(lambda self: all(field.is_closed for field in self.fields))
    depth: int = derived(_tuple_depth)
    size: int = derived(lambda self: written_size(self.fields))

    def __new__(cls, fields: Iterable[Type], span: object = None) -> TupleType:
        fields = tuple(fields)
        for field in fields:
            if not isinstance(field, Type):
                raise IRError("not-a-type", f"a tuple type holds types, not {field!r}")
        return cls.make(fields)


ANY, STRING, UNIT = AnyType(), StringType(), TupleType(())
OPAQUE_POINTER = PointerType(PrimType("void"))


def scalar_type(dtype: DTypeLike) -> PrimType | PointerType:
    """The type of a TIR value, from a dtype or from that type itself."""
    if isinstance(dtype, PrimType | PointerType):
        return dtype
    return OPAQUE_POINTER if dtype == HANDLE else PrimType(dtype)


_Operator: TypeAlias = Callable[["Arithmetic", "Scalar"], "Expr"]


def _overloads(symbol: str) -> tuple[_Operator, _Operator]:
    def forward(self: Arithmetic, other: Scalar) -> Expr:
        return late.apply_operator(symbol, self, other)

    def reflected(self: Arithmetic, other: Scalar) -> Expr:
        return late.apply_operator(symbol, other, self)

    return forward, reflected


class Arithmetic:
    """Python's operators, as `tvmscript.ir.overloading` defines them."""

    __slots__ = ()

    __add__, __radd__ = _overloads("+")
    __sub__, __rsub__ = _overloads("-")
    __mul__, __rmul__ = _overloads("*")
    __truediv__, __rtruediv__ = _overloads("/")
    __floordiv__, __rfloordiv__ = _overloads("//")
    __mod__, __rmod__ = _overloads("%")
    __pow__, __rpow__ = _overloads("**")
    __matmul__, __rmatmul__ = _overloads("@")
    __and__, __rand__ = _overloads("&")
    __or__, __ror__ = _overloads("|")
    __xor__, __rxor__ = _overloads("^")
    __lshift__, __rlshift__ = _overloads("<<")
    __rshift__, __rrshift__ = _overloads(">>")
    __lt__, __le__ = _overloads("<")[0], _overloads("<=")[0]
    __gt__, __ge__ = _overloads(">")[0], _overloads(">=")[0]
    __array_ufunc__ = None  # NumPy's scalars then leave `scalar * expr` to us.

    def __neg__(self) -> Expr:
        return late.apply_operator("negate", self)

    def __invert__(self) -> Expr:
        return late.apply_operator("~", self)


# A scalar as it may be written: an expression, what stands for one, or one of Python's numbers.
Scalar: TypeAlias = Arithmetic | int | float


class Expr(Node, Arithmetic):
    """A value. Python's operators build scalar arithmetic or Relax calls, as the types ask.

    On scalars `a == b` builds a comparison, which as a Python condition asks whether the two are
    the same expression. On everything else `==` is identity.
    """

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def ty(self) -> Type | None:
            """The expression's `Type`, or None until a builder has inferred it."""

        def __index__(self) -> int:
            """Only an `IntImm` has it, but a checker cannot tell which sizes are fixed."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return late.apply_operator("==", self, other)

    def __ne__(self, other: object) -> Condition:  # type: ignore[override]
        return late.apply_operator("!=", self, other)

    def __getitem__(self, index: Any) -> Any:
        return late.tensor_operator("[]", self, index)

    def __iter__(self) -> Iterator[Expr]:
        """The fields of a tuple, so that `q, k, v = R.split(...)` works."""
        ty = late.typed(self).ty
        if not isinstance(ty, TupleType):
            raise IRError("not-a-tuple", f"cannot unpack a value of type {ty!r}")
        return map(self.__getitem__, range(len(ty.fields)))

    def __call__(self, /, *args: object, **keywords: object) -> Expr:
        return late.tensor_operator("()", self, args, keywords)

    def __bool__(self) -> bool:
        if isinstance(self.ty, PrimType):
            raise IRError(
                "symbolic-condition",
                f"{self!r} has no value yet, so Python cannot branch on it",
                "combine conditions with & and |, and choose with T.if_then_else",
            )
        return True

    def astype(self, dtype: str, span: object = None) -> Expr:
        return late.apply_operator("astype", self, dtype)

    def equal(self, other: object, span: object = None) -> Condition:
        return self == other

    @property
    def dtype(self) -> DataType:
        """A type that has no dtype raises AttributeError, so `hasattr` can ask."""
        return (self.ty or late.typed(self).ty).dtype  # type: ignore[union-attr]

    @property
    def shape(self) -> tuple[int | Expr, ...]:
        """A tensor's dimensions: ints where they are constant."""
        dims = getattr(self.ty or late.typed(self).ty, "dims", None)
        if dims is None:
            raise IRError(
                "unknown-shape",
                f"the shape of {self!r} is not known",
                "bind it, or name its dimensions with R.match_cast",
            )
        return dims

    @property
    def ndim(self) -> int:
        """A tensor's rank, which may be known where its dimensions are not."""
        rank = getattr(self.ty or late.typed(self).ty, "ndim", -1)
        return len(self.shape) if rank < 0 else rank

    @property
    def expr_ty(self) -> Type | None:
        return self.ty


# The result of a comparison, which is a bool if both sides are Python's numbers.
Condition: TypeAlias = Expr | bool


@node
class Var(Expr):
    """A variable, Relax's or TIR's. Its identity is the object; the name is only a hint."""

    name: str = ignored()
    ty: Type | None = None
    is_size: bool = False  # It is declared never to be negative.

    def __new__(
        cls,
        name: str = "",
        ty: Type | str | None = None,
        span: object = None,
        *,
        name_hint: str = "",
        is_size: bool = False,
    ) -> Self:
        name = name or name_hint
        if not isinstance(name, str):
            raise IRError("bad-name", f"a variable's name is a string, not {name!r}")
        if isinstance(ty, str):
            ty = scalar_type(ty)
        elif ty is not None and not isinstance(ty, Type):
            raise IRError("not-a-type", f"the type of {name} must be a type, not {ty!r}")
        return cls.make(name, ty, is_size)

    @property
    def name_hint(self) -> str:
        return self.name


class TwoNames(str):
    """The name of a variable that was two in the source: a buffer and its handle, or a scalar and
    the dimension that equals it. `other` is the second name."""

    other: str

    @staticmethod
    def of(name: str, other: str) -> TwoNames:
        both = TwoNames(name)
        both.other = other
        return both


@node
class GlobalVar(Expr):
    """A function of the module, by name."""

    name_hint: str
    ty: Type | None = inferred()
    is_closed = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GlobalVar) and other.name_hint == self.name_hint

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.name_hint)


@lacks(
    "arguments attrs_type_key description num_inputs support_level add_argument "
    "set_attrs_type_key set_num_inputs set_support_level",
    "the schemas of operators (use inspect.signature and help on relax.op.NAME)",
)
@node
class Op(Expr):
    """A built-in operator, such as "relax.add" or "tirx.exp". There is one object for each."""

    name: str
    is_closed = True
    ty = None

    def __new__(cls, name: str) -> Op:
        return _op(name)

    @staticmethod
    def get(name: str) -> Op:
        """The operator called `name`, which must exist."""
        is_intrinsic = name.startswith(("tir.", "tirx.", "prim."))
        return late.operator_named(name) if is_intrinsic else late.find_operator(name).op

    @staticmethod
    def list_op_names() -> list[str]:
        return late.operator_names()

    def get_attr(self, attr_name: str) -> object:
        """A fact about the operator, such as "FPurity", or None."""
        return late.get_op_attr(self, attr_name)

    def has_attr(self, attr_name: str) -> bool:
        return self.get_attr(attr_name) is not None

    def set_attr(self, attr_name: str, value: object, plevel: int = 10) -> None:
        late.register_op_attr(self.name, attr_name, value, plevel)

    def reset_attr(self, attr_name: str) -> None:
        """Forget what `set_attr` said."""
        late.reset_op_attr(self, attr_name)


@cache
def _op(name: str) -> Op:
    return Op.make(name)


@node
class StringImm(Expr):
    """A string."""

    value: str
    ty: StringType = derived(lambda _: STRING)
    is_closed = True

    def __new__(cls, value: str, span: object = None) -> StringImm:
        if not isinstance(value, str):
            raise IRError("argument-type", f"expected a string, not a {type(value).__name__}")
        return cls.make(value)


def attribute_map(attrs: Mapping[str, object] | None) -> Attrs:
    """`attrs` as a function or a module holds them. A value that cannot be printed is refused."""
    if type(attrs) is Attrs:
        return attrs
    for key in attrs or ():
        if not isinstance(key, str):
            raise IRError("bad-attribute", f"an attribute's name is a string, not {key!r}")
    return _attribute_dict(dict(attrs or ()))


def _attribute_dict(items: Mapping[str, object]) -> Attrs:
    for key in items:
        if not isinstance(key, str | Integral):
            raise IRError("bad-attribute", f"a key is a string or an integer, not {key!r}")
    return Attrs({_attribute(key): _attribute(item) for key, item in items.items()})  # type: ignore[misc]


def _attribute(value: object) -> object:
    if type(value) in (bool, int, float, str) or isinstance(
        value, Node | DataType | TensorData | None
    ):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_attribute, value))
    if isinstance(value, dict):
        return _attribute_dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(bare := getattr(value, "bare", None), Type):  # `R.Tensor` means `R.Tensor()`.
        return bare
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        array = value.numpy() if hasattr(value, "numpy") else value
        return (
            array.item()
            if isinstance(array, np.generic)
            else TensorData.of_array(np.asarray(array))
        )
    raise IRError("bad-attribute", f"a {type(value).__name__} cannot be an attribute")


class HasAttrs(Node):
    """A function or a module: something that carries a map of attributes."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def attrs(self) -> Attrs: ...

    def with_attr(
        self, attr_key_or_dict: str | Mapping[str, object], attr_value: object = None
    ) -> Self:
        given = attr_key_or_dict
        return self.with_attrs({given: attr_value} if isinstance(given, str) else given)

    def with_attrs(self, attr_map: Mapping[str, object]) -> Self:
        return self.replace(attrs=attribute_map({**self.attrs, **attr_map}))

    def without_attr(self, attr_key: str) -> Self:
        return self.replace(attrs={k: v for k, v in self.attrs.items() if k != attr_key})

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def _repr_html_(self) -> str:
        """Jupyter calls this."""
        return late.html(self)


class BaseFunc(Expr, HasAttrs):
    """What a module holds. It is public if it has the attribute "global_symbol"."""

    __slots__ = ()
    opens_scope = True

    @property
    def __name__(self) -> str:
        """What the function is called when it is printed by itself."""
        return self.attrs.get("global_symbol", "main")

    def with_attrs(self, attr_map: Mapping[str, object]) -> Self:
        # The type stays, and finding it again would take a walk over the body.
        return copied(self, attrs=Attrs({**self.attrs, **attribute_map(attr_map)}))
