"""Reading an ONNX file, and the tensors in it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
_LARGE = 1 << 16  # Bytes.
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # Protobuf's wire types.


class ModelFile(NamedTuple):
    """A model. `weights` has, by name, the large initializers, whose bytes `proto` lacks."""

    proto: onnx.ModelProto
    weights: dict[str, np.ndarray] = {}  # noqa: RUF012
    folder: Path | None = None  # Where its external data is.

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


def read_model(path: Path, has_weights: bool = True) -> ModelFile:
    """Protobuf would hold each weight three times over, and stops at 2 GB. So it gets all but the
    bytes of the large initializers, which are read straight into their arrays."""
    proto, weights = onnx.ModelProto(), {}
    with path.open("rb") as file:
        try:
            for end in _all_but(_GRAPH, proto, file, path.stat().st_size):
                for stop in _all_but(_INITIALIZER, proto.graph, file, end):
                    tensor = proto.graph.initializer.add()
                    ends = _all_but(_RAW_DATA, tensor, file, stop)
                    for raw in [file.read(end - file.tell()) for end in ends if has_weights]:
                        if (array := _plain_array(tensor, raw)) is None:
                            tensor.raw_data = raw
                        else:
                            weights[tensor.name] = array
        except DecodeError as error:
            raise IRError("bad-model", f"this is not a whole ONNX model: {error}") from None
    if not proto.HasField("graph") or not proto.opset_import:
        missing = "opset" if proto.HasField("graph") else "graph"
        raise IRError("bad-model", f"this is not a whole ONNX model: it has no {missing}")
    return ModelFile(proto, weights, path.parent)


def external_files(path: str) -> set[Path]:
    """The files in which a model keeps the data of its tensors."""
    found, pending = set[Path](), list[Message]([read_model(Path(path), has_weights=False).proto])
    while pending:
        if isinstance(message := pending.pop(), onnx.TensorProto):
            places = (each.value for each in message.external_data if each.key == "location")
            found.update(Path(path).parent / place for place in places)
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return found


def _plain_array(tensor: onnx.TensorProto, raw: bytes) -> np.ndarray | None:
    """`raw` as it stands, if it is large and each element has bytes of its own."""
    if len(raw) < _LARGE:
        return None
    dtype = dtype_of(tensor.data_type)
    is_whole = dtype.bits >= 8 and math.prod(tensor.dims) * dtype.itemsize == len(raw)
    is_plain = is_whole and min(tensor.dims, default=0) > 0
    return np.frombuffer(raw, dtype.numpy()).reshape(tensor.dims) if is_plain else None


def _all_but(wanted: int, message: Message, file: BinaryIO, end: int) -> Iterator[int]:
    """Merge the fields up to `end` into `message`. For each field with the number `wanted`, stop
    instead at the start of its content, and give the end of that."""
    while (start := file.tell()) < end:
        number, kind = divmod(_varint(file), 8)
        if kind not in (_VARINT, _SIZED, *_FIXED_SIZES) or not number:
            raise DecodeError(f"byte {start:,} starts no field")
        value = 0 if kind in _FIXED_SIZES else _varint(file)
        stop = file.tell() + (value if kind == _SIZED else _FIXED_SIZES.get(kind, 0))
        if stop > end:
            raise DecodeError(f"the field at byte {start:,} lacks its last {stop - end:,} bytes")
        if (number, kind) == (wanted, _SIZED):
            yield stop
            file.seek(stop)
        else:
            file.seek(start)
            message.MergeFromString(file.read(stop - start))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError(f"the number at byte {file.tell():,} does not end")
