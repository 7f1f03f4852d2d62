"""One interface to the layouts that the JSON graph has had. Every access is checked."""

from __future__ import annotations

import json
import re
from base64 import b64decode
from typing import TypeVar

from tvmscript.ir.errors import IRError
from tvmscript.metadata.releases import LATEST, minor_of

V = TypeVar("V")
_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer"}
# A node's kind is the last part of its key, as the latest release has it.
_RENAMED = {
    "": "None",
    "NDArray": "Tensor",
    "Constant": "GenericConst",
    "TensorStructInfo": "TensorType",
    "ShapeStructInfo": "ShapeType",
    "DTensorStructInfo": "DTensorType",
    "BoxInt": "int",
    "BoxBool": "bool",
    "BoxFloat": "float",
}
_OLD_FIELDS = {"ty": "struct_info_", "tensor_ty": "tensor_sinfo", "value": "data"}


def kind_named(key: str) -> str:
    name = key.rpartition(".")[2]
    return _RENAMED.get(name, name)


def damaged(reason: str) -> IRError:
    return IRError("bad-metadata", reason)


def expect(value: object, kind: type[V], what: str) -> V:
    if type(value) is not kind:
        raise damaged(f"{what} must be {_NAMES.get(kind, kind.__name__)}, not {value!r:.40}")
    return value


class Graph:
    """The layout from 0.22 on: `{"type", "data"}` nodes, with numbers and dtypes inline."""

    root_key, kind_key, fields_key, about_key = "root_index", "type", "data", "metadata"
    last_release = LATEST

    def __init__(self, document: dict[str, object]) -> None:
        self.document = document
        self._nodes = expect(document.get("nodes"), list, "the list of nodes")
        self.root = expect(document[self.root_key], int, "a node's index")
        about = expect(document.get(self.about_key, {}), dict, self.about_key)
        self.release = minor_of(about.get("tvm_version")) or self.last_release

    def _node(self, index: int) -> dict[str, object]:
        if not 0 <= expect(index, int, "a node's index") < len(self._nodes):
            raise damaged(f"there are {len(self._nodes)} nodes, so no node {index}")
        return expect(self._nodes[index], dict, f"node {index}")

    def kind(self, index: int) -> str:
        return kind_named(expect(self._node(index).get(self.kind_key), str, f"node {index}'s type"))

    def require(self, index: int, *kinds: str) -> int:
        if (kind := self.kind(index)) not in kinds:
            raise damaged(f"node {index} is of the kind {kind:.40}, where a {kinds[0]} belongs")
        return index

    def field(self, index: int, name: str) -> object:
        fields = expect(self._node(index).get(self.fields_key), dict, f"the body of node {index}")
        key = name if name in fields else _OLD_FIELDS.get(name)
        if key not in fields:
            raise damaged(f"node {index} lacks its {name}")
        return fields[key]

    def number(self, index: int, name: str) -> int:
        return expect(self.field(index, name), int, f"the {name} of node {index}")

    def child(self, index: int, name: str, *kinds: str) -> int:
        return self.require(self.number(index, name), *kinds)

    def optional(self, index: int, name: str, *kinds: str) -> int | None:
        found = self.child(index, name, *kinds, "None")
        return None if self.kind(found) == "None" else found

    def payload(self, index: int, kind: type[V]) -> V:
        """What a string, a number or a tensor holds."""
        return expect(self._node(index).get("data"), kind, f"the data of node {index}")

    def string(self, index: int, name: str) -> str:
        return self.payload(self.child(index, name, "String"), str)

    def items(self, index: int) -> list[int]:
        """The indices in an array. Each is checked when it is followed."""
        return self.payload(self.require(index, "Array"), list)

    def entries(self, index: int) -> list[tuple[str, int]]:
        flat = self.payload(self.require(index, "Map"), list)
        if len(flat) % 2:
            raise damaged(f"the map in node {index} has a key without a value")
        return [
            (self.payload(self.require(k, "String"), str), v) for k, v in zip(*[iter(flat)] * 2)
        ]

    def tensor_of(self, constant: int) -> int | str:
        """The node that holds a constant's elements, or their base64 itself."""
        return self.child(constant, "value", "Tensor", "Weight")

    def integer(self, index: int) -> int:
        """The value of an `IntImm`. 0.27 keeps it in a node of its own."""
        value = self.number(self.require(index, "IntImm"), "value")
        return value if self.release < 27 else self.payload(self.require(value, "int"), int)

    def dtype(self, index: int) -> str | None:
        """The dtype of a tensor type: inline up to 0.25, and then a node."""
        if isinstance(inline := self.field(index, "dtype"), str):
            return inline
        found = self.optional(index, "dtype", "PrimType")
        return None if found is None else expect(self.field(found, "dtype"), str, "a dtype")


class StringGraph(Graph):
    """The layout up to 0.21: `{"type_key", "attrs"}` nodes, whose attributes are all strings."""

    root_key, kind_key, fields_key, about_key = "root", "type_key", "attrs", "attrs"
    last_release = 21

    def number(self, index: int, name: str) -> int:
        written = self.field(index, name)
        if not (isinstance(written, str) and re.fullmatch(r"-?[0-9]{1,19}|null", written)):
            raise damaged(f"the {name} of node {index} must be a number, not {written!r:.40}")
        return 0 if written == "null" else int(written)  # Node 0 is null.

    def payload(self, index: int, kind: type[V]) -> V:
        node = self._node(index)
        if kind is list:
            return expect(node.get("data", []), kind, f"the data of node {index}")
        if kind is not str and "attrs" in node:
            return kind(self.number(index, "v_int64"))  # type: ignore[call-arg]
        if "repr_b64" in node:
            text = b64decode(expect(node["repr_b64"], str, "a string"), validate=True).decode()
        else:
            text = expect(node.get("repr_str", ""), str, f"the text of node {index}")
        return text if kind is str else kind(json.loads(text))  # type: ignore[call-arg,return-value]

    def string(self, index: int, name: str) -> str:
        return expect(self.field(index, name), str, f"the {name} of node {index}")

    def entries(self, index: int) -> list[tuple[str, int]]:
        keys = expect(self._node(self.require(index, "Map")).get("keys", []), list, "a map's keys")
        values = self.payload(index, list)
        if len(keys) != len(values):
            raise damaged(f"the map in node {index} has {len(keys)} keys for {len(values)} values")
        return [(expect(key, str, "a key"), value) for key, value in zip(keys, values)]

    def tensor_of(self, constant: int) -> int | str:
        blobs = expect(self.document.get("b64ndarrays", []), list, "b64ndarrays")
        if not blobs:
            return super().tensor_of(constant)
        if not 0 <= (position := self.number(constant, "value")) < len(blobs):
            raise damaged(f"there are {len(blobs)} tensors, so no tensor {position}")
        return expect(blobs[position], str, "a tensor")

    def integer(self, index: int) -> int:
        return self.number(self.require(index, "IntImm"), "value")


def graph_of(text: str) -> Graph:
    document = expect(json.loads(expect(text, str, "the argument")), dict, "the whole")
    for layout in (Graph, StringGraph):
        if layout.root_key in document:
            return layout(document)
    raise damaged("it names no root")
