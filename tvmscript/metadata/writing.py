"""Writing a metadata block as one of the releases lays it out."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, TypeAlias

from tvmscript.ir.core import Type
from tvmscript.ir.data import TensorData
from tvmscript.ir.errors import IRError
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Constant
from tvmscript.ir.targets import Target
from tvmscript.ir.types import TensorType, VDevice
from tvmscript.metadata.blobs import encode_tensor
from tvmscript.metadata.omitted import CONSTANT, TENSOR
from tvmscript.metadata.releases import LATEST

if TYPE_CHECKING:
    from tvmscript.metadata.weights import WeightsWriter

Referenced: TypeAlias = Constant | TensorData | Omitted
# By the latest name of a node or a field: the last release that had another name, and that name.
_EARLIER_NAMES = {
    "ir.GenericConst": (26, "relax.expr.Constant"),
    "relax.TensorType": (25, "relax.TensorStructInfo"),
    "relax.ShapeType": (25, "relax.ShapeStructInfo"),
    "relax.VDevice": (25, "ir.VDevice"),
    "ty": (25, "struct_info_"),
}
_NULL = 0


def _name_in(release: int, name: str) -> str:
    last, earlier = _EARLIER_NAMES.get(name, (0, name))
    return earlier if release <= last else name


class MetadataWriter:
    """Collects the objects that a text refers to, and numbers them."""

    def __init__(self, release: int = LATEST) -> None:
        self._release = release
        self.lists: dict[str, list[Referenced]] = {}
        self._positions: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self.lists)

    def reference(self, value: Referenced) -> str:
        """The text that stands for `value`."""
        kind = CONSTANT if isinstance(value, Constant) else TENSOR
        key = _name_in(self._release, value.key if isinstance(value, Omitted) else kind)
        entries = self.lists.setdefault(key, [])
        position = self._positions.setdefault(id(value), len(entries))
        if position == len(entries):
            entries.append(value)
        return f"metadata[{json.dumps(key)}][{position}]"

    def statement(self, weights: WeightsWriter | None = None) -> list[str]:
        """The assignment to `metadata`, in pieces, since it may be huge. The graph has a node to
        a line, children first. `weights` takes the tensors that are large."""
        graph, root = _Graph(self._release, weights), []
        for key, entries in self.lists.items():
            root.append(graph.add("ffi.String", key))
            root.append(graph.add("ffi.Array", [graph.entry(entry) for entry in entries]))
        about: dict[str, object] = {
            "metadata": {"tvm_version": f"0.{self._release}.0"},
            "root_index": graph.add("ffi.Map", root),
        }
        call = "load_json("
        if weights:
            call, about = "load_weights(__file__, ", {"weights": weights.description(), **about}
        opening = f'metadata = tvm.ir.{call}"""{_escaped(about)[:-1]}, "nodes": [\n'
        return [opening, *graph.pieces, '\n]}""")\n']


def _escaped(value: object) -> str:
    """JSON for the inside of a Python string."""
    return json.dumps(value).replace("\\", "\\\\")


class _Graph:
    def __init__(self, release: int, weights: WeightsWriter | None) -> None:
        self.release, self._weights = release, weights
        self.pieces = ['{"type": "None"}']
        self._indices: dict[str | int, int] = {self.pieces[0]: _NULL}

    def add(self, kind: str, data: object) -> int:
        line = _escaped({"type": _name_in(self.release, kind), "data": data})
        return self._indices.get(line) or self._append(line, [line])

    def _append(self, key: str | int, pieces: list[str]) -> int:
        self.pieces += (",\n", *pieces)
        return self._indices.setdefault(key, len(self._indices))

    def _node(self, kind: str, **fields: object) -> int:
        named = {_name_in(self.release, name): value for name, value in fields.items()}
        return self.add(kind, {"span": _NULL, **named})

    def entry(self, value: Referenced) -> int:
        if isinstance(value, Omitted):
            raise value.error()
        if isinstance(value, TensorData):
            return self._indices.get(id(value)) or self._tensor(value)
        ty, field = self._tensor_type(value.ty), "value" if self.release > 26 else "data"
        return self._node("ir.GenericConst", ty=ty, **{field: self.entry(value.value)})

    def _tensor(self, data: TensorData) -> int:
        if self._weights is not None and (reference := self._weights.take(data)):
            return self._append(
                id(data), [_escaped({"type": "tvmscript.Weight", "data": reference})]
            )
        return self._append(
            id(data), ['{"type": "ffi.Tensor", "data": "', *encode_tensor(data), '"}']
        )

    def _dtype(self, dtype: str | None) -> str | int:
        if self.release < 26:
            return dtype or ""
        return _NULL if dtype is None else self._node("ir.PrimType", dtype=dtype)

    def _dimension(self, size: int) -> int:
        typed = {"dtype" if self.release < 26 else "ty": self._dtype("int64")}
        return self._node(
            "ir.IntImm", **typed, value=self.plain(size) if self.release > 26 else size
        )

    def _tensor_type(self, ty: Type) -> int:
        if not (isinstance(ty, TensorType) and ty.is_closed):
            raise IRError("unprintable", f"a constant of the type {ty!r} has no spelling")
        shape = _NULL
        if ty.dims is not None:
            values = self.add("ffi.Array", [self._dimension(n) for n in ty.dims if type(n) is int])
            shape_type = self._node("relax.ShapeType", values=values, ndim=ty.ndim)
            shape = self._node("relax.expr.ShapeExpr", ty=shape_type, values=values)
        parts = {"shape": shape, "dtype": self._dtype(ty.dtype), "vdevice": self.plain(ty.vdevice)}
        return self._node("relax.TensorType", **parts, ndim=ty.ndim)

    def plain(self, value: object) -> int:
        """A device, or a value of the kinds that its target is made of."""
        match value:
            case None:
                return _NULL
            case VDevice():
                parts = {"target": self.plain(value.target), "vdevice_id": value.vdevice_id}
                scope = self.plain(value.memory_scope)
                return self.add("relax.VDevice", parts | {"memory_scope": scope})
            case Target():
                config = value.config
                given = {"tag": config["tag"], "keys": value.keys, "attrs": value.attrs}
                parts = {k: self.plain(v) for k, v in (given | {"host": value.host}).items()}
                kind = self.add("target.TargetKind", config["kind"])
                return self.add("target.Target", {"kind": kind, **parts})
            case dict():
                return self.add("ffi.Map", [self.plain(x) for item in value.items() for x in item])
            case tuple():
                return self.add("ffi.Array", [self.plain(item) for item in value])
            case int() | float():
                return self.add(type(value).__name__, value)
        return self.add("ffi.String", str(value))
