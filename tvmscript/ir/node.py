"""`@node` declares an IR class once. Construction, traversal, equality, hashing and pickling
all derive from its fields."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar, cast

from tvmscript.ir import late
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import Span


class Role(Enum):
    """What a field means to equality and traversal."""

    PLAIN = "plain"
    BINDS = "binds"
    PATTERN = "pattern"
    INFERRED = "inferred"
    DERIVED = "derived"
    IGNORED = "ignored"

    __hash__ = object.__hash__  # An enum's own is written in Python, and walks look roles up.


_REQUIRED = object()


class Field(NamedTuple):
    role: Role
    default: object = _REQUIRED
    name: str = ""
    annotation: str = ""


def binds(*, default: object = _REQUIRED) -> Any:
    """The field introduces its variables afresh, as a loop does."""
    return Field(Role.BINDS, default)


def pattern(*, default: object = _REQUIRED) -> Any:
    """The field introduces the variables in it that are not yet known, as a signature does."""
    return Field(Role.PATTERN, default)


def inferred(*, default: object = None) -> Any:
    """The builder fills the field in. It is traversed, but it is not compared."""
    return Field(Role.INFERRED, default)


def derived(compute: Callable[[Any], Any]) -> Any:
    """The constructor computes the field from the others."""
    return Field(Role.DERIVED, compute)


def ignored(*, default: object = _REQUIRED) -> Any:
    """The field is for people, as a name is: neither compared nor traversed."""
    return Field(Role.IGNORED, default)


class Attrs(dict[str, Any]):
    """An immutable map of attributes, also readable as `attrs.name`. Lists become tuples."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no attribute {name!r}") from None

    # TVM's typed getters. The values are Python's own already.
    get_int = get_int_tuple = get_str = __getattr__

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("attributes are immutable; use with_attr")

    __setitem__ = __delitem__ = __ior__ = _refuse  # type: ignore[assignment]
    clear = pop = popitem = setdefault = update = _refuse  # type: ignore[assignment]

    def __reduce__(self) -> tuple[type[Attrs], tuple[dict[str, object]]]:
        return Attrs, (dict(self),)


NO_ATTRS = Attrs()


def frozen(value: Any) -> Any:
    """`value` with its lists made tuples and its dicts `Attrs`."""
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, dict) and not isinstance(value, Attrs):
        return Attrs({key: frozen(item) for key, item in value.items()})
    return value


class Node:
    """An immutable part of the IR."""

    __slots__ = ()

    node_fields: ClassVar[tuple[Field, ...]] = ()
    compared_fields: ClassVar[tuple[Field, ...]] = ()
    given_fields: ClassVar[tuple[str, ...]] = ()  # Those that the constructor takes.
    child_fields: ClassVar[tuple[str, ...]] = ()
    child_values: ClassVar[Callable[[Node], tuple[object, ...]]]
    # The constructor takes just the child fields, in their order.
    is_its_children: ClassVar[bool] = False
    # Variables introduced inside the node are forgotten after it.
    opens_scope: ClassVar[bool] = False
    # No variable occurs in the node, so its meaning does not depend on the scope.
    is_closed: bool = False
    span: Span | None = None
    # With these, one `attrgetter` of `plans.py` fetches fields and the roles between them.
    _plain, _binds, _pattern = Role.PLAIN, Role.BINDS, Role.PATTERN

    if TYPE_CHECKING:
        # `node` makes the constructors. They convert their arguments, so the fields' types are
        # not theirs; a class with its own `__new__` is checked against that.
        def __init__(self, *fields: Any, **named: Any) -> None: ...

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    @classmethod
    def make(cls, *fields: object) -> Self:
        """Allocate a node from ready fields, which nothing checks or converts."""
        raise NotImplementedError  # `node` writes it for each class.

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        return type(self)(**{**self._arguments(), **changes})

    def _arguments(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.given_fields}

    def __reduce__(self) -> tuple[Callable[..., Node], tuple[object, ...]]:
        return late.reduced(self)

    def __tvm_ffi_object__(self) -> object:
        return late.boxed(self)

    def same_as(self, other: object) -> bool:
        return self is other

    def script(self, **options: Any) -> str:
        """This node as TVMScript. See `tvmscript.printer.script` for the options."""
        return late.script(self, **options)

    def show(self, style: str | None = None, **options: Any) -> None:
        """Display `script()` highlighted, in a terminal or a notebook."""
        late.show(self, style, **options)

    def __repr__(self) -> str:
        return late.fragment(self)


N = TypeVar("N", bound=Node)

# How a constructor tidies an argument, by the field's annotation.
_CONVERSIONS = {
    "Expr": "{0} if isinstance({0}, Node) else late.literal({0})",
    "Expr | None": "{0} if {0} is None or isinstance({0}, Node) else late.literal({0})",
    "tuple[Expr, ...]": "tuple([x if isinstance(x, Node) else late.literal(x) for x in {0}])",
    "Attrs": "{0} if {0}.__class__ is Attrs else frozen(dict({0} or ()))",
    "DataType": "DataType({0})",
}
_HOLD_NO_NODES = {"str", "int", "float", "bool", "DataType", "DataType | None", "ForKind"}


