"""Going through a graph's nodes, and through the functions and graphs that they stand for."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import onnx

from tvmscript.importers.arrays import Array, constant
from tvmscript.importers.builder import current, identifier
from tvmscript.importers.control_flow import Undecided, fork
from tvmscript.importers.onnx.files import ModelFile
from tvmscript.importers.onnx.nodes import (
    describe,
    domain_named,
    graphs_in,
    label,
    needed_nodes,
    opsets_of,
)
from tvmscript.importers.onnx.schemas import (
    defaults,
    function_body,
    has_body,
    require_schema,
    schema_of,
)
from tvmscript.importers.onnx.table import CONVERTERS, Converter, Node, Value
from tvmscript.importers.unsupported import unsupported_operators
from tvmscript.ir.errors import IRError
from tvmscript.runtime import progress

_DEEPEST_CALL = 64
_MANY_NODES = 100
_ATTRIBUTE_TYPES = {"int": int, "float": float, "str": str, "Sequence[int]": list}

Function = tuple[str, str, str]  # A domain, a name and an overload.


def variable_name(name: str, node: onnx.NodeProto | None = None) -> str:
    """The model's own name for a value; or its node's, where the value has only a number."""
    own = identifier(name.removesuffix("_output_0"))
    if own[:1].isalpha():
        return own
    return identifier(node.name if node and node.name[:1].isalpha() else "") or (
        f"{node.op_type.lower() if node else 'value'}_{own}"
    )


@dataclass(frozen=True)
class Scope:
    """Where nodes are read: the values by name, and for a function's body its attributes."""

    file: ModelFile
    opsets: Mapping[str, int]
    functions: Mapping[Function, onnx.FunctionProto]
    values: MutableMapping[str, Value] = field(default_factory=dict)
    given: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    prefix: str = ""  # For the variables of a function's body: the name of its call's result.
    depth: int = 0

    # What is not supported

    def require_supported(self, graph: onnx.GraphProto) -> None:
        """Refuse a model with all that it needs and we lack, not just the first."""
        missing, seen = defaultdict[str, list[str]](list), set[Function]()
        pending = [(needed_nodes(graph.node, (o.name for o in graph.output)), self.opsets)]
        while pending:
            nodes, opsets = pending.pop()
            for node in nodes:
                pending += ((list(inner.node), opsets) for inner in graphs_in(node))
                domain = domain_named(node.domain)
                schema = schema_of(domain, node.op_type, opsets.get(domain, 0))
                if (key := (domain, node.op_type, node.overload)) in self.functions:
                    if key not in seen:
                        seen.add(key)
                        own = {**opsets, **opsets_of(self.functions[key])}
                        pending.append((list(self.functions[key].node), own))
                elif key[:2] not in CONVERTERS and not (schema and has_body(schema)):
                    missing[f"{domain}.{node.op_type}".lstrip(".")].append(label(node))
        if missing:
            raise unsupported_operators(missing)

    # Graphs and functions

    def bind_initializers(self, graph: onnx.GraphProto, is_main: bool = False) -> None:
        read = self.file.initializer if is_main else self.file.array
        for tensor in graph.initializer:
            self.values[tensor.name] = _weight(tensor.name, read(tensor))
        for sparse in graph.sparse_initializer:
            self.values[sparse.values.name] = _weight(sparse.values.name, self._dense(sparse))

    def _dense(self, sparse: onnx.SparseTensorProto) -> np.ndarray:
        values, places = self.file.array(sparse.values), self.file.array(sparse.indices)
        dense = np.zeros(sparse.dims, values.dtype)
        (dense.reshape(-1) if places.ndim == 1 else dense)[(*np.atleast_2d(places.T),)] = values
        return dense

    def run(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], is_main: bool = False
    ) -> list[Value]:
        needed, hint = needed_nodes(nodes, outputs), current().hint
        for number, node in enumerate(needed, start=1):
            if len(needed) >= _MANY_NODES:
                progress.note(f"node {number:,} of {len(needed):,}")
            try:
                self._node(node)
            except Undecided as undecided:
                current().hint = hint
                rest = partial(self._run_apart, needed[number - 1 :], outputs, is_main)
                return fork(undecided, rest, is_main)
            except IRError as error:
                if not self.prefix:
                    error.message = f"{describe(node)}: {error.message}"
                raise
            except Exception as error:
                error.add_note(f"while importing {describe(node)}")
                raise
        return [self._value(name) for name in outputs]

    def _run_apart(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], is_main: bool
    ) -> list[Value]:
        return replace(self, values=ChainMap({}, self.values)).run(nodes, outputs, is_main)

    def _value(self, name: str) -> Value:
        if name and name not in self.values:
            raise IRError("bad-model", f"nothing gives {name!r} a value")
        return self.values.get(name)

    def _call(
        self, function: onnx.FunctionProto, node: Node, given: Mapping[str, onnx.AttributeProto]
    ) -> tuple[Value, ...]:
        if self.depth == _DEEPEST_CALL:
            raise IRError("limit", f"functions call each other more than {_DEEPEST_CALL} deep")
        inputs = [*node.inputs, *[None] * len(function.input)]
        inner = Scope(
            self.file,
            {**self.opsets, **opsets_of(function)},
            self.functions,
            dict(zip(function.input, inputs)),
            {**{each.name: each for each in function.attribute_proto}, **given},
            current().hint,
            self.depth + 1,
        )
        wanted = [name if node.wants(at) else "" for at, name in enumerate(function.output)]
        return tuple(inner.run(function.node, wanted))

    # One node

    def _node(self, proto: onnx.NodeProto) -> None:
        builder, domain = current(), domain_named(proto.domain)
        if domain not in self.opsets:
            raise IRError("bad-model", f"the model names no opset for the domain {domain!r}")
        schema = schema_of(domain, proto.op_type, self.opsets[domain])
        inputs, given = [self._value(name) for name in proto.input], self._given(proto, schema)
        outer = builder.hint
        builder.hint = self.prefix or variable_name(next(filter(None, proto.output), ""), proto)
        function = self.functions.get((domain, proto.op_type, proto.overload))
        converter = None if function else CONVERTERS.get((domain, proto.op_type))

        def expanded() -> tuple[Value, ...]:
            return self._call(function or function_body(schema, node, given), node, given)

        attributes = {name: self._attribute(each) for name, each in given.items() if converter}
        node = Node(proto, self.opsets[domain], inputs, attributes, expanded)
        if schema and not function:
            require_schema(schema, node, given)
        fresh = builder.count
        results = _converted(converter, node) if converter else expanded()
        for at, name in enumerate(proto.output):
            if name and at >= len(results):
                raise IRError("unsupported", f"its output number {at} cannot be computed")
            if name:
                self.values[name] = results[at]
        if not self.prefix:
            _name_variables(proto, results, fresh)
        builder.hint = outer

    def _given(
        self, proto: onnx.NodeProto, schema: onnx.defs.OpSchema | None
    ) -> dict[str, onnx.AttributeProto]:
        """The node's attributes and the defaults; one may refer to an attribute of its caller."""
        given = dict(defaults(schema)) if schema else {}
        for each in proto.attribute:
            if found := self.given.get(each.ref_attr_name) if each.ref_attr_name else each:
                given[each.name] = found
        return given

    def _attribute(self, proto: onnx.AttributeProto) -> object:
        value = onnx.helper.get_attribute_value(proto)
        return (
            [self._plain(each) for each in value] if isinstance(value, list) else self._plain(value)
        )

    def _plain(self, value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto):
            return self.file.array(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self._dense(value)
        return _Subgraph(self, value) if isinstance(value, onnx.GraphProto) else value


@dataclass(frozen=True)
class _Subgraph:
    outer: Scope
    proto: onnx.GraphProto

    def __call__(self, *inputs: Value) -> list[Value]:
        graph, scope = self.proto, replace(self.outer, values=ChainMap({}, self.outer.values))
        if len(inputs) != len(graph.input):
            message = f"its graph takes {len(graph.input)} inputs, but gets {len(inputs)}"
            raise IRError("bad-model", message)
        scope.bind_initializers(graph)
        scope.values.update(zip((each.name for each in graph.input), inputs))
        return scope.run(graph.node, [each.name for each in graph.output])


def _weight(name: str, array: np.ndarray) -> Array:
    """A lone number reads better where it is used."""
    return constant(array, name=variable_name(name) if array.size > 1 else "")


def _converted(converter: Converter, node: Node) -> tuple[Value, ...]:
    inputs, keywords = list(node.inputs), dict(node.attributes)
    while inputs and inputs[-1] is None and "Optional" not in node.proto.op_type:
        inputs.pop()
    if "node" in converter.signature.parameters:
        keywords["node"] = node
    try:
        arguments = converter.signature.bind(*inputs, **keywords).arguments
    except TypeError as error:
        raise IRError("unsupported", f"its inputs or attributes are not known: {error}") from None
    # The package onnx has no schemas for ONNX Runtime's operators, so the signature stands in.
    for name, value in arguments.items():
        wanted = converter.signature.parameters[name].annotation
        if wanted == "Array" and value is None:
            raise IRError("bad-model", f"it lacks its input {name}")
        if not isinstance(value, _ATTRIBUTE_TYPES.get(wanted, object)):
            raise IRError("bad-model", f"its attribute {name} cannot be {value!r:.40}")
    results = converter.function(*inputs, **keywords)
    return results if isinstance(results, tuple) else (results,)


def _name_variables(proto: onnx.NodeProto, results: Sequence[Value], first: int) -> None:
    """The node's results get the names of its outputs, and the steps before them numbers."""
    names = {
        id(result.variable): variable_name(name, proto)
        for name, result in zip(proto.output, results)
        if name and isinstance(result, Array)
    }
    current().name_variables(first, names)
