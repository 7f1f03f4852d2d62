"""What the package `onnx` knows of each operator: its inputs, its defaults and its definition."""

# The package's stubs leave out what a schema says of functions.
# mypy: disable-error-code=attr-defined

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import onnx

from tvmscript.importers.arrays import Array
from tvmscript.importers.onnx.table import Node, Value
from tvmscript.ir.errors import IRError


@cache
def schema_of(domain: str, name: str, opset: int) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(name, opset, domain)
    except onnx.defs.SchemaError:
        return None


@cache
def defaults(schema: onnx.defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    defaults = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: each for name, each in defaults.items() if each.type}


@cache
def _formals(
    schema: onnx.defs.OpSchema,
) -> tuple[list[tuple[str, bool]], list[tuple[str, bool, int]]]:
    """Each input with whether it may be empty, and each attribute with whether it is required and
    its type. The schema's own lists are converted from C++ each time that they are read."""
    takes_nothing = "Optional" in schema.name or schema.name == "Identity"
    inputs = [(x.name, takes_nothing or x.option != x.option.Single) for x in schema.inputs]
    return inputs, [(name, x.required, x.type.value) for name, x in schema.attributes.items()]


def require_schema(
    schema: onnx.defs.OpSchema, node: Node, given: Mapping[str, onnx.AttributeProto]
) -> None:
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise IRError("bad-model", f"it cannot have {len(node.inputs)} inputs")
    inputs, attributes = _formals(schema)
    for (name, may_be_empty), value in zip(inputs, node.inputs):
        if value is None and not may_be_empty:
            raise IRError("bad-model", f"it lacks its input {name}")
    for at in (at for at, value in enumerate(node.inputs) if isinstance(value, list)):
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]  # The last may be variadic.
        if not any("seq(" in each for each in formal.types):
            raise IRError("bad-model", f"its input {formal.name} must be a tensor, not a sequence")
    for name, is_required, code in attributes:
        if is_required and name not in given:
            raise IRError("bad-model", f"it lacks its attribute {name}")
        if name in given and given[name].type != code:
            wanted = schema.attributes[name].type.name.lower()
            raise IRError("bad-model", f"its attribute {name} must be {wanted}")


def has_body(schema: onnx.defs.OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function


def function_body(
    schema: onnx.defs.OpSchema | None, node: Node, given: Mapping[str, onnx.AttributeProto]
) -> onnx.FunctionProto:
    """The function that ONNX defines an operator by, for this node."""
    if schema is None or not has_body(schema):
        raise IRError("unsupported", f"the operator {node.proto.op_type} cannot be imported")
    if schema.has_context_dependent_function:
        versions = schema.context_dependent_function_opset_versions
        proto = onnx.helper.make_node(schema.name, node.proto.input, node.proto.output)
        for name, each in given.items():
            proto.attribute.add().CopyFrom(each)
            proto.attribute[-1].name = name
        types = [_type_proto(value).SerializeToString() for value in node.inputs]
        make = schema.get_context_dependent_function_with_opset_version
        version = max((each for each in versions if each <= node.opset), default=min(versions))
        text = make(version, proto.SerializeToString(), types)
    else:
        versions = schema.function_opset_versions
        version = max((each for each in versions if each <= node.opset), default=min(versions))
        text = schema.get_function_with_opset_version(version)
    if not text:
        raise IRError("bad-model", "its attributes do not suit its inputs")
    return onnx.FunctionProto.FromString(text)


def _type_proto(value: Value) -> onnx.TypeProto:
    if not isinstance(value, Array):
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy())
    dims = [dim if isinstance(dim, int) else None for dim in value.shape]
    return onnx.helper.make_tensor_type_proto(code, dims)
