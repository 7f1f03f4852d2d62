"""An operator's signature as its callers see it. The type rule's has types for operands."""

from __future__ import annotations

import inspect
from inspect import Parameter, Signature

from tvmscript.ops import parameters
from tvmscript.ops.declaration import Operator

# What may be written for each kind of operand and attribute, where that is not its own name.
_WRITTEN = {
    "TensorType": "Expr",
    "TensorOrScalar": "Expr | float",
    "Tensors": "Expr | Sequence[Expr]",
    "Shape": "Expr | int | Sequence[Expr | int]",
    "Expr": "Any",
    "DataType": "str",
    "Ints": "int | Sequence[int]",
    "IntsOrInt": "int | Sequence[int]",
    "Floats": "float | Sequence[float]",
}


def signature_of(declared: Operator) -> Signature:
    if declared.construct != declared.call:
        return inspect.signature(declared.construct)
    listed = [_parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in declared.operands]
    if declared.variadic:
        listed.append(_parameter(declared.variadic, Parameter.VAR_POSITIONAL))
    for attribute in declared.attributes:
        is_required = attribute.default is parameters.REQUIRED
        last = listed[-1] if listed else Parameter("none", Parameter.POSITIONAL_OR_KEYWORD)
        # Python has no way to write a required parameter that follows an optional one by position.
        by_name = last.kind > last.POSITIONAL_OR_KEYWORD or (
            is_required and last.default is not last.empty
        )
        kind = Parameter.KEYWORD_ONLY if by_name else Parameter.POSITIONAL_OR_KEYWORD
        listed.append(_parameter(attribute, kind))
    if "ty_args" in declared.rule.__annotations__:
        listed.append(Parameter("ty_args", Parameter.KEYWORD_ONLY, default=(), annotation="Any"))
    if "attrs" in declared.rule.__annotations__:
        listed.append(Parameter("attrs", Parameter.VAR_KEYWORD, annotation="Any"))
    return Signature(listed, return_annotation="Call")


def _parameter(declared: parameters.Parameter, kind: inspect._ParameterKind) -> Parameter:
    bare = declared.annotation.removesuffix(" | None")
    annotation = _WRITTEN.get(bare, bare) + " | None" * declared.is_optional
    default = Parameter.empty if declared.default is parameters.REQUIRED else declared.default
    return Parameter(declared.name, kind, default=default, annotation=annotation)
