"""Reading a metadata block of any release. All of it is checked before any of it is used."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

from tvmscript.ir.buffer import Range
from tvmscript.ir.core import StringImm, Type
from tvmscript.ir.data import TensorData
from tvmscript.ir.distributed import DeviceMesh, DTensorType, Placement, PlacementSpec
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Constant
from tvmscript.ir.types import TensorType, VDevice
from tvmscript.metadata.blobs import decode_tensor
from tvmscript.metadata.graphs import damaged, graph_of, kind_named

PathLike: TypeAlias = str | os.PathLike[str]
Entry: TypeAlias = Constant | StringImm | TensorData | str
_PLAIN = {"String": str, "int": int, "bool": bool, "float": float}
_REPLICA = 1


class Metadata:
    """What `metadata` is in a dump: lists of objects, by the key of their type.

    `dump` is the path of the text, without which no weights file is opened. With `verify`, every
    byte of that file is checked.
    """

    def __init__(self, text: str, dump: PathLike | None = None, verify: bool = False) -> None:
        try:
            self._lists = _Objects(text, dump, verify).lists()
        except (ValueError, OverflowError, RecursionError) as error:
            if isinstance(error, IRError) and error.code in ("bad-weights", "needs-file"):
                raise
            message = f"the metadata is damaged: {getattr(error, 'message', error)}"
            raise IRError("bad-metadata", message) from None

    def __getitem__(self, key: str) -> Entries:
        if not isinstance(key, str) or key not in self._lists:
            hint = f"it has {', '.join(map(repr, self._lists)) or 'nothing':.200}"
            raise IRError("bad-metadata", f"the metadata has nothing under {key!r}", hint)
        return Entries(key, self._lists[key])


def load_weights(dump: PathLike, text: str) -> Metadata:
    """The metadata of the file `dump`, whose large tensors are in a weights file beside it."""
    return Metadata(text, dump)


class Entries:
    """`metadata[key]`."""

    def __init__(self, key: str, objects: list[Entry | IRError]) -> None:
        self._key, self._objects = key, objects

    def __getitem__(self, position: int) -> Entry:
        count = len(self._objects)
        if type(position) is not int or not 0 <= position < count:
            message = f"the metadata has {count} objects under {self._key!r}, so no {position!r}"
            raise IRError("bad-metadata", message)
        if isinstance(found := self._objects[position], IRError):
            raise found
        return found

    __iter__ = None  # Python would count up until an IndexError.


class _Objects:
    """Builds the object for each node, once. The type of an object follows its node's kind."""

    def __init__(self, text: str, dump: PathLike | None, verify: bool) -> None:
        self.graph = graph_of(text)
        self._built: dict[int | str, Any] = {}
        self._open: set[int] = set()
        self._weights = None
        if "weights" in self.graph.document:
            from tvmscript.metadata.weights_reading import WeightsFile

            self._weights = WeightsFile(dump, self.graph.document["weights"], verify)

    def lists(self) -> dict[str, list[Entry | IRError]]:
        entries = self.graph.entries(self.graph.root)
        if len(dict(entries)) != len(entries):
            raise damaged("a key occurs twice")
        return {key: [self._entry(key, i) for i in self.graph.items(at)] for key, at in entries}

    def _entry(self, key: str, index: int) -> Entry | IRError:
        """An object that we cannot build is an error only if the text uses it."""
        kind = kind_named(key)
        if kind in ("GenericConst", "StringImm", "String", "Tensor"):
            return self.value(self.graph.require(index, kind, *["Weight"] * (kind == "Tensor")))
        return IRError("bad-metadata", f"cannot read a {key:.40} from the metadata")

    def value(self, index: int) -> Any:
        kind = self.graph.kind(index)
        if index not in self._built:
            if index in self._open:
                raise damaged(f"node {index} is a part of itself")
            self._open.add(index)
            self._built[index] = self._build(index, kind)
        return self._built[index]

    def _build(self, index: int, kind: str) -> Any:
        graph = self.graph
        if kind in _PLAIN:
            return graph.payload(index, _PLAIN[kind])
        match kind:
            case "GenericConst":
                return self._constant(index)
            case "Tensor":
                return self._tensor(graph.payload(index, str))
            case "Weight" if self._weights:
                return self._weights.tensor(graph.payload(index, dict))
            case "StringImm":
                return StringImm(graph.string(index, "value"))
            case "IntImm":
                return graph.integer(index)
            case "Array":
                return [self.value(item) for item in graph.items(index)]
            case "Map":
                return {key: self.value(item) for key, item in graph.entries(index)}
            case "Target":
                return self._target(index)
        raise damaged(f"node {index} is of the kind {kind:.40}, which does not belong there")

    def _tensor(self, base64: str) -> TensorData:
        return decode_tensor(base64, self.graph.release)

    def _part(self, index: int, name: str, kind: str) -> Any:
        return self.value(self.graph.child(index, name, kind))

    def _constant(self, index: int) -> Constant:
        place = self.graph.tensor_of(index)
        if isinstance(place, str) and place not in self._built:
            self._built[place] = self._tensor(place)
        data = self._built[place] if isinstance(place, str) else self.value(place)
        ty = self.graph.child(index, "ty", "TensorType", "DTensorType")
        if self.graph.kind(ty) == "TensorType":
            return Constant(data, self._tensor_type(ty, data))
        return Constant(data, self._distributed_type(ty, data))

    def _tensor_type(self, index: int, data: TensorData) -> TensorType:
        """The type in node `index`, which must be true of `data`."""
        graph, dims = self.graph, None
        if (shape := graph.optional(index, "shape", "ShapeExpr")) is not None:
            dims = self._dimensions(shape)
            if self._dimensions(graph.child(shape, "ty", "ShapeType")) != dims:
                raise damaged(f"the shape in node {shape} disagrees with its type")
        device = graph.optional(index, "vdevice", "VDevice")
        vdevice = None if device is None else self._device(device)
        ty = TensorType(dims, graph.dtype(index), vdevice, graph.number(index, "ndim"))
        found = (data.shape, len(data.shape), data.dtype)
        if any(s not in (None, -1, f) for s, f in zip((ty.dims, ty.ndim, ty.dtype), found)):
            raise damaged(f"a {data.dtype} tensor of shape {data.shape} has the type {ty!r}")
        return ty

    def _dimensions(self, index: int) -> list[int]:
        graph = self.graph
        return [graph.integer(dim) for dim in graph.items(graph.number(index, "values"))]

    def _device(self, index: int) -> VDevice:
        graph = self.graph
        target = graph.optional(index, "target", "Target")
        config = None if target is None else self.value(target)
        return VDevice(
            config, graph.number(index, "vdevice_id"), graph.string(index, "memory_scope")
        )

    def _target(self, index: int) -> dict[str, object]:
        graph = self.graph
        host = graph.optional(index, "host", "Target")
        return self._part(index, "attrs", "Map") | {
            "kind": graph.payload(graph.child(index, "kind", "TargetKind"), str),
            "tag": graph.string(index, "tag"),
            "keys": self._part(index, "keys", "Array"),
            "host": None if host is None else self.value(host),
        }

    def _distributed_type(self, index: int, data: TensorData) -> Type:
        graph = self.graph
        mesh = graph.child(index, "device_mesh", "DeviceMesh")
        shape = graph.payload(graph.child(mesh, "shape", "Shape"), list)
        ids = self._part(mesh, "device_ids", "Array")
        if (span := graph.optional(mesh, "device_range", "Range")) is not None:
            ids = Range(self._part(span, "min", "IntImm"), self._part(span, "extent", "IntImm"))
        placement, specs = graph.child(index, "placement", "Placement"), []
        for spec in graph.items(graph.number(placement, "dim_specs")):
            is_copied = graph.number(graph.require(spec, "PlacementSpec"), "kind") == _REPLICA
            specs.append(PlacementSpec(None if is_copied else graph.number(spec, "axis")))
        whole = self._tensor_type(graph.child(index, "tensor_ty", "TensorType"), data)
        return DTensorType(whole, DeviceMesh(shape, ids), Placement(tuple(specs)))
