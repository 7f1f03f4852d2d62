"""All that lowering makes of a module, as plain data that the cache can keep."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tvmscript.backend.c.sources import Sources
from tvmscript.backend.cpu.exporting import ExportedFunction, packed_names
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.tir import PrimFunc

if TYPE_CHECKING:
    from tvmscript.backend.c.program import Program


class Artifact(NamedTuple):
    sources: Sources
    entries: Mapping[str, ExportedFunction]  # By the names that callers see.
    called: Sequence[str]  # The packed functions that it needs from elsewhere.
    weights: np.ndarray
    # For a GPU: the kernels, and for each PrimFunc that runs on the CPU, the reason.
    device_source: str = ""
    on_host: Mapping[str, str] = {}

    @staticmethod
    def of(program: Program, sources: Sources, public: Mapping[str, str]) -> Artifact:
        """`public` has the name in `program` of each function that callers see."""
        entries = {name: _entry(program, inner) for name, inner in public.items()}
        called = sorted(packed_names(program.module) - program.own_functions.keys())
        return Artifact(sources, entries, called, program.weights.block())

    def sections(self) -> list[memoryview]:
        text = json.dumps(
            [self.sources, self.entries, self.called, self.device_source, self.on_host]
        )
        return [memoryview(text.encode()), self.weights.data]

    @staticmethod
    def of_sections(text: np.ndarray, weights: np.ndarray) -> Artifact:
        sources, entries, called, *for_gpu = json.loads(text.tobytes())
        entries = {name: ExportedFunction(*fields) for name, fields in entries.items()}
        return Artifact(Sources(*sources), entries, called, weights, *for_gpu)


def _entry(program: Program, name: str) -> ExportedFunction:
    function = program.module[name]
    is_relax = not isinstance(function, PrimFunc)
    written = program.overwrites.parameters[name]
    buffers = {at for at, param in enumerate(function.params) if isinstance(param, Buffer)}
    return ExportedFunction(
        program.entries.index(name),
        [param.name for param in function.params],
        is_relax,
        sorted(written & buffers),
        [at for at in range(len(function.params)) if at not in written],
    )
