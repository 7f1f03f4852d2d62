"""Whole modules, imported or lowered, kept on disk so that another process can skip that work.

An entry is a file of sections, which are only ever data. It is read into memory and checked there,
so nothing that happens to the file can change a module that is loaded.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np

from tvmscript.backend.c.weights import aligned_bytes
from tvmscript.backend.cache import trim
from tvmscript.ir.data import TensorData
from tvmscript.ir.flat import NotFlatError, flattened
from tvmscript.ir.module import IRModule
from tvmscript.ops.declaration import DECLARED
from tvmscript.runtime.cache_location import LOADED_AT
from tvmscript.runtime.files import cache_directory, scratch_for
from tvmscript.runtime.resources import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_MEBIBYTES = 4096
_MOST_ENTRIES = 1024  # Each new one lists the others.
_CHUNK = 1 << 22  # Bytes that one thread checks at a time.
_LARGE = 1 << 16
_LONGEST_HEADER = 1 << 24
_PACKAGE = Path(__file__).parent.parent


def most_bytes() -> int:
    """The size of the cache. With 0 it is off."""
    chosen = os.environ.get("TVMSCRIPT_MODULE_CACHE") or str(_MEBIBYTES)
    if not chosen.isdecimal():
        raise ValueError(f"$TVMSCRIPT_MODULE_CACHE is a number of MiB, not {chosen!r}")
    return int(chosen) << 20


def _has_room(size: int) -> bool:
    return size <= most_bytes() // 2


def is_on() -> bool:
    """A user's function may depend on anything, so no key can stand for one that changes ours."""
    ours = (each for each in DECLARED.values() if is_ours(each.rule))
    functions = (function for each in ours for function in (each.lower, each.evaluate) if function)
    return most_bytes() > 0 and all(map(is_ours, functions))


def is_ours(function: Callable[..., object]) -> bool:
    """Whether `function` is of this package, or is built into Python or NumPy."""
    scope = getattr(getattr(function, "func", function), "__globals__", None)  # Also of a partial.
    name = scope.get("__name__", "") if scope else getattr(function, "__module__", "")
    return str(name).partition(".")[0] in ("tvmscript", "numpy", "builtins", "_operator")


def _on_all_cores(work: Callable[[T], R], items: Iterable[T], size: int) -> list[R]:
    """For hashing `size` bytes, which releases the GIL. The caller makes `items` meanwhile."""
    if size <= _CHUNK:
        return [work(item) for item in items]
    with ThreadPoolExecutor(usable_cores()) as workers:
        return list(workers.map(work, items))


# Keys


def _source_files(folder: str | Path = _PACKAGE) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".h")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _source_files(entry.path)


def installed(package: str) -> str:
    """What tells one installation of a package from another, without importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return ""
    status = os.stat(spec.origin)
    return f"{spec.origin} {status.st_size} {status.st_ctime_ns}"


@cache
def _own_code() -> str:
    """A digest of this package, and of what computes constants for it."""
    seen = sha256(repr([sys.version, *map(installed, ("numpy", "ml_dtypes"))]).encode())
    for path in _source_files():
        with open(path, "rb", buffering=0) as file:
            seen.update(file.read())
    return seen.hexdigest()


def _is_code_unchanged() -> bool:
    """Whether the files that `_own_code` reads are those that this process runs."""
    return all(os.stat(path).st_ctime < LOADED_AT for path in _source_files())


def _digest(content: bytes | memoryview) -> str:
    return sha256(content).hexdigest()


def digests(contents: Sequence[bytes | memoryview]) -> list[str]:
    """The SHA-256 of each. Handing a small one to a thread would take longer than hashing it."""
    large = [each for each in contents if len(each) >= _LARGE]
    found = iter(_on_all_cores(_digest, large, sum(map(len, large))))
    return [next(found) if len(each) >= _LARGE else _digest(each) for each in contents]


def tensor_digests(tensors: Sequence[TensorData]) -> list[str]:
    found = iter(digests([data.raw for data in tensors if not data.known_digest]))
    return [data.known_digest or next(found) for data in tensors]


def module_key(module: IRModule, *settings: object) -> str | None:
    """The key for `module` with its weights, unless it is too large to keep, or has operators or
    nodes of a user's own."""
    try:
        table = flattened((module, settings))
    except NotFlatError:
        return None
    if not _has_room(sum(len(data.content) for data in table.tensors)):
        return None
    foreign = {each.op.name for each in DECLARED.values() if not is_ours(each.rule)}
    if not foreign.isdisjoint(row for row in table.rows if type(row) is str):
        return None
    return key_of(table.rows, tensor_digests(table.tensors))


def key_of(*parts: object) -> str:
    """The key for what this release makes of `parts`, which JSON can hold."""
    return sha256(json.dumps([_own_code(), parts]).encode()).hexdigest()


# Entries


def _path(key: str) -> Path:
    return cache_directory() / "modules" / key


def _chunks(sections: Iterable[memoryview]) -> list[memoryview]:
    return [each[at : at + _CHUNK] for each in sections for at in range(0, len(each), _CHUNK)]


def _checksum(key: str, sizes: list[int], chunks: Iterable[memoryview]) -> str:
    return key_of(key, sizes, _on_all_cores(_digest, chunks, sum(sizes)))


def fetch(key: str) -> list[np.ndarray] | None:
    """The sections of an entry as aligned bytes, if it is there and whole."""
    with suppress(OSError, ValueError), _path(key).open("rb") as file:
        checksum, *listed = file.readline(_LONGEST_HEADER).decode().split()
        sizes, start = [int(size) for size in listed], file.tell()
        if start + sum(map(abs, sizes)) != os.fstat(file.fileno()).st_size:
            return None
        sections = [aligned_bytes(size) for size in sizes]

        def filled(chunk: memoryview) -> memoryview:
            file.readinto(chunk)
            return chunk

        if checksum == _checksum(key, sizes, map(filled, _chunks(each.data for each in sections))):
            with suppress(OSError):
                os.utime(_path(key))
            return sections
    return None


def store(key: str, sections: Sequence[memoryview]) -> None:
    """Keep an entry, if there is room. Other processes see all of it or nothing."""
    sizes, path = [len(section) for section in sections], _path(key)
    with suppress(OSError):
        if not (_has_room(sum(sizes)) and _is_code_unchanged()):
            return
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # Weights may be private.
        header = " ".join([_checksum(key, sizes, _chunks(sections)), *map(str, sizes)])
        with scratch_for(path) as scratch:
            with scratch.open("wb") as file:
                file.writelines([f"{header}\n".encode(), *sections])
            scratch.replace(path)
        trim(path.parent, most_bytes(), least_size=most_bytes() // _MOST_ENTRIES)
