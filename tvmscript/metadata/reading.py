"""Reading a metadata block. Only the objects that the text uses are built."""

from __future__ import annotations

import json
from typing import Any

from tvmscript.ir.core import StringImm
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Constant
from tvmscript.metadata.blobs import decode_tensor


class Metadata:
    """What `metadata` is in a dump: lists of objects, by the key of their type."""

    def __init__(self, text: str) -> None:
        try:
            graph = json.loads(text)
            self._nodes = graph["nodes"]
            root = self._data(graph["root_index"], "ffi.Map")
            self._lists = {
                self._data(key, "ffi.String"): self._data(items, "ffi.Array")
                for key, items in zip(root[::2], root[1::2])
            }
        except (ValueError, LookupError, TypeError) as error:
            raise IRError("bad-metadata", f"the metadata is damaged: {error}") from None
        self._objects: dict[int, Any] = {}

    def _data(self, index: int, kind: str) -> Any:
        if self._nodes[index]["type"] != kind:
            raise IRError("bad-metadata", f"node {index} of the metadata is not a {kind}")
        return self._nodes[index]["data"]

    def __getitem__(self, key: str) -> Entries:
        if key not in self._lists:
            raise IRError("bad-metadata", f"the metadata has nothing under {key!r}")
        return Entries(self, key)

    def object(self, key: str, position: int) -> Any:
        entries = self._lists[key]
        if type(position) is not int or not 0 <= position < len(entries):
            message = f"the metadata has {len(entries)} objects under {key!r}, so no {position!r}"
            raise IRError("bad-metadata", message)
        index = entries[position]
        if index not in self._objects:
            self._objects[index] = self._build(index)
        return self._objects[index]

    def _build(self, index: int) -> Any:
        kind, data = self._nodes[index]["type"], self._nodes[index]["data"]
        if kind == "ir.GenericConst":
            return Constant(decode_tensor(self._data(data["value"], "ffi.Tensor")))
        if kind == "ffi.Tensor":
            return decode_tensor(data)
        if kind == "ir.StringImm":
            return StringImm(self._data(data["value"], "ffi.String"))
        if kind == "ffi.String":
            return data
        raise IRError("bad-metadata", f"cannot read a {kind} from the metadata")


class Entries:
    """`metadata[key]`."""

    def __init__(self, metadata: Metadata, key: str) -> None:
        self._metadata, self._key = metadata, key

    def __getitem__(self, position: int) -> Any:
        return self._metadata.object(self._key, position)
