"""Writing a metadata block."""

from __future__ import annotations

import json
from typing import Any

from tvmscript.ir.data import TensorData
from tvmscript.ir.relax import Constant
from tvmscript.metadata.blobs import encode_tensor

_VERSION = "0.27.0"


class MetadataWriter:
    """Collects the objects that a text refers to, and numbers them."""

    def __init__(self) -> None:
        self._lists: dict[str, list[Constant | TensorData]] = {}
        self._positions: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._lists)

    def reference(self, value: Constant | TensorData) -> str:
        """The text that stands for `value`."""
        key = "ir.GenericConst" if isinstance(value, Constant) else "ffi.Tensor"
        entries = self._lists.setdefault(key, [])
        position = self._positions.setdefault(id(value), len(entries))
        if position == len(entries):
            entries.append(value)
        return f'metadata["{key}"][{position}]'

    def json(self) -> str:
        """The graph, children first, a node to a line."""
        graph = _Graph()
        root = []
        for key, entries in self._lists.items():
            root.append(graph.add("ffi.String", key))
            root.append(graph.add("ffi.Array", [graph.object(entry) for entry in entries]))
        index = graph.add("ffi.Map", root)
        nodes = ",\n".join(graph.lines)
        version = f'"metadata": {{"tvm_version": "{_VERSION}"}}'
        return f'{{"root_index": {index}, "nodes": [\n{nodes}\n], {version}}}'


class _Graph:
    def __init__(self) -> None:
        self.lines = ['{"type": "None"}']
        self._shared: dict[str, int] = {}

    def add(self, kind: str, data: Any) -> int:
        line = json.dumps({"type": kind, "data": data})
        index = self._shared.setdefault(line, len(self.lines))
        if index == len(self.lines):
            self.lines.append(line)
        return index

    def _node(self, kind: str, **fields: Any) -> int:
        return self.add(kind, {"span": 0, **fields})

    def object(self, value: Constant | TensorData) -> int:
        if isinstance(value, TensorData):
            self.lines.append(f'{{"type": "ffi.Tensor", "data": "{encode_tensor(value)}"}}')
            return len(self.lines) - 1
        ty = self._tensor_type(value.value)
        return self._node("ir.GenericConst", ty=ty, value=self.object(value.value))

    def _tensor_type(self, data: TensorData) -> int:
        int64, rank = self._node("ir.PrimType", dtype="int64"), len(data.shape)
        dims = [self._node("ir.IntImm", ty=int64, value=self.add("int", n)) for n in data.shape]
        values = self.add("ffi.Array", dims)
        shape_type = self._node("relax.ShapeType", values=values, ndim=rank)
        shape = self._node("relax.expr.ShapeExpr", ty=shape_type, values=values)
        dtype = self._node("ir.PrimType", dtype=data.dtype)
        return self._node("relax.TensorType", shape=shape, dtype=dtype, vdevice=0, ndim=rank)
