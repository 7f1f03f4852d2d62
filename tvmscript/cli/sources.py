"""The files with TVMScript in the folders that a command is given."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SUFFIXES = (".py", ".ipynb", ".tvmscript", ".tvmscript.txt")
SIGN = re.compile(rb"ir_module|prim_func|R\.(?:function|macro)|T\.(?:macro|inline)|tvm\.?script")


class _Rules(NamedTuple):
    """The patterns of a .gitignore, which are relative to `folder`."""

    folder: Path
    patterns: GitIgnoreSpec


def source_files(paths: Iterable[str], sign: re.Pattern[bytes] = SIGN) -> list[str]:
    """Each file as it is given, and in each folder the files with a `sign` of TVMScript. Passed
    over are what git ignores, hidden folders, virtual environments, submodules and links to
    folders."""
    found: dict[str, None] = {}
    for path in paths:
        if os.path.isdir(path):
            real = Path(path).resolve()
            found |= dict.fromkeys(_files_in(path, real, _rules_above(real), sign))
        else:
            found[path] = None
    return list(found)


def _files_in(
    folder: str, real: Path, outer: list[_Rules], sign: re.Pattern[bytes]
) -> Iterator[str]:
    rules = outer + _rules(real, ".gitignore")
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path, inside = os.path.normpath(entry.path), real / entry.name
        if entry.is_dir(follow_symlinks=False):
            is_foreign = entry.name.startswith(".") or (inside / "pyvenv.cfg").exists()
            is_foreign |= (inside / ".git").exists() and _is_in_repository(real)
            if not (is_foreign or _is_ignored(inside, "/", rules)):
                yield from _files_in(path, inside, rules, sign)
        elif entry.name.endswith(SUFFIXES) and entry.is_file():
            is_ignored = _is_ignored(inside, "", rules)
            if not is_ignored and _mentions_tvmscript(inside, sign):
                yield path


def _is_in_repository(folder: Path) -> bool:
    return any((each / ".git").exists() for each in (folder, *folder.parents))


def _rules_above(folder: Path) -> list[_Rules]:
    """Those of the repository that `folder` is in, outermost first."""
    line = [folder, *folder.parents]
    top = next((at for at, each in enumerate(line) if (each / ".git").exists()), 0)
    above = [rules for each in line[top:0:-1] for rules in _rules(each, ".gitignore")]
    return _rules(line[top], ".git/info/exclude") + above


def _rules(folder: Path, name: str) -> list[_Rules]:
    if not (folder / name).is_file():
        return []
    from pathspec import GitIgnoreSpec

    patterns = GitIgnoreSpec([])
    for line in (folder / name).read_text("utf-8-sig", errors="surrogateescape").splitlines():
        with suppress(ValueError):  # Git too passes over a pattern that it cannot read.
            patterns += GitIgnoreSpec.from_lines([line])
    return [_Rules(folder, patterns)]


def _is_ignored(path: Path, slash: str, rules: list[_Rules]) -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.check_file(path.relative_to(folder).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return False


def _mentions_tvmscript(path: Path, sign: re.Pattern[bytes]) -> bool:
    try:
        return sign.search(path.read_bytes().replace(b"\0", b"")) is not None  # Also in UTF-16.
    except OSError:
        return True  # The command then says why it cannot be read.