def node(declared: type[N]) -> type[N]:
    """Make a slotted, immutable class from annotated fields, as `dataclass` would.

    A class that checks or interns its arguments writes `__new__` and calls `make` from it.
    """
    namespace = dict(vars(declared))
    fields = {field.name: field for field in declared.node_fields}
    inherited = set(fields)
    for name, annotation in declared.__annotations__.items():
        if not annotation.startswith("ClassVar"):
            value = namespace.pop(name, _REQUIRED)
            field = value if isinstance(value, Field) else Field(Role.PLAIN, value)
            fields[name] = field._replace(name=name, annotation=annotation)
    namespace["__slots__"] = tuple(name for name in fields if name not in inherited)
    for machinery in ("__dict__", "__weakref__"):
        namespace.pop(machinery, None)
    cls: Any = type(declared.__name__, declared.__bases__, namespace)

    cls.node_fields = tuple(fields.values())
    compared = (Role.PLAIN, Role.BINDS, Role.PATTERN)
    # Fields that bind come first, so a walk meets a variable's definition before its uses.
    in_order = sorted(cls.node_fields, key=lambda field: field.role not in compared[1:])
    cls.compared_fields = tuple(field for field in in_order if field.role in compared)
    cls.child_fields = tuple(
        field.name
        for field in in_order
        if field.role in (*compared, Role.INFERRED) and field.annotation not in _HOLD_NO_NODES
    )
    cls.child_values = staticmethod(tuple_getter(cls.child_fields))
    cls.given_fields = tuple(name for name in fields if fields[name].role is not Role.DERIVED)
    cls.is_its_children = cls.given_fields == cls.child_fields and cls.__new__ is object.__new__
    if cls.__new__ is not object.__new__:
        cls.__init__ = object.__init__
    elif declared.__annotations__ or not inherited:
        cls.__init__ = _compiled_on_first_call(cls, "__init__")
    if declared.__annotations__:
        cls.make = classmethod(_compiled_on_first_call(cls, "make"))
    return cls


def copied(original: N, **changes: object) -> N:
    """`original` with other values, as they are, for fields that no derived one depends on."""
    copy = object.__new__(_DRAFTS[type(original)])
    for field in original.node_fields:
        setattr(copy, field.name, changes.get(field.name, getattr(original, field.name)))
    copy.__class__ = type(original)
    return cast(N, copy)


def settle(fresh: Node, **fields: object) -> None:
    """Complete a node in place. Only for what leaves its meaning alone, such as an inferred type,
    or while the builder that made it is still its only holder."""
    for name, value in fields.items():
        object.__setattr__(fresh, name, value)


def tuple_getter(names: tuple[str, ...]) -> Callable[[object], tuple[Any, ...]]:
    if len(names) > 1:
        return attrgetter(*names)
    if not names:
        return lambda _: ()
    only = attrgetter(*names)
    return lambda owner: (only(owner),)


class _Drafts(dict[type[Node], type[Node]]):
    """For each class, a subclass whose fields can be assigned. Filling one in and then changing
    its class is three times as quick as going past `Node.__setattr__` for each field."""

    def __missing__(self, cls: type[Node]) -> type[Node]:
        members = {"__slots__": (), "__setattr__": object.__setattr__}
        draft = self[cls] = type(cls.__name__, (cls,), members)
        return draft


_DRAFTS = _Drafts()


def _compiled_on_first_call(cls: type[Node], method: str) -> Callable[..., object]:
    """Most programs use a third of the classes, so the others cost nothing at start-up."""

    def first_call(*args: object, **kwargs: object) -> object:
        compiled = _constructor(cls, method)
        setattr(cls, method, classmethod(compiled) if method == "make" else compiled)
        return compiled(*args, **kwargs)

    return first_call


def _constructor(cls: type[Node], method: str) -> Callable[..., object]:
    """The method `make` or `__init__` of a class. Only the latter converts its arguments."""
    scope: dict[str, Any] = {
        "Node": Node, "Attrs": Attrs, "DataType": DataType, "frozen": frozen, "late": late,
        "new": object.__new__, "drafts": _DRAFTS,
    }  # fmt: skip
    parameters, values, derived_values = [], {}, {}
    for role, default, name, annotation in cls.node_fields:
        scope[f"set_{name}"], scope[f"default_{name}"] = getattr(cls, name).__set__, default
        if role is Role.DERIVED:
            derived_values[name] = f"default_{name}(self)"
            continue
        parameters.append(name if default is _REQUIRED else f"{name}=default_{name}")
        optional = " or ()" * (default == ())  # TVM writes None for an empty one.
        plain = f"tuple({{0}}{optional})" if annotation.endswith(", ...]") else "{0}"
        conversion = _CONVERSIONS.get(annotation, plain) if method == "__init__" else "{0}"
        values[name] = conversion.format(name)
    values |= derived_values
    if method == "make":
        parameters.insert(0, "cls")
        body = [f"self.{name} = {value}" for name, value in values.items()]
        body = ["self = new(drafts[cls])", *body, "self.__class__ = cls", "return self"]
    else:
        # TVM's constructors all take a span.
        parameters = ["self", *parameters] + ["span=None"] * ("span" not in values)
        body = [f"set_{name}(self, {value})" for name, value in values.items()] or ["pass"]
    # Only field names from the declarations above reach this text.
    exec(f"def {method}({', '.join(parameters)}): {'; '.join(body)}", scope)
    scope[method].__qualname__ = cls.__name__
    return scope[method]
