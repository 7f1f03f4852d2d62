"""Going through the nodes of an FX graph of ATen's operators, none of which writes in place."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import fx

from tvmscript.importers.arrays import Array, constant, is_equal
from tvmscript.importers.builder import current, identifier
from tvmscript.importers.fourier import Complex
from tvmscript.importers.shapes import integer
from tvmscript.importers.torch import operators  # noqa: F401
from tvmscript.importers.torch.decompositions import Decompositions, key_of, needed_calls
from tvmscript.importers.torch.symbols import Symbols, dim_of, formula_of, is_size
from tvmscript.importers.torch.table import Call, Value, converted, converter_of, name_of
from tvmscript.importers.torch.tensors import as_numpy, dtype_of, snapshot
from tvmscript.ir.core import Expr
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import Dim


def weight(name: str, copy: torch.Tensor) -> Array | Complex:
    """A lone number reads better where it is used."""
    if copy.is_complex():
        pairs = constant(as_numpy(torch.view_as_real(copy)), name=path_name(name))
        return Complex(pairs[..., 0], pairs[..., 1])
    return constant(as_numpy(copy), name=path_name(name) if copy.numel() > 1 else "")


def path_name(path: str) -> str:
    name = identifier(path)
    return f"layer_{name}" if name[:1].isdigit() else name


def variable_name(node: fx.Node) -> str:
    """The layer that computes `node`; and the operator, unless that is all that the layer does."""
    path, kind = next(reversed(node.meta.get("nn_module_stack", {}).values()), ("", ""))
    if not path:
        return node.name.lstrip("_")
    is_plain = str(kind).startswith("torch.nn.modules.") and "Attention" not in str(kind)
    name = key_of(node).partition(".")[0].strip("_").removeprefix("scaled_dot_product_")
    return path_name(path if is_plain else f"{path}_{name}")


@dataclass(frozen=True)
class Walk:
    """Where nodes are read: their values, and what PyTorch's symbols stand for."""

    decompositions: Decompositions
    custom: Mapping[str, Callable[[fx.Node, Walk], Value]] = field(default_factory=dict)
    values: dict[fx.Node, Value] = field(default_factory=dict)
    symbols: Symbols = field(default_factory=dict)
    is_inside_operator: bool = False

    def run(self, module: fx.GraphModule) -> list[Value]:
        """The results of a graph whose placeholders have their values."""
        for node in module.graph.find_nodes(op="get_attr"):
            found = operator.attrgetter(str(node.target))(module)
            is_graph = isinstance(found, fx.GraphModule)
            self.values[node] = _Subgraph(self, found) if is_graph else weight("", snapshot(found))
        for node in needed_calls(module.graph):
            if self.is_inside_operator:
                self.values[node] = self._converted(node)
            else:
                self._named(node)
        results = fx.map_arg(module.graph.output_node().args[0], self.values.__getitem__)
        return list(results) if isinstance(results, Sequence) else [results]

    def call(self, module: fx.GraphModule, inputs: Sequence[Value]) -> list[Value]:
        inner = replace(self, values={}, symbols=dict(self.symbols))
        for node, value in zip(module.graph.find_nodes(op="placeholder"), inputs):
            inner.values[node] = inner.conformed(value, node.meta.get("val"))
        return inner.run(module)

    def decomposed(self, node: fx.Node) -> Value:
        if (graph := self.decompositions.of(node)) is None:
            message = f"{name_of(node.target)} cannot be imported with these arguments"
            raise IRError("unsupported", message)
        inputs = [self.values[source] for source in node.all_input_nodes]
        return replace(self, is_inside_operator=True).call(graph, inputs)[0]

    def _named(self, node: fx.Node) -> None:
        builder = current()
        builder.hint, first = variable_name(node), builder.count
        try:
            value = self.values[node] = self._converted(node)
        except IRError as error:
            error.message = f"the node {node.name!r} ({name_of(node.target)}): {error.message}"
            raise
        except Exception as error:
            error.add_note(f"while importing the node {node.name!r} ({name_of(node.target)})")
            raise
        result = value[0] if isinstance(value, Sequence) and value else value
        if isinstance(result, Array):
            builder.name_variables(first, {id(result.variable): builder.hint})

    def _converted(self, node: fx.Node) -> Value:
        example = node.meta.get("val")
        if key_of(node) in self.custom:
            return self.conformed(self.custom[key_of(node)](node, self), example)
        if isinstance(example, torch.SymInt) and (dim := self.dim_of(example)) is not None:
            return dim
        if converter_of(node) is None:
            return self.conformed(self.decomposed(node), example)
        args, kwargs = fx.map_arg((node.args, node.kwargs), self.values.__getitem__)
        return self.conformed(converted(Call(node, self), args, kwargs), example)

    # What PyTorch knows of a value

    def dim_of(self, size: int | torch.SymInt) -> Dim | None:
        dim = size if isinstance(size, int) else dim_of(size.node.expr, self.symbols)
        return None if dim is None else current().simplified(dim)

    def shape_of(self, example: torch.Tensor) -> list[Dim | None]:
        return [self.dim_of(size) for size in example.shape]

    def conformed(self, value: Value, example: object) -> Value:
        """`value` with the dtype and the shape of `example`, whose new symbols it defines.
        A shape that PyTorch derived from what it assumed of the inputs is checked as we run."""
        if isinstance(value, Complex):
            return value.map(lambda part: self.conformed(part, example))  # type: ignore[arg-type, return-value]
        if isinstance(value, Sequence) and isinstance(example, Sequence):
            return [self.conformed(*pair) for pair in zip(value, example)]
        if isinstance(example, torch.SymInt | int) and not isinstance(example, bool):
            if isinstance(value, Array):
                value = integer(value, isinstance(example, torch.SymInt) and is_size(example))
            if isinstance(value, Expr | int):
                self._define(example, value)
        if not (isinstance(value, Array) and isinstance(example, torch.Tensor)):
            return value
        if value.ndim != example.ndim:
            message = f"the result has the shape {value.shape}, not {tuple(example.shape)}"
            raise IRError("rank-mismatch", message)
        for size, dim in zip(example.shape, value.shape):
            self._define(size, dim)
        pairs = zip(value.shape, self.shape_of(example))
        shape = [own if dim is None or is_equal(own, dim) else dim for own, dim in pairs]
        return value.astype(dtype_of(example.dtype.to_real())).with_shape(shape)

    def _define(self, size: int | torch.SymInt, dim: Dim) -> None:
        if self.dim_of(size) is None:
            self.symbols[formula_of(size)] = dim


@dataclass(frozen=True)
class _Subgraph:
    outer: Walk
    module: fx.GraphModule

    def __call__(self, *inputs: Value) -> list[Value]:
        return self.outer.call(self.module, inputs)
