"""How fast this machine multiplies and adds float32, measured by a loop that touches no memory."""

from __future__ import annotations

from timeit import repeat

import numpy as np

from tvmscript.backend.c.program import Program
from tvmscript.backend.cpu.artifacts import Artifact
from tvmscript.backend.cpu.builds import Build
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.lanes import vector_at
from tvmscript.backend.cpu.library import NativeModule
from tvmscript.backend.cpu.toolchain import Toolchain
from tvmscript.ir import prim
from tvmscript.ir.dtype import FLOAT32
from tvmscript.ir.module import IRModule
from tvmscript.ir.tir import ForKind, PrimFunc
from tvmscript.ir.types import dim_expr
from tvmscript.runtime.threads import num_threads
from tvmscript.tir.access import new_buffer
from tvmscript.tir.builder import Builder

_CHAINS = 12  # Enough to hide the latency of a multiply-add, and few enough for 16 registers.
_STEPS = 1 << 15
_TASKS_PER_THREAD = 16


def _kernel(tasks: int, lanes: int) -> PrimFunc:
    data, b = new_buffer("data", [dim_expr(tasks * _CHAINS * lanes)], FLOAT32), Builder()
    with b.loop(tasks, "task", ForKind.PARALLEL) as task:
        places = [vector_at(data[(task * _CHAINS + at) * lanes], lanes) for at in range(_CHAINS)]
        sums, factor = b.allocate("sums", [_CHAINS], places[0].dtype), b.bind("factor", places[0])
        for at, place in enumerate(places):
            b.store(sums[at], place)
        with b.loop(_STEPS, "step"):
            for at in range(_CHAINS):
                b.store(sums[at], prim.intrinsic("fma", sums.dtype, sums[at], factor, factor))
        for at, place in enumerate(places):
            b.store(place, sums[at])
    return PrimFunc((data,), b.finish())


def peak_flops(hardware: Hardware, toolchain: Toolchain, most_cores: int | None) -> float:
    """Operations a second, on as many threads as a kernel has."""
    threads = min(num_threads(), most_cores or num_threads())
    tasks, lanes = threads * _TASKS_PER_THREAD, hardware.lanes(FLOAT32)
    program = Program(IRModule({"main": _kernel(tasks, lanes)}), ["main"], trusted={"main"})
    sources = program.sources(f"#define MOST_CORES {threads}\n")
    with Build(toolchain) as build:
        main = NativeModule(Artifact.of(program, sources, {"main": "main"}), build)["main"]
    data = np.full(tasks * _CHAINS * lanes, 0.5, np.float32)
    return 2 * data.size * _STEPS / min(repeat(lambda: main(data), number=1, repeat=30))
