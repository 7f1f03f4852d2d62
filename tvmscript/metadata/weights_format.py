"""The layout of the .safetensors file beside a dump, and how a dump finds its own.

The library for the format copies each tensor on the way in and out, so we read and write it
ourselves: the length of a JSON header, the header, then the tensors' bytes.
"""

from __future__ import annotations

import json
import math
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from tvmscript.ir.data import StoredBytes
from tvmscript.ir.dtype import DataType
from tvmscript.metadata.graphs import expect
from tvmscript.runtime.files import SCRATCH_PREFIX

Content: TypeAlias = bytes | memoryview | StoredBytes
FORMAT = 1
SMALLEST_WEIGHT = 256  # Bytes. A reference to less would be as long as the tensor.
DIGITS = 32  # Of a digest.
_MOST_SAMPLED, _MAX_HEADER = 64, 100_000_000
# Any other dtype is stored as bytes, with one more axis.
DTYPES = {
    "bool": "BOOL", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
    **{f"{kind}{n}": f"{kind[0].upper()}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)},
    **{f"float{n}": f"F{n}" for n in (16, 32, 64)},
}  # fmt: skip


def digest(content: Content) -> str:
    if isinstance(content, StoredBytes):
        return content.digest
    return sha256(content).hexdigest()[:DIGITS]


def samples(tensors: Sequence[Content]) -> str:
    """The digest of the start, the middle and the end of some of `tensors`, which are in the
    file's order. They are few, because each may cost a cold disk a seek."""
    seen = sha256()
    for tensor in tensors[:: -math.ceil(len(tensors) / _MOST_SAMPLED)]:
        last = len(tensor) - SMALLEST_WEIGHT
        for start in (0, last // 2, last):
            seen.update(tensor[start : start + SMALLEST_WEIGHT])
    return seen.hexdigest()[:DIGITS]


def stored_as(dtype: DataType, shape: Sequence[int]) -> dict[str, object]:
    if dtype in DTYPES:
        return {"dtype": DTYPES[dtype], "shape": list(shape)}
    return {"dtype": "U8", "shape": [*shape, dtype.itemsize]}


def pending(path: Path, identity: str) -> Path:
    """Where the weights with that id wait while the text is being replaced."""
    return path.with_name(f".{path.name}.{identity}")


def open_plain(path: Path) -> BinaryIO:
    """A plain file: no link, which could lead anywhere, and no pipe, which could block."""
    if not stat.S_ISREG(path.lstat().st_mode):
        raise ValueError("it is a link, or not a plain file")
    no_link = getattr(os, "O_NOFOLLOW", 0)
    return open(path, "rb", 0, opener=lambda name, flags: os.open(name, flags | no_link))


def header_of(file: BinaryIO) -> dict[str, Any]:
    length = int.from_bytes(file.read(8), "little")
    if not 0 < length <= min(_MAX_HEADER, os.fstat(file.fileno()).st_size - 8):
        raise ValueError("it does not begin as a safetensors file does")
    header = expect(json.loads(file.read(length)), dict, "its header")
    expect(header.setdefault("__metadata__", {}), dict, "its description")
    return header


def about(path: Path) -> dict[str, object]:
    """The `__metadata__` of the weights file at `path`; empty if it is not such a file."""
    with suppress(OSError, ValueError, RecursionError), open_plain(path) as file:
        return header_of(file)["__metadata__"]
    return {}


def locate(dump: Path, name: str, identity: str) -> Path:
    """The weights of the text at `dump`, which were called `name` when it was saved.

    A text that was copied or renamed with its weights still has that name in it, so the file is
    known by its id. If no file has that id, the result is the named one, for error messages.
    """
    named = dump.with_name(name)

    def candidates() -> Iterator[Path]:
        if about(named).get("dump") != dump.name:
            yield dump.with_name(f"{dump.stem}.safetensors")
        yield from (named, pending(named, identity))
        with suppress(OSError):
            for other in sorted(os.listdir(dump.parent)):
                if ".safetensors" in other and not re.match(SCRATCH_PREFIX, other):
                    yield dump.with_name(other)

    return next((path for path in candidates() if about(path).get("id") == identity), named)
