"""Any nodes as JSON, and back: `ir.save_json` and `ir.load_json`.

The text has a row for each node, children first: its class, and the arguments of its constructor.
A value that JSON lacks is an object with one key, which says what it is.
"""

from __future__ import annotations

import json
from base64 import b64decode, b64encode
from typing import Any, TypeAlias

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError, Span
from tvmscript.ir.node import Attrs, Node
from tvmscript.ir.traversal import nodes_in
from tvmscript.metadata.reading import Metadata
from tvmscript.runtime.nodes import node_class

_KEY, _VERSION = "tvmscript_nodes", 1
_Json: TypeAlias = "bool | int | float | str | list[_Json] | dict[str, _Json] | None"


def save_json(node: object) -> str:
    """A node, or a list or a dict of them, with all that it holds. Only tvmscript reads it."""
    numbers: dict[int, int] = {}

    def encoded(value: object) -> _Json:
        match value:
            case Node():
                return {"node": numbers[id(value)]}
            case DataType():
                return {"dtype": value}
            case TensorData():
                return {"tensor": [[*value.shape], value.dtype, b64encode(value.raw).decode()]}
            case dict():
                return {"map": [encoded(item) for item in value.items()]}
            case Span() | None:
                return None
            case tuple() | list():
                return [encoded(item) for item in value]
            case int() | float() | str():
                return value
        raise IRError("argument-type", f"a {type(value).__name__} is not a part of the IR")

    rows: list[_Json] = []
    pending = nodes_in([node])  # The usual walks pass over some fields, such as a callee's type.
    while pending:
        fields = {name: getattr(pending[-1], name) for name in pending[-1].given_fields}
        if inner := [each for each in nodes_in(fields.values()) if id(each) not in numbers]:
            pending += inner
        elif id(part := pending.pop()) not in numbers:
            node_class(kind := type(part).__name__)  # What cannot be loaded is not saved.
            numbers[id(part)] = len(rows)
            rows.append([kind, {name: encoded(value) for name, value in fields.items()}])
    return json.dumps({_KEY: _VERSION, "nodes": rows, "root": encoded(node)})


def _made(kind: type[Node], values: dict[str, object]) -> Node:
    """Constructors take a plain number on trust, and the printer writes it without quotes."""
    for field in kind.node_fields:
        value = values.get(field.name, 0)
        if field.annotation in ("bool", "int", "float") and not isinstance(value, int | float):
            raise ValueError(f"the {field.name} of a {kind.__name__} cannot be {value!r:.60}")
    return kind(**values)


def load_json(json_str: str) -> Any:
    """What `save_json` was given, or else the `metadata` of a dump."""
    if _KEY not in json_str[:100]:
        return Metadata(json_str)
    made: list[Node] = []

    def decoded(value: Any) -> Any:
        match value:
            case {"node": int(number)} if 0 <= number < len(made):
                return made[number]
            case {"dtype": str(name)}:
                return DataType(name)
            case {"tensor": [list(shape), str(dtype), str(text)]}:
                return TensorData(tuple(shape), DataType(dtype), b64decode(text, validate=True))
            case {"map": list(items)}:
                return Attrs(map(decoded, items))
            case list():
                return tuple(map(decoded, value))
            case dict():
                raise ValueError(f"{value!r:.60} stands for nothing")
        return value

    try:
        document = json.loads(json_str)
        if document[_KEY] != _VERSION:
            raise ValueError(
                f"its format is {document[_KEY]!r:.20}, and this release reads {_VERSION}"
            )
        for kind, fields in document["nodes"]:
            values = {name: decoded(item) for name, item in fields.items()}
            made.append(_made(node_class(kind), values))
        return decoded(document["root"])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise IRError("bad-metadata", f"cannot load this JSON: {error}") from None
