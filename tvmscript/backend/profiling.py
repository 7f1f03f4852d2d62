"""Timing each kernel of a running program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from tvmscript.arith import Analyzer, product
from tvmscript.ir import tir
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import Span
from tvmscript.ir.scalars import maximum
from tvmscript.ir.traversal import children, substitute, variables
from tvmscript.ir.types import Dim, as_dim, dim_expr
from tvmscript.tir.unblock import reads_memory

# A packed function that a timed program calls before a kernel, and after it with the number of its
# site, the operations that it did and the bytes of its scratch memory.
CLOCK = "tvmscript.clock"


class Site(NamedTuple):
    """A place where a program calls a kernel, and the bindings that the kernel stands for."""

    name: str
    spans: tuple[Span, ...]
    operators: tuple[str, ...]
    variables: tuple[str, ...]


class KernelTime(NamedTuple):
    """All calls from one site, in one run. `operations` counts those on floats, as written.

    `operators` are the calls that it came from, and `variables` the names of their results.
    `scratch` is the bytes of the buffers that each thread allocates within it. `peak` is the
    operations a second that the threads can do on float32, if that was measured.
    """

    name: str
    spans: tuple[Span, ...]
    calls: int
    seconds: float
    operations: int
    operators: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    scratch: int = 0
    peak: float | None = None

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9

    @property
    def share_of_peak(self) -> float | None:
        return self.operations / self.seconds / self.peak if self.peak else None


def scratch_bytes(kernel: tir.PrimFunc, sizes: Sequence[Var]) -> Dim:
    """The most that the buffers of one of our kernels take at a time, but for those in registers.
    `sizes` are its scalar arguments. A loop counts by its first turn, whose tile is full."""
    scalar_params = (param for param in kernel.params if not isinstance(param, Buffer))
    values: dict[Var, Expr] = dict(zip(scalar_params, sizes))

    def within(body: tir.Stmt) -> Dim:
        held: Dim = 0
        most: Dim = 0
        for stmt in tir.statements(body):
            if isinstance(stmt, tir.Bind) and stmt.var.dtype is INT64:
                values[stmt.var] = substitute(stmt.value, values, fold_constants=True)
            elif isinstance(stmt, tir.For):
                values[stmt.loop_var] = substitute(stmt.min, values, fold_constants=True)
            elif isinstance(stmt, tir.AllocBuffer) and stmt.buffer.dtype.lanes == 1:
                shape = substitute(stmt.buffer.shape, values, fold_constants=True)
                if not any(map(reads_memory, shape)) and {*sizes}.issuperset(variables(shape)):
                    held += product(map(as_dim, shape)) * stmt.buffer.dtype.itemsize
            inner = [within(part) for part in children(stmt) if isinstance(part, tir.Stmt)]
            for nested in inner or [0] * isinstance(stmt, tir.AllocBuffer):
                most = as_dim(facts.simplify(maximum(dim_expr(most), dim_expr(held + nested))))
        return most

    facts = Analyzer(sizes=True)
    return within(kernel.body)


def measure(run: Callable[[], object], sites: Sequence[Site], repeat: int) -> list[KernelTime]:
    """In the order of their first calls. Reading the clock adds about a microsecond to each."""
    import tvm_ffi

    started: list[float] = []
    events: list[tuple[int, float, int, int]] = []

    def clock(site: int | None = None, operations: int = 0, scratch: int = 0) -> None:
        now = perf_counter()
        if site is None:
            started.append(perf_counter())
        else:
            events.append((site, now - started.pop(), operations, scratch))

    tvm_ffi.register_global_func(CLOCK, clock, override=True)
    unused = [KernelTime(x.name, x.spans, 0, 0, 0, x.operators, x.variables) for x in sites]
    best: dict[int, KernelTime] = {}
    for _ in range(repeat):
        events.clear()
        run()
        totals: dict[int, KernelTime] = {}
        for site, seconds, operations, scratch in events:
            total = totals.get(site, unused[site])
            totals[site] = total._replace(
                calls=total.calls + 1,
                seconds=total.seconds + seconds,
                operations=total.operations + operations,
                scratch=max(total.scratch, scratch),
            )
        for site, total in totals.items():
            best[site] = min(best.get(site, total), total, key=lambda each: each.seconds)
    return list(best.values())
