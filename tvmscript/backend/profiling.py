"""Timing each kernel of a running program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from tvmscript.ir.errors import Span

# A packed function that a timed program calls before a kernel, and after it with the number of its
# site and the operations that it did.
CLOCK = "tvmscript.clock"


class Site(NamedTuple):
    """A place where a program calls a kernel, and the source that the kernel stands for."""

    name: str
    spans: tuple[Span, ...]


class KernelTime(NamedTuple):
    """All calls from one site, in one run. `operations` counts those on floats, as written."""

    name: str
    spans: tuple[Span, ...]
    calls: int
    seconds: float
    operations: int

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9


def measure(run: Callable[[], object], sites: Sequence[Site], repeat: int) -> list[KernelTime]:
    """In the order of their first calls. Reading the clock adds about a microsecond to each."""
    import tvm_ffi

    started: list[float] = []
    events: list[tuple[int, float, int]] = []

    def clock(site: int | None = None, operations: int = 0) -> None:
        now = perf_counter()
        if site is None:
            started.append(perf_counter())
        else:
            events.append((site, now - started.pop(), operations))

    tvm_ffi.register_global_func(CLOCK, clock, override=True)
    best: dict[int, KernelTime] = {}
    for _ in range(repeat):
        events.clear()
        run()
        totals: dict[int, KernelTime] = {}
        for site, seconds, operations in events:
            *_, calls, before, done = totals.get(site) or (0, 0.0, 0)
            totals[site] = KernelTime(*sites[site], calls + 1, before + seconds, done + operations)
        for site, total in totals.items():
            best[site] = min(best.get(site, total), total, key=lambda each: each.seconds)
    return list(best.values())
