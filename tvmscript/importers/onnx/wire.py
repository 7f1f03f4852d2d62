"""An ONNX file taken apart at the level of protobuf's wire format, without the package `onnx`.

Protobuf would hold each weight three times over, and stops at 2 GB. So it gets all but the bytes of
the large initializers, which are read straight into their arrays.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tvmscript.ir.errors import IRError

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # Fields of ModelProto, GraphProto and TensorProto.
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # Protobuf's wire types.
_LARGE = 1 << 16  # Bytes.


class Initializer(NamedTuple):
    fields: bytes  # A TensorProto, without its raw data.
    raw: np.ndarray | None


class Pieces(NamedTuple):
    model: bytes  # A ModelProto, without its graph.
    graph: bytes | None  # A GraphProto, without its initializers.
    initializers: list[Initializer]


def broken(cause: object) -> IRError:
    return IRError("bad-model", f"this is not a whole ONNX model: {cause}")


def is_large(raw: np.ndarray) -> bool:
    return raw.size >= _LARGE


def read_pieces(path: Path, has_weights: bool = True) -> Pieces:
    model, graph, initializers = bytearray(), None, []
    with path.open("rb") as file:
        for end in _all_but(_GRAPH, model, file, os.fstat(file.fileno()).st_size):
            graph = graph or bytearray()
            for stop in _all_but(_INITIALIZER, graph, file, end):
                fields, raw = bytearray(), None
                for last in _all_but(_RAW_DATA, fields, file, stop):
                    raw = _read(file, last - file.tell()) if has_weights else None
                initializers.append(Initializer(bytes(fields), raw))
    return Pieces(bytes(model), None if graph is None else bytes(graph), initializers)


def _read(file: BinaryIO, size: int) -> np.ndarray:
    raw = np.empty(size, np.uint8)  # Unlike `bytes`, a large one gets huge pages.
    if file.readinto(raw) != size:  # type: ignore[attr-defined]
        raise broken("it was cut short while it was read")
    raw.flags.writeable = False
    return raw


def _all_but(wanted: int, others: bytearray, file: BinaryIO, end: int) -> Iterator[int]:
    """Add the fields up to `end` to `others`. For each field with the number `wanted`, stop
    instead at the start of its content, and give the end of that."""
    while (start := file.tell()) < end:
        number, kind = divmod(_varint(file), 8)
        if kind not in (_VARINT, _SIZED, *_FIXED_SIZES) or not number:
            raise broken(f"byte {start:,} starts no field")
        value = 0 if kind in _FIXED_SIZES else _varint(file)
        stop = file.tell() + (value if kind == _SIZED else _FIXED_SIZES.get(kind, 0))
        if stop > end:
            raise broken(f"the field at byte {start:,} lacks its last {stop - end:,} bytes")
        if (number, kind) == (wanted, _SIZED):
            yield stop
            file.seek(stop)
        else:
            file.seek(start)
            others += file.read(stop - start)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise broken(f"the number at byte {file.tell():,} does not end")
