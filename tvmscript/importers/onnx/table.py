"""The table of ONNX's operators.

A converter takes a node's inputs by position, with None for one that is left out, and its
attributes by name. It gives a value, or a tuple with one for each output. The operator's schema
supplies the attributes' defaults. Where an attribute became an input, one parameter serves both.
With a parameter `node`, a converter also gets the `Node`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias, TypeVar

import onnx

from tvmscript.importers.forms import Value as Value

Results: TypeAlias = "Value | tuple[Value, ...]"
MICROSOFT = "com.microsoft"

F = TypeVar("F", bound=Callable[..., Results])


class Subgraph(Protocol):
    """An attribute that is a graph. Calling it emits its nodes, which see the names around it."""

    proto: onnx.GraphProto

    def __call__(self, *inputs: Value) -> list[Value]: ...


class Node(NamedTuple):
    proto: onnx.NodeProto
    opset: int  # Of the node's domain.
    inputs: Sequence[Value]
    attributes: Mapping[str, object]
    # The results of the operator's own function body, for a case that a converter leaves to that.
    expanded: Callable[[], tuple[Value, ...]]

    @property
    def outputs(self) -> int:
        return len(self.proto.output)

    def wants(self, output: int) -> bool:
        return output < self.outputs and bool(self.proto.output[output])


class Converter:
    def __init__(self, function: Callable[..., Results]) -> None:
        self.function = function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(*names: str, domain: str = "") -> Callable[[F], F]:
    def register(function: F) -> F:
        CONVERTERS.update({(domain, name): Converter(function) for name in names})
        return function

    return register
