"""The table of PyTorch's operators.

A converter takes an operator's arguments by position, with the schema's defaults filled in. Of
those that are only keywords it gets the ones that it names, and with a parameter `call` it gets the
`Call`. Its results are cast to the dtypes that PyTorch gave them when it traced the program.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils._pytree import tree_leaves

from tvmscript.importers.arrays import Array, constant, scalar
from tvmscript.importers.fourier import Complex
from tvmscript.importers.torch.tensors import dtype_of
from tvmscript.ir import scalars
from tvmscript.ir.core import Expr
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim, Dims

# Python's numbers. A symbolic integer is an `Expr`; a symbolic float or bool an array of rank 0.
Scalar: TypeAlias = "float | Expr | Array"
Value: TypeAlias = "Scalar | Complex | Subgraph | Sequence[Value] | None"

F = TypeVar("F", bound=Callable[..., Value])

# What says where and how a result is stored, or what its dtype is, changes no value.
_IGNORED = frozenset(("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"))


class Subgraph(Protocol):
    """An argument that is a graph. Calling it emits its nodes."""

    def __call__(self, *inputs: Value) -> list[Value]: ...


class Walk(Protocol):
    @property
    def values(self) -> dict[fx.Node, Value]: ...

    def dim_of(self, size: int | torch.SymInt) -> Dim | None: ...

    def shape_of(self, example: torch.Tensor) -> Sequence[Dim | None]: ...

    def decomposed(self, node: fx.Node) -> Value: ...


class Call(NamedTuple):
    node: fx.Node
    walk: Walk

    @property
    def example(self) -> torch.Tensor:
        """The first result as PyTorch traced it, without its elements."""
        return tree_leaves(self.node.meta["val"])[0]

    @property
    def dtype(self) -> DataType:
        """Of the first result, or of its parts if it is complex."""
        return dtype_of(self.example.dtype.to_real())

    @property
    def shape(self) -> Sequence[Dim | None]:
        """Of the first result. None is a size that the operator itself decides."""
        return self.walk.shape_of(self.example)

    def promoted(self, *positions: int) -> DataType:
        """The dtype that PyTorch brings two of the arguments to."""
        examples = fx.map_arg([self.node.args[at] for at in positions], lambda n: n.meta["val"])
        plain = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        return dtype_of(torch.result_type(*(plain.get(type(each), each) for each in examples)))

    def wants(self, result: int) -> bool:
        fields = (user for user in self.node.users if user.users)
        is_returned = any(user.op == "output" for user in self.node.users)
        return is_returned or any(field.args[1:] == (result,) for field in fields)

    def decomposed(self) -> Value:
        """The results of PyTorch's decomposition, for a case that a converter leaves to that."""
        return self.walk.decomposed(self.node)


CONVERTERS: dict[str, Callable[..., Value]] = {}


def converts(names: str) -> Callable[[F], F]:
    """A name is one overload, such as "max.dim", or all the others of an operator, such as "max".
    Outside ATen it has a namespace."""

    def register(function: F) -> F:
        CONVERTERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def name_of(target: object) -> str:
    if isinstance(target, OpOverload):
        return str(target)
    space = "higher_order" if isinstance(target, HigherOrderOperator) else "python"
    return f"{space}.{getattr(target, '__name__', target)}"


def tensors_of(node: fx.Node) -> list[torch.Tensor]:
    """Its operands and its results, without their elements."""
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return [each for each in values if isinstance(each, torch.Tensor)]


def converter_of(node: fx.Node) -> Callable[..., Value] | None:
    if not isinstance(node.target, OpOverload):
        return CONVERTERS.get(name_of(node.target))
    is_complex = any(each.is_complex() for each in tensors_of(node))
    return _overload_converter(node.target, "complex." * is_complex)


@cache
def _overload_converter(target: OpOverload, prefix: str) -> Callable[..., Value] | None:
    name = prefix + name_of(target).removeprefix("aten.")
    found = CONVERTERS.get(name) or CONVERTERS.get(name.rpartition(".")[0])
    if found is None or target._schema.is_mutable:
        return None
    formals, signature = target._schema.arguments, _signature(found)
    keywords = {each.name for each in formals if each.kwarg_only} - _IGNORED
    try:  # Another overload may have other arguments.
        signature.bind_partial(*(e for e in formals if not e.kwarg_only), **dict.fromkeys(keywords))
    except TypeError:
        return None
    return found


_signature = cache(inspect.signature)


def takes_call(converter: Callable[..., Value]) -> bool:
    return "call" in _signature(converter).parameters


def converted(call: Call, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    target = call.node.target
    converter = converter_of(call.node)
    assert converter is not None
    positional, keywords = list(args), dict[str, object](kwargs)
    if isinstance(target, OpOverload):
        for formal in target._schema.arguments[len(args) :]:
            value = keywords.pop(formal.name, formal.default_value)
            if not formal.kwarg_only:
                positional.append(value)  # type: ignore[arg-type]
            elif formal.name not in _IGNORED:
                keywords[formal.name] = value
    return converter(*positional, **keywords, **({"call": call} if takes_call(converter) else {}))


def tensor(value: Scalar, dtype: DataType) -> Array:
    """A tensor or a number, as a tensor of `dtype`."""
    if isinstance(value, Expr):
        value = scalar(scalars.cast(value, "int64"))
    return value.astype(dtype) if isinstance(value, Array) else constant(value, dtype)


def known_shape(call: Call) -> Dims:
    """For an operator whose result's shape follows from its arguments."""
    shape = tuple(dim for dim in call.shape if dim is not None)
    if len(shape) < call.example.ndim:
        raise IRError("unsupported", f"the shape {call.example.shape} cannot be expressed")
    return shape
