"""Reading the .safetensors file beside a dump. No tensor is used before it is checked."""

from __future__ import annotations

import os
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from tvmscript.ir.data import StoredBytes, TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.metadata import weights_format as layout
from tvmscript.metadata.graphs import damaged, expect
from tvmscript.metadata.weights_format import FORMAT, SMALLEST_WEIGHT

# A file up to this size is read as it is opened, which is too quick to notice.
READ_AT_ONCE = 32 << 20
_BLOCK = 1 << 20
_HAS_PREAD = hasattr(os, "pread")  # Windows has none, and cannot replace a file that is open.


def _refusal(name: str, reason: str) -> IRError:
    hint = "a text and its weights file are saved, copied and moved together"
    return IRError("bad-weights", f"cannot use the weights in {name:.80}: {reason}", hint)


class _OpenFile:
    """Stays open until its last tensor is read or dropped, so it outlives a rename or a removal.

    It is read and not mapped: a map changes with the file, and kills the process if that shrinks.
    """

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        # It is left open at exit, when another handler may yet save the module.
        weakref.finalize(self, file.close).atexit = False
        _OPEN_FILES.add(weakref.ref(self, _OPEN_FILES.discard))

    def read(self, start: int, size: int) -> bytes:
        if _HAS_PREAD:  # It has no position for threads or forked processes to share.
            return os.pread(self.file.fileno(), size, start)
        self.file.seek(start)
        return self.file.read(size)


_OPEN_FILES: set[weakref.ref[_OpenFile]] = set()


def detach_readers(path: Path) -> None:
    """The file at `path` is about to change in place. Modules that still need it get a copy."""
    from tempfile import TemporaryFile

    held = [each for reference in list(_OPEN_FILES) if (each := reference())]
    files = [each.file for each in held if not each.file.closed]
    readers = [file for file in files if os.path.samestat(os.fstat(file.fileno()), path.stat())]
    if readers:
        with path.open("rb") as original, TemporaryFile(dir=path.parent) as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            for file in readers:
                os.dup2(copy.fileno(), file.fileno(), inheritable=False)


class _Weight(StoredBytes):
    def __init__(self, file: _OpenFile, name: str, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end
        self.digest = name.partition("-")[0]

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(len(self))
        try:
            return self._file.read(self._start + start, stop - start)
        except OSError as error:
            raise _refusal(self._file.name, str(error.strerror)) from None

    def blocks(self) -> Iterator[bytes]:
        seen = sha256()
        for start in range(0, len(self), _BLOCK):
            seen.update(block := self[start : start + _BLOCK])
            yield block
        if seen.hexdigest()[: layout.DIGITS] != self.digest:
            raise _refusal(self._file.name, f"{self.digest:.40} has changed since it was saved")


class WeightsFile:
    """The weights that the text at `dump` describes. With `verify`, each is read at once."""

    def __init__(
        self, dump: str | os.PathLike[str] | None, description: object, verify: bool = False
    ) -> None:
        about = expect(description, dict, "the description of the weights")
        if about.get("format") != FORMAT:
            message = f"the weights are in format {about.get('format')!r:.20}, not {FORMAT}"
            raise IRError("bad-weights", message, "a later tvmscript may have written them")
        name = expect(about.get("file"), str, "the name of the weights file")
        identity = expect(about.get("id"), str, "the id of the weights")
        if not re.fullmatch(r"[^/\\\0]+\.safetensors", name) or not identity.isalnum():
            raise _refusal(name, "only a .safetensors file in the dump's own folder is opened")
        if dump is None:
            hint = "open the file with tvmscript.load"
            raise IRError("needs-file", f"this text keeps its weights in {name:.80}", hint)
        path = layout.locate(Path(os.path.realpath(dump)), name, identity)
        self._name = path.name
        self._tensors: dict[str, TensorData] = {}
        try:
            with ExitStack() as on_failure:
                file = on_failure.enter_context(layout.open_plain(path))
                size = self._index(_OpenFile(file, path.name), identity)
                if layout.samples(list(self._weights.values())) != about.get("samples"):
                    raise ValueError("it has changed since it was saved")
                on_failure.pop_all()
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "message", error)
            raise _refusal(path.name, str(reason)) from None
        self._reads_at_once = verify or size <= READ_AT_ONCE or not _HAS_PREAD

    def _index(self, opened: _OpenFile, identity: str) -> int:
        """Find each tensor's place, and give the size of them all."""
        self._entries = layout.header_of(opened.file)
        if self._entries.pop("__metadata__").get("id") != identity:
            raise ValueError("it is not the file that was saved with this text")
        base, stop = opened.file.tell(), 0
        self._weights: dict[str, _Weight] = {}
        for (start, end), name in sorted((e["data_offsets"], n) for n, e in self._entries.items()):
            if start != stop or end - start < SMALLEST_WEIGHT:
                raise ValueError("its tensors overlap, or have gaps between them")
            self._weights[name], stop = _Weight(opened, name, base + start, base + end), end
        if base + stop != os.fstat(opened.file.fileno()).st_size:
            raise ValueError("it is cut short, or has grown")
        return stop

    def tensor(self, reference: dict[str, object]) -> TensorData:
        name = expect(reference.get("name"), str, "a weight's name")
        dtype = DataType(expect(reference.get("dtype"), str, "a weight's dtype"))
        shape = [expect(n, int, "a size") for n in expect(reference.get("shape"), list, "a shape")]
        entry = self._entries.get(name)
        if entry is None:
            raise damaged(f"there is no weight called {name!r:.40}")
        if any(entry.get(key) != value for key, value in layout.stored_as(dtype, shape).items()):
            raise _refusal(self._name, f"{name} is not a {dtype} tensor of shape {tuple(shape)}")
        data = self._tensors.get(name)
        if data is None or data.dtype is not dtype:  # Tied weights are read and held once.
            weight = self._weights[name]
            content = weight.read() if self._reads_at_once else weight
            data = self._tensors[name] = TensorData(tuple(shape), dtype, content)
        return data
