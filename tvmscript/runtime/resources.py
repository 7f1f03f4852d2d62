"""The cores and the memory that this process may use, in a container too.

Compiled code runs without Python, so backend/c/resources.h asks the same questions.
"""

from __future__ import annotations

import ctypes
import math
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")  # Of the system's files.


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # Only Linux has these files, and it has those of the controllers that are on.
        return ""


def _numbers(path: Path) -> list[int]:
    """The numbers that a file starts with. "max" and -1 mean no limit, and give none."""
    return [int(word) for word in re.split(r"[^\d\s]", _read(path))[0].split()]


def _unescaped(path: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path))


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of our cgroups and of all that they are nested in, of both versions."""
    mounts = [line.split(" ") for line in _read(ROOT / "proc/self/mountinfo").splitlines()]
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, own = line.split(":", 2)
        for _, _, _, top, place, *_, system, _, options in mounts:
            if controllers:
                has_it = all(controller in each.split(",") for each in (controllers, options))
                is_its_mount = system == "cgroup" and has_it
            else:
                is_its_mount = system == "cgroup2"
            # A container's mount shows only the part of the tree from its `top` down.
            if is_its_mount and Path(own).is_relative_to(_unescaped(top)):
                inner = Path(own).relative_to(_unescaped(top))
                mount = ROOT / _unescaped(place).relative_to("/")
                yield from (mount / folder for folder in (inner, *inner.parents))


def usable_cores() -> int:
    """The cores that we may run on, but no more than a cgroup's quota can keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for folder in _cgroups("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in files for number in _numbers(folder / name)]:
            case [quota, period] if quota and period:
                cores = min(cores or 1, -(-quota // period))
    return cores or 1


def _held_bytes() -> int:
    """Our resident memory, without the pages that are mapped from files."""
    _, resident, shared, *_ = _numbers(ROOT / "proc/self/statm") or [0] * 3
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE") if resident else 0


def _free_bytes() -> float:
    found = re.search(r"MemAvailable:\s*(\d+)", _read(ROOT / "proc/meminfo"))
    free = int(found[1]) << 10 if found else math.inf
    for folder in _cgroups("memory"):
        for limit in _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes"):
            free = min(free, limit - _held_bytes())
    return free


class RecursionGuard:
    """Detects recursion that would use up the memory: since the calls got deep, the process has
    grown by a quarter of what was free. Reading that is slow, so it is done at intervals."""

    SHALLOW, SECONDS_BETWEEN_CHECKS = 4, 0.005

    def __init__(self) -> None:
        self._deepest, self._next_check = self.SHALLOW, 0.0
        self._most_bytes: float | None = None

    def is_runaway(self, depth: int) -> bool:
        if depth <= self._deepest:
            return False
        self._deepest, now = depth, time.monotonic()
        if now < self._next_check:
            return False
        is_first, self._next_check = not self._next_check, now + self.SECONDS_BETWEEN_CHECKS
        if is_first:
            return False
        if self._most_bytes is None:
            self._most_bytes = _held_bytes() + max(_free_bytes(), 0) / 4
        return _held_bytes() > self._most_bytes


def return_free_memory() -> None:
    """Give the system the pages of freed blocks, which glibc keeps if they are under 32 MiB."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
