"""The .safetensors file beside a dump, which holds its large tensors.

The library for the format copies each tensor on the way in and out, so we write the format
ourselves and map it: the length of a JSON header, the header, then the tensors' bytes.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from tvmscript.ir.data import TensorData
from tvmscript.ir.dtype import DataType
from tvmscript.ir.errors import IRError
from tvmscript.metadata.graphs import damaged, expect
from tvmscript.runtime.files import replacing

T = TypeVar("T")
FORMAT = 1
SMALLEST_WEIGHT = 256  # Bytes. A reference to less would be as long as the tensor.
# A file up to this size is checked in full whenever it is opened; a larger one by samples.
CHECKED_IN_FULL = 32 << 20
_MOST_SAMPLED, _MAX_HEADER, _DIGITS = 64, 100_000_000, 32
# Any other dtype is stored as bytes, with one more axis.
_DTYPES = {
    "bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
    **{f"{kind}{n}": f"{kind[0].upper()}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"float{n}": f"F{n}" for n in (16, 32, 64)},
}  # fmt: skip


def _digest(content: Any) -> str:
    return sha256(content).hexdigest()[:_DIGITS]


def _samples(tensors: Sequence[T], size_of: Callable[[T], int], read: Callable[..., Any]) -> str:
    """The digest of the start, the middle and the end of some of `tensors`, which are in the
    file's order. They are few, because each may cost a cold disk a seek."""
    seen = sha256()
    for tensor in tensors[:: -math.ceil(len(tensors) / _MOST_SAMPLED)]:
        last = size_of(tensor) - SMALLEST_WEIGHT
        for start in (0, last // 2, last):
            seen.update(read(tensor, start, start + SMALLEST_WEIGHT))
    return seen.hexdigest()[:_DIGITS]


def _stored_as(dtype: DataType, shape: Any) -> dict[str, Any]:
    if dtype in _DTYPES:
        return {"dtype": _DTYPES[dtype], "shape": list(shape)}
    return {"dtype": "U8", "shape": [*shape, dtype.itemsize]}


def _set_aside(path: Path, identity: str) -> Path:
    """Where a weights file waits while the text that refers to it is being replaced."""
    return path.with_name(f".{path.name}.{identity}")


def _open(path: Path) -> BinaryIO:
    """A plain file: no link, which could lead anywhere, and no pipe, which could block."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError("it is a link, or not a plain file")
    no_link = getattr(os, "O_NOFOLLOW", 0)
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | no_link))


def _header_of(file: BinaryIO) -> dict[str, Any]:
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= min(_MAX_HEADER, os.fstat(file.fileno()).st_size - 8):
        raise ValueError("it does not begin as a safetensors file does")
    header = expect(json.loads(file.read(length)), dict, "its header")
    expect(header.setdefault("__metadata__", {}), dict, "its description")
    return header


def _about(path: Path) -> dict[str, Any]:
    """What a weights file says of itself, if it is one."""
    with suppress(OSError, ValueError, RecursionError), _open(path) as file:
        return _header_of(file)["__metadata__"]
    return {}


class WeightsFile:
    """The weights that the text at `dump` describes, mapped but not read."""

    def __init__(self, dump: Any, description: Any, verify: bool = False) -> None:
        about = expect(description, dict, "the description of the weights")
        if about.get("format") != FORMAT:
            message = f"the weights are in format {about.get('format')!r:.20}, not {FORMAT}"
            raise IRError("bad-weights", message, "a later tvmscript may have written them")
        name = self._name = expect(about.get("file"), str, "the name of the weights file")
        identity = expect(about.get("id"), str, "the id of the weights")
        if not re.fullmatch(r"[^/\\\0]+\.safetensors", name) or not identity.isalnum():
            raise self._refusal("only a .safetensors file in the dump's own folder is opened")
        if dump is None:
            hint = "open the file with tvmscript.load"
            raise IRError("needs-file", f"this text keeps its weights in {name:.80}", hint)
        path = Path(os.path.realpath(dump)).with_name(name)
        if _about(path).get("id") != identity and os.path.lexists(_set_aside(path, identity)):
            path = _set_aside(path, identity)  # A save was cut short.
        try:
            with _open(path) as file:
                self._map(file, identity, about.get("samples"))
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            reason = getattr(error, "strerror", None) or getattr(error, "message", error)
            raise self._refusal(str(reason)) from None
        self._checks_all = verify or len(self._bytes) <= CHECKED_IN_FULL

    def _map(self, file: BinaryIO, identity: str, samples: Any) -> None:
        self._entries = _header_of(file)
        if self._entries.pop("__metadata__").get("id") != identity:
            raise ValueError("it is not the file that was saved with this text")
        base, stop = file.tell(), 0
        places = sorted(entry["data_offsets"] for entry in self._entries.values())
        for start, end in places:
            if start != stop or end - start < SMALLEST_WEIGHT:
                raise ValueError("its tensors overlap, or have gaps between them")
            stop = end
        if base + stop != os.fstat(file.fileno()).st_size:
            raise ValueError("it is cut short, or has grown")

        def read(place: list[int], start: int, end: int) -> bytes:
            file.seek(base + place[0] + start)  # Through the map, a sample would load many pages.
            return file.read(end - start)

        if _samples(places, lambda place: place[1] - place[0], read) != samples:
            raise ValueError("it has changed since it was saved")
        self._bytes = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[base:]

    def _refusal(self, reason: str) -> IRError:
        hint = "a text and its weights file are saved, copied and moved together"
        return IRError("bad-weights", f"cannot use the weights in {self._name:.80}: {reason}", hint)

    def tensor(self, reference: dict[str, Any]) -> TensorData:
        name = expect(reference.get("name"), str, "a weight's name")
        dtype = DataType(expect(reference.get("dtype"), str, "a weight's dtype"))
        shape = [expect(n, int, "a size") for n in expect(reference.get("shape"), list, "a shape")]
        entry = self._entries.get(name)
        if entry is None:
            raise damaged(f"there is no weight called {name!r:.40}")
        if any(entry.get(key) != value for key, value in _stored_as(dtype, shape).items()):
            raise self._refusal(f"{name} is not a {dtype} tensor of shape {tuple(shape)}")
        raw = self._bytes[slice(*entry["data_offsets"])]
        if self._checks_all and _digest(raw) != name.partition("-")[0]:
            raise self._refusal(f"{name} has changed since it was saved")
        return TensorData(tuple(shape), dtype, raw)


class WeightsWriter:
    """Collects the large tensors of the text that is to be at `dump`."""

    def __init__(self, dump: Path) -> None:
        self.dump = Path(os.path.realpath(dump))
        self.path = self._free_path()
        self._tensors: dict[str, TensorData] = {}

    def __bool__(self) -> bool:
        return bool(self._tensors)

    def _free_path(self) -> Path:
        """`model.safetensors` for `model.py`, unless that would overwrite another's weights."""
        opening = b""
        with suppress(OSError), self.dump.open("rb") as file:
            opening = file.read(1 << 12)
        stems = (f"{self.dump.stem}-{n}" if n > 1 else self.dump.stem for n in count(1))
        for path in (self.dump.with_name(f"{stem}.safetensors") for stem in stems):
            is_in_use = json.dumps(path.name).replace("\\", "\\\\").encode() in opening
            is_ours = is_in_use and _about(path).get("dump") == self.dump.name
            if is_ours or not (os.path.lexists(path) or path == self.dump):
                break
        return path

    def take(self, data: TensorData) -> dict[str, Any] | None:
        """What the text is to say of `data`, unless that is small enough to stay there.

        A tensor is named by the digest of its bytes, so equal ones are stored once.
        """
        if len(data.raw) < SMALLEST_WEIGHT:
            return None
        digest = _digest(data.raw)
        for name in (f"{digest}-{n}" if n > 1 else digest for n in count(1)):
            known = self._tensors.setdefault(name, data)
            if (known.dtype, known.shape) == (data.dtype, data.shape):
                break
        return {"name": name, "dtype": data.dtype, "shape": data.shape}

    def _in_order(self) -> list[tuple[str, TensorData]]:
        """The format allows no gaps, so the sizes that keep most alignment come first."""
        return sorted(self._tensors.items(), key=lambda item: -math.gcd(len(item[1].raw), 64))

    def _identity(self) -> str:
        return _digest(repr([(n, t.dtype, t.shape) for n, t in self._in_order()]).encode())

    def description(self) -> dict[str, Any]:
        contents = [data.raw for _, data in self._in_order()]
        samples = _samples(contents, len, lambda raw, start, end: raw[start:end])
        return {
            "format": FORMAT,
            "file": self.path.name,
            "id": self._identity(),
            "samples": samples,
        }

    def write(self, file: BinaryIO) -> None:
        about = {"format": f"tvmscript {FORMAT}", "id": self._identity(), "dump": self.dump.name}
        header: dict[str, Any] = {"__metadata__": about}
        offset = 0
        for name, data in self._in_order():
            place = {"data_offsets": [offset, offset := offset + len(data.raw)]}
            header[name] = _stored_as(data.dtype, data.shape) | place
        encoded = json.dumps(header).encode()
        encoded += b" " * (-(8 + len(encoded)) % 64)
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        file.writelines(data.raw for _, data in self._in_order())

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Put the file in place. Until the block has replaced the text, the old text still finds
        its own weights, even if the process dies. Files are renamed, never changed, so whoever
        has one mapped keeps it."""
        earlier = _about(self.path).get("id")
        aside = _set_aside(self.path, earlier) if str(earlier).isalnum() and earlier else None
        is_moved = is_placed = False
        try:
            with replacing(self.path) as scratch:
                with scratch.open("wb") as file:
                    self.write(file)
                if aside:
                    scratch.chmod(self.path.stat().st_mode)
                    self.path.replace(aside)
                    is_moved = True
            is_placed = True
            yield
        except BaseException:
            if aside and is_moved:
                aside.replace(self.path)
            elif is_placed:
                self.path.unlink()
            raise
        for path in self.path.parent.iterdir():
            if re.fullmatch(rf"\.{re.escape(self.path.name)}\.[0-9a-f]{{{_DIGITS}}}", path.name):
                path.unlink()
