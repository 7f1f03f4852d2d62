"""Reading an ONNX file, and the tensors in it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tvmscript.importers.onnx.wire import Pieces, broken, is_large, read_pieces
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError


@dataclass
class ModelFile:
    """A model. `weights` has, by name, the large initializers, whose bytes `proto` lacks."""

    proto: onnx.ModelProto
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    folder: Path | None = None  # Where its external data is.
    external: set[str] = field(default_factory=set)  # The tensors that have been read from there.

    def initializer(self, tensor: onnx.TensorProto) -> np.ndarray:
        """The elements of one of the main graph's initializers."""
        found = self.weights.get(tensor.name)
        return self.array(tensor) if found is None else found

    def array(self, tensor: onnx.TensorProto) -> np.ndarray:
        dtype_of(tensor.data_type)
        if onnx.external_data_helper.uses_external_data(tensor):
            if self.folder is None:
                message = f"the data of {tensor.name!r} is in another file, which is not loaded"
                raise IRError("bad-model", message, "load the model with tvmscript.load")
            self.external.add(tensor.name)
            # The library keeps what it reads in the message, so it gets one that is soon freed.
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
        try:
            return onnx.numpy_helper.to_array(tensor, str(self.folder or ""))
        except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
            message = f"the tensor {tensor.name!r} cannot be read: {error}"
            raise IRError("bad-model", message) from None


def dtype_of(code: int) -> DataType:
    """The dtype that one of `TensorProto.DataType` stands for."""
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise IRError("bad-model", f"{code} is not the number of an element type")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind in "Oc":
        name = onnx.TensorProto.DataType.Name(code).lower()
        raise IRError("unsupported", f"Relax has no tensors of {name}")
    return DataType(dtype.name)


def parsed(pieces: Pieces, folder: Path) -> ModelFile:
    proto, weights = onnx.ModelProto(), {}
    try:
        proto.MergeFromString(pieces.model)
        proto.graph.MergeFromString(pieces.graph or b"")
        for fields, raw in pieces.initializers:
            (tensor := proto.graph.initializer.add()).MergeFromString(fields)
            if raw is None:
                continue
            if (array := _plain_array(tensor, raw)) is None:
                tensor.raw_data = raw.tobytes()
            else:
                weights[tensor.name] = array
    except DecodeError as error:
        raise broken(error) from None
    if pieces.graph is None or not proto.opset_import:
        raise broken(f"it has no {'graph' if pieces.graph is None else 'opset'}")
    return ModelFile(proto, weights, folder)


def without_weights(path: str) -> onnx.ModelProto:
    return parsed(read_pieces(Path(path), has_weights=False), Path(path).parent).proto


def external_files(path: str) -> set[Path]:
    """The files in which a model keeps the data of its tensors."""
    found, pending = set[Path](), list[Message]([without_weights(path)])
    while pending:
        if isinstance(message := pending.pop(), onnx.TensorProto):
            places = (each.value for each in message.external_data if each.key == "location")
            found.update(Path(path).parent / place for place in places)
            continue
        for described, value in message.ListFields():
            if described.message_type:
                pending += [value] if isinstance(value, Message) else value
    return found


def _plain_array(tensor: onnx.TensorProto, raw: np.ndarray) -> np.ndarray | None:
    """`raw` as it stands, if it is large and each element has bytes of its own."""
    if not is_large(raw):
        return None
    dtype = dtype_of(tensor.data_type)
    is_whole = dtype.bits >= 8 and math.prod(tensor.dims) * dtype.itemsize == len(raw)
    is_plain = is_whole and min(tensor.dims, default=0) > 0
    return np.frombuffer(raw, dtype.numpy()).reshape(tensor.dims) if is_plain else None
