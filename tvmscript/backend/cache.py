"""What compilers have made, kept on disk by the content that it was made from."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from tvmscript.runtime.files import cache_directory, replacing

# Each of 16 folders is held to its share of the limit, so that no build lists the whole cache.
MOST_BYTES = 1 << 30
_IN_USE = 60  # Seconds for which a file is safe, since another process may be about to load it.


@cache
def _fallback() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tvmscript-")


def _folder(name: str) -> Path:
    with suppress(OSError):
        (folder := cache_directory() / "builds" / name).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    return Path(_fallback().name)


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def cached(
    recipe: Iterable[str], suffixes: Sequence[str], make: Callable[..., object]
) -> list[Path]:
    """A file for each of `suffixes`. Unless they are there and whole, `make` writes them all."""
    key = _digest(part.encode(errors="backslashreplace") for part in recipe)
    checksum, *files = (_folder(key[0]) / f"{key}{suffix}" for suffix in (".sum", *suffixes))
    with suppress(OSError):
        if checksum.read_bytes() == _digest(map(Path.read_bytes, files)).encode():
            for path in (checksum, *files):
                path.touch()
            return files
    with ExitStack() as stack:
        new_checksum, *new_files = (
            stack.enter_context(replacing(path)) for path in (checksum, *files)
        )
        make(*new_files)
        new_checksum.write_bytes(_digest(map(Path.read_bytes, new_files)).encode())
    trim(checksum.parent, MOST_BYTES // 16, spared_for=_IN_USE)
    return files


def trim(folder: Path, most_bytes: int, least_size: int = 4096, spared_for: float = 0) -> None:
    """Remove the least recently used files, among them the scratch files of killed builds.
    Each counts as at least `least_size` bytes."""
    found = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            found.append((entry.stat().st_mtime, max(entry.stat().st_size, least_size), entry.path))
    excess = sum(size for _, size, _ in found) - most_bytes
    for used, size, path in sorted(found):
        if excess <= 0 or used > time.time() - spared_for:
            return
        with suppress(OSError):
            os.unlink(path)
        excess -= size
