"""The table of `run --profile`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from tvmscript.cli.console import counted, say
from tvmscript.dumps.models import is_model
from tvmscript.ir.errors import Span
from tvmscript.runtime import num_threads

if TYPE_CHECKING:
    from tvmscript.backend.profiling import KernelTime


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 100 else 0}f} {unit}"


def print_profile(kernels: Sequence[KernelTime], file: str) -> None:
    if not kernels:
        return say("\nno kernel ran")
    nodes = None
    if is_model(file):
        from tvmscript.importers.onnx import node_names

        nodes = node_names(file)
    total = kernels[0]._replace(
        name="in all",
        calls=sum(kernel.calls for kernel in kernels),
        seconds=sum(kernel.seconds for kernel in kernels),
        operations=sum(kernel.operations for kernel in kernels),
        scratch=max(kernel.scratch for kernel in kernels),
    )
    width = max(len(kernel.name) for kernel in (*kernels, total))

    def row(kernel: KernelTime, origin: str = "") -> str:
        speed = f"{kernel.gflops:.1f}" if kernel.operations else "-"
        peak = f"{kernel.share_of_peak:.0%}" if kernel.share_of_peak else "-"
        return (
            f"{duration(kernel.seconds):>10} {kernel.seconds / total.seconds:6.1%}  {speed:>7}  "
            f"{peak:>4}  {_size(kernel.scratch):>8}  {kernel.calls:5}  "
            f"{kernel.name:{width}}  {origin}"
        ).rstrip()

    last = "lines" if nodes is None else "nodes"
    say(
        f"\n{'time':>10}  share  GFLOP/s  peak   scratch  calls  {'kernel':{width}}  {last}",
        bold=True,
    )
    for kernel in sorted(kernels, key=lambda kernel: -kernel.seconds):
        say(row(kernel, _lines(kernel.spans) if nodes is None else _nodes(kernel.variables, nodes)))
    say(row(total))
    if total.peak:
        threads = counted(num_threads(), "thread")
        say(f"peak: {total.peak / 1e9:.0f} GFLOP/s of float32, measured with {threads}")


def _size(count: int) -> str:
    unit, shift = ("MiB", 20) if count >= 10 << 20 else ("KiB", 10) if count >= 1024 else ("B", 0)
    return f"{count / (1 << shift):.0f} {unit}" if count else "-"


def _nodes(variables: Iterable[str], nodes: Mapping[str, str]) -> str:
    """The steps before a node's result have that result's name and a number."""
    found = (nodes.get(name) or nodes.get(re.sub(r"_\d+$", "", name), name) for name in variables)
    return ", ".join(dict.fromkeys(found))


def _lines(spans: Iterable[Span]) -> str:
    """Such as "12-15, 18"."""
    numbers = enumerate(sorted({span.line for span in spans}))
    runs = [[n for _, n in run] for _, run in groupby(numbers, lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
