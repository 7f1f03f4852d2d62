"""Where we keep what can be made again, and how we write files."""

from __future__ import annotations

import errno
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tvmscript.ir.errors import IRError
from tvmscript.runtime.cache_location import cache_location

PathLike: TypeAlias = str | os.PathLike[str]
SCRATCH_PREFIX = r"\.[0-9a-f]{12}\."  # Starts a file's name until it is written in full.
_WEIGHTS_HEADER = re.compile(rb'(?s).{8}\{"__metadata__": ?\{[^}]*"format": ?"tvmscript \d')
_SCRIPT = re.compile(r"(?m)^[ \t]*@[\w.]*\b(?:ir_module|function|prim_func)\b|^metadata = tvm\.")
_DESCRIPTOR = re.compile(r"(?:/proc/(\d+)|/dev)/fd/(\d+)")
_MOST_LINKS = 40  # As many as Linux follows.


def cache_directory() -> Path:
    return Path(cache_location())


def descriptor_of(path: PathLike) -> int | None:
    """The open file of this process that a path such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        found = _DESCRIPTOR.fullmatch(os.path.join(os.path.realpath(folder), name))
        if found and found[1] in (None, str(os.getpid())):
            return int(found[2])
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_stream(path: PathLike) -> bool:
    """Whether `path` is a pipe, a device or an open file: written into, and never replaced."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or descriptor_of(path) is not None


def check_output(
    path: PathLike, inputs: Iterable[PathLike | int] = (), hint: str | None = None
) -> None:
    """Refuse to write over a dump's weights, or over one of `inputs` under any of its names.

    An input is a path or a file descriptor.
    """
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    if not os.path.isfile(path):
        return
    for source in inputs:
        with suppress(OSError):
            if os.path.samestat(os.stat(source), os.stat(path)):
                name = "the input" if isinstance(source, int) else f"the input {source}"
                message = f"writing {path} would replace {name}"
                raise IRError("output-is-input", message, hint or "choose another output")
    with suppress(OSError), open(path, "rb") as file:
        if _WEIGHTS_HEADER.match(file.read(1 << 12)):
            message = f"writing {path} would replace the weights of a dump"
            raise IRError("output-is-input", message, "choose another output, or delete the file")


def _is_script(path: PathLike) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        data = file.read(1 << 20)
        text = data.decode(json.detect_encoding(data), "ignore")
        return "\0" not in text and _SCRIPT.search(text) is not None
    return False


@contextmanager
def replacing(path: PathLike, is_text: bool = False) -> Iterator[Path]:
    """A scratch path to write to, whose content goes to `path` only if all goes well.

    A module does not know which file it came from, so only text may replace any script.
    """
    check_output(path)
    if not is_text and os.path.isfile(path) and _is_script(path):
        message = f"writing {path} would replace a script"
        raise IRError("output-is-input", message, "choose another output, or delete the file")
    if not is_stream(path):
        target = Path(os.path.realpath(path))
        with scratch_for(target) as scratch:
            if target.exists():  # It may be private, and its mode is handed on only at the end.
                scratch.touch(0o600)
            yield scratch
            install(scratch, target)
        return
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as folder:
        yield (scratch := Path(folder, Path(path).name))
        # Opening a descriptor's file again would lose its position, and what `>>` is to keep.
        descriptor = descriptor_of(path)
        stream = open(path if descriptor is None else os.dup(descriptor), "wb")  # noqa: SIM115
        with stream, scratch.open("rb") as content:
            shutil.copyfileobj(content, stream)


@contextmanager
def scratch_for(target: Path) -> Iterator[Path]:
    """A free name beside `target`, which is free again after the block."""
    # The end of the name has its suffix, and the whole of a long one would not fit.
    scratch = target.with_name(f".{os.urandom(6).hex()}.{target.name[-50:]}")
    try:
        yield scratch
    finally:
        finish(lambda: scratch.unlink(missing_ok=True))


def remove_scratch_of(target: Path) -> None:
    """Remove what writers of `target` left when they were killed. None may be at work."""
    for name in os.listdir(target.parent):
        if len(target.name) < 50 and re.fullmatch(SCRATCH_PREFIX + re.escape(target.name), name):
            target.with_name(name).unlink(missing_ok=True)


def finish(step: Callable[[], object]) -> None:
    """Run a step that can be repeated to its end, even if Ctrl-C arrives in the middle of it."""
    try:
        step()
    except KeyboardInterrupt:
        step()
        raise


def inherit(file: Path, model: Path) -> bool:
    """Give `file` the mode, attributes and owner of `model`. Says whether we may give the last."""
    wanted, found = model.stat(), file.stat()
    with suppress(OSError):
        if (wanted.st_uid, wanted.st_gid) != (found.st_uid, found.st_gid):
            os.chown(file, wanted.st_uid, wanted.st_gid)
    shutil.copystat(model, file)
    os.utime(file)
    return (wanted.st_uid, wanted.st_gid) == (file.stat().st_uid, file.stat().st_gid)


def install(
    new: Path,
    target: Path,
    keeps_links: bool = True,
    before_overwriting: Callable[[], None] = lambda: None,
) -> None:
    """Move `new` to `target`, which keeps its owner, mode and hard links, and is always whole."""
    try:
        old = target.stat()
    except FileNotFoundError:
        new.replace(target)
        return
    if inherit(new, target) and not (keeps_links and old.st_nlink > 1):
        new.replace(target)
        return
    # Only the old inode has the other names, or the owner. `new` stands in while it is rewritten.
    target.open("r+b").close()
    before_overwriting()
    with scratch_for(target) as original:

        def rewrite() -> None:
            if new.exists():
                if not original.exists():
                    os.link(target, original)
                new.replace(target)
            if original.exists():
                shutil.copyfile(target, original)
                original.replace(target)

        finish(rewrite)


def exclusively(target: Path, action: Callable[[], None]) -> None:
    """Call `action` while no other thread or process is in this function for `target`.

    It is no context manager, because Ctrl-C on the way into or out of one would keep the lock.
    """
    if not os.access(target.parent, os.W_OK):  # Or the error would name the lock.
        code = errno.EACCES if target.parent.exists() else errno.ENOENT
        raise OSError(code, os.strerror(code), str(target))
    if os.name != "posix":
        return action()
    import fcntl

    lock = target.with_name(f".{target.name[-50:]}.lock")
    opened: list[BinaryIO] = []

    def acquire(how: int) -> bool:
        opened.append(file := lock.open("ab"))
        try:
            fcntl.flock(file, how)
            return os.path.samestat(os.fstat(file.fileno()), lock.stat())
        except (BlockingIOError, FileNotFoundError):  # It is held, or its holder has removed it.
            return False
        except OSError:  # Some network file systems have no locks.
            return True

    def close() -> None:
        for file in opened:
            with suppress(OSError, ValueError), file:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough after a fork.

    def release() -> None:
        close()
        with suppress(OSError):
            if acquire(fcntl.LOCK_EX | fcntl.LOCK_NB):  # Only its holder may remove it.
                lock.unlink()
        close()

    try:
        while not acquire(fcntl.LOCK_EX):
            close()
        action()
        release()
    except BaseException:
        finish(release)
        raise
