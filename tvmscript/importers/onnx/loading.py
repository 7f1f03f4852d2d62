"""An ONNX file as a module, from the cache if it has been imported before.

Importing the package `onnx` takes longer than all else on that way, so it is not imported here.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from tvmscript.backend import module_cache
from tvmscript.importers.onnx.wire import Pieces, is_large, read_pieces
from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.flat import NotFlatError, flattened, restored
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused


def load_onnx(path: str | os.PathLike[str], sizes: Mapping[str, int] = {}) -> IRModule:
    """The model in a file. `sizes` fixes free axes, by the names of their symbols. The attribute
    "output_names" of `main` has the model's own."""
    try:
        with collector_paused():
            return _loaded(Path(path), sizes)
    except IRError as error:
        error.message = f"{os.fspath(path)}: {error.message}"
        raise


def _loaded(path: Path, sizes: Mapping[str, int]) -> IRModule:
    pieces = read_pieces(path)
    entry = _Entry(pieces, sizes) if _may_be_cached() else None
    if entry and (module := entry.fetch()):
        return module
    from tvmscript.importers.onnx.files import parsed
    from tvmscript.importers.onnx.model import from_file

    file = parsed(pieces, path.parent)
    module = from_file(file, sizes)
    if entry and not file.external:  # The key says nothing of other files.
        entry.store(module)
    return module


def _may_be_cached() -> bool:
    table = sys.modules.get("tvmscript.importers.onnx.table")
    converters = (each.function for each in (table.CONVERTERS.values() if table else ()))
    is_ours = all(map(module_cache.is_ours, converters))
    return is_ours and module_cache.is_on()


class _Entry:
    """The module's table, the digests of its tensors, and those that are not in the file."""

    def __init__(self, pieces: Pieces, sizes: Mapping[str, int]) -> None:
        raws = [raw for _, raw in pieces.initializers if raw is not None]
        digests = module_cache.digests([raw.data for raw in raws])
        self._in_file = {digest: raw for digest, raw in zip(digests, raws) if is_large(raw)}
        self._by_place = {_place(raw): digest for digest, raw in zip(digests, raws)}
        self._key = module_cache.key_of(
            module_cache.installed("onnx"),
            sorted((name, repr(size)) for name, size in sizes.items()),
            [part is None or sha256(part).hexdigest() for part in (pieces.model, pieces.graph)],
            [(sha256(fields).hexdigest(), raw is None) for fields, raw in pieces.initializers],
            digests,
        )

    def fetch(self) -> IRModule | None:
        if (sections := module_cache.fetch(self._key)) is None:
            return None
        rows, digests, stored = json.loads(sections[0].tobytes())
        contents, pending = self._in_file | dict(zip(stored, sections[1:])), iter(digests)

        def tensor(shape: tuple[int, ...], dtype: DataType) -> TensorData:
            data = TensorData(shape, dtype, contents[digest := next(pending)].data.toreadonly())
            data.known_digest = digest
            return data

        return restored(rows, tensor)

    def store(self, module: IRModule) -> None:
        with suppress(NotFlatError):
            table = flattened(module)
            tensors = table.tensors
            for data in tensors:
                data.known_digest = self._by_place.get(_place(np.frombuffer(data.raw, np.uint8)))
            digests, stored = module_cache.tensor_digests(tensors), {}
            for data, digest in zip(tensors, digests):
                data.known_digest = digest
                if digest not in self._in_file:
                    stored[digest] = memoryview(data.raw)
            text = json.dumps([table.rows, digests, list(stored)], separators=(",", ":"))
            module_cache.store(self._key, [memoryview(text.encode()), *stored.values()])


def _place(raw: np.ndarray) -> tuple[int, int]:
    return raw.ctypes.data, raw.size
