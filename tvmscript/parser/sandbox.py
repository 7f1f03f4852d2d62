"""All that a text can reach besides `I`, `R` and `T`: a few harmless functions and attributes."""

from __future__ import annotations

import math
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, ValuesView
from typing import Any, SupportsIndex

from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Type
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.node import Node
from tvmscript.ir.prim import PrimExpr
from tvmscript.ir.scalars import describe
from tvmscript.ir.types import TensorType
from tvmscript.metadata.reading import Metadata, PathLike
from tvmscript.ops import PUBLIC
from tvmscript.parser import hints, limits
from tvmscript.parser.namespaces import TVM, I, Namespace, R, T, in_tvm

_VIEWS = KeysView | ValuesView | ItemsView


class Symbol:
    """What `TypeVar("n")` makes: a name for a symbolic size, a new one in each function."""

    def __init__(self, name: str) -> None:
        self.__name__ = name


def needs_python(reason: str) -> IRError:
    """The error for what only running the text could tell."""
    return IRError("needs-python", f"{reason}, and a text is never executed", hints.FOR_PYTHON)


def set_of(items: list[object], is_trusted: bool) -> set[object]:
    """The order of a set may differ from run to run, so a text has none."""
    if not is_trusted:
        raise needs_python("a set is Python's own")
    try:
        return set(items)
    except TypeError as error:
        raise IRError("argument-type", f"a set cannot hold this: {error}") from None


def _over_lists(function: Callable[..., object]) -> Callable[..., object]:
    """`function`, giving a list where it would give an iterator."""

    def bounded(*args: Any, **keywords: Any) -> object:
        result = function(*args, **keywords)
        return limits.listed(result) if isinstance(result, Iterator | _VIEWS) else result

    return bounded


def _range(start: SupportsIndex, stop: SupportsIndex | None = None, step: int = 1, /) -> range:
    if step == 0:
        raise IRError("bad-step", "the step of a range cannot be 0")
    limits.check_size(made := range(start) if stop is None else range(start, stop, step))
    return made


def _fold(operator: str, start: int) -> Callable[..., object]:
    def total(items: Iterable[object], first: Any = start) -> object:
        for item in limits.listed(items):
            limits.check_arithmetic(operator, first, item)
            first = first + item if operator == "+" else first * item
        return first

    return total


MATH = Namespace("math", is_partial=True)
for _name in ("pi", "e", "inf", "nan", "sqrt", "log", "log2", "exp", "floor", "ceil"):
    MATH._define(_name)(getattr(math, _name))
MATH._define("prod")(_fold("*", 1))


class Location:
    """What `__file__` is in a text that was loaded from a file. No text can make one."""

    def __init__(self, path: PathLike | None = None, verifies: bool = False) -> None:
        self.path, self.verifies = path, verifies


@in_tvm("ir.load_json")
def load_json(json_str: str) -> Metadata:
    return Metadata(json_str)


@in_tvm("ir.load_weights")
def load_weights(dump: object, text: str) -> Metadata:
    return Metadata(text, dump.path, dump.verifies) if type(dump) is Location else Metadata(text)


BUILTINS: dict[str, object] = {
    "I": I, "R": R, "T": T, "tvm": TVM, "tvmscript": TVM, "__file__": Location(),
    "TypeVar": lambda name, **_: Symbol(name),
    **{f.__name__: f for f in (len, abs, float, bool, slice, all, any, dict, divmod, sorted)},
    "range": _range, "int": lambda *args: limits.check_integer(int(*args)),
    **{f.__name__: _over_lists(f) for f in (list, tuple, zip, enumerate, reversed, min, max)},
    "sum": _fold("+", 0),
    "print": lambda *_, **__: None,  # It adds nothing to the IR, and a text has no effects.
}  # fmt: skip
# Python's own names that scripts use, but that a text cannot.
OTHER_BUILTINS = {
    "__name__", "bin", "callable", "chr", "filter", "format", "frozenset", "getattr", "hasattr",
    "hex", "isinstance", "issubclass", "iter", "map", "next", "ord", "pow", "repr",
    "round", "set", "str", "type",
}  # fmt: skip
# The modules that an `import` in a text stands for. It imports nothing.
TYPING = Namespace("typing", is_partial=True)
TYPING._define("TypeVar")(BUILTINS["TypeVar"])
MODULES = {"tvm": TVM, "tvmscript": TVM, "math": MATH, "typing": TYPING}

# The attributes that a text may read, by the class that has them. Besides these, a node's fields.
ATTRIBUTES: dict[type, set[str]] = {
    Expr: {"astype", "dtype", "ndim", "shape"},
    Type: {"dtype"},
    DataType: {"bits", "lanes"},
    PrimExpr: {"source"},
    Buffer: {
        "data", "strides", "elem_offset", "scope", "data_alignment", "offset_factor", "offset_of",
        "ptr_to", "access_ptr", "vload", "byte_offset", "byte_offset_of", "elem_offset_of",
    },
}  # fmt: skip
# The methods of Python's values that change nothing and make nothing large.
METHODS: dict[type, set[str]] = {
    str: {"startswith", "endswith", "split", "lower", "upper"},
    dict: {"get", "items", "keys", "values"},
    int: {"bit_length"},
    list: {"index"},
    tuple: {"index"},
}


def attributes_of(value: object) -> set[str]:
    listed = {each for kind in type(value).__mro__ for each in ATTRIBUTES.get(kind, ())}
    if isinstance(value, Node):
        listed |= {field.name for field in value.node_fields} - {"span"}
    return listed


def attribute(value: object, name: str) -> object:
    """`value.name`, if it is listed."""
    if type(value) in METHODS and not name.startswith("_") and hasattr(value, name):
        if name in METHODS[type(value)]:
            limits.check_size(value)
            return _over_lists(getattr(value, name))
        raise needs_python(f"{type(value).__name__}.{name} is Python's own")
    listed = attributes_of(value)
    if name not in listed:
        message = f"{describe(value)} has no attribute {name!r} that a text can use"
        is_tensor = type(getattr(value, "ty", None)) is TensorType
        hint = hints.for_method(name, PUBLIC) if is_tensor else None
        raise IRError("unknown-attribute", message, hint or did_you_mean(name, listed, "."))
    return getattr(value, name)
