"""A module that is compiled for a GPU, in this process and as a file of its own."""

from __future__ import annotations

import weakref
from collections.abc import Mapping

import numpy as np

from tvmscript.backend.cpu.library import NativeModule
from tvmscript.backend.cuda.hardware import Hardware
from tvmscript.backend.cuda.program import CudaProgram
from tvmscript.backend.cuda.toolchain import nvcc
from tvmscript.backend.lowering import Lowering
from tvmscript.backend.targets import ResolvedTarget
from tvmscript.ir.data import TensorData
from tvmscript.ir.traversal import collector_paused
from tvmscript.runtime.executable import Function


class CudaModule(NativeModule):
    """`on_host` has, for each PrimFunc that has no kernel and runs on the CPU, the reason."""

    device = "cuda"

    def __init__(
        self, lowering: Lowering, public: Mapping[str, str], where: ResolvedTarget
    ) -> None:
        compiler, architecture = nvcc(), Hardware.with_options(where.options).architecture
        entries = list(dict.fromkeys(public.values()))
        with collector_paused():
            program = CudaProgram(lowering.module, entries, lowering.kernels, architecture)
        self.on_host, self._kernels = program.on_host, program.device_source()
        image = compiler.image(self._kernels, architecture)
        # Like the weights, and right after them, the image stays out of the C source.
        program.weights.offset(TensorData.of_array(np.frombuffer(image, np.uint8)))
        super().__init__(program, public, compiler.host(where.tuning), where.cores)

    def inspect_source(self, language: str = "cuda") -> str:
        """The kernels that were compiled, or with "c" the code that launches them."""
        return self._source if language == "c" else self._kernels

    def load(self, name: str) -> Function:
        is_first, function = self._library is None, super().load(name)
        # Functions keep the weights alive, and may outlive this object.
        if is_first and self._library:
            evict = self._library.handle["__tvmscript_evict"]
            weakref.finalize(self._weights, evict, self._weights.ctypes.data).atexit = False
        return function
