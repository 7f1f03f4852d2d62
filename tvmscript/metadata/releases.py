"""TVM's releases. Inside the package one is its minor number: 25 stands for 0.25."""

from __future__ import annotations

import re

from tvmscript.ir.errors import IRError

OLDEST, LATEST = 19, 27
READ = range(OLDEST, LATEST + 1)
WRITTEN = range(25, LATEST + 1)
HEADER = "# TVMScript for TVM "  # With a release after it, the first line of a dump.


def minor_of(version: object) -> int | None:
    """25 for "0.25", "0.25.0.post1" or "0.25.dev0"."""
    found = re.match(r"0\.(\d{1,3})(?!\d)", version) if isinstance(version, str) else None
    return int(found[1]) if found else None


def release_named(dialect: str, known: range) -> int:
    """The release that a user calls `dialect`, which must be one of `known`."""
    release = minor_of(dialect)
    if release is None or release not in known:
        verb = "read" if known is READ else "write"
        hint = f'use a string from "0.{known[0]}" to "0.{known[-1]}"'
        raise IRError("unknown-dialect", f"cannot {verb} the dialect {dialect!r}", hint, "dialect")
    return release
