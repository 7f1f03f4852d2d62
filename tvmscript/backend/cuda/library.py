"""A module that is compiled for a GPU, in this process and as a file of its own."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from tvmscript.backend.cpu.artifacts import Artifact
from tvmscript.backend.cpu.library import NativeModule
from tvmscript.backend.cpu.toolchain import Toolchain
from tvmscript.backend.cuda.hardware import Hardware
from tvmscript.backend.cuda.toolchain import nvcc
from tvmscript.backend.targets import ResolvedTarget
from tvmscript.ir.data import TensorData
from tvmscript.runtime import cuda_driver
from tvmscript.runtime.executable import Function

if TYPE_CHECKING:
    from tvmscript.backend.lowering import Lowering


def gpu_settings(where: ResolvedTarget) -> tuple[Toolchain, tuple[object, ...]]:
    """The compiler of the host's code, and all else that decides what a module is lowered to."""
    hardware, compiler = Hardware.with_options(where.options), nvcc()
    return compiler.host(where.tuning), (*hardware, compiler.version, cuda_driver.LIBRARY)


def gpu_artifact(
    lowering: Lowering, public: Mapping[str, str], where: ResolvedTarget, prelude: str
) -> Artifact:
    from tvmscript.backend.cuda.program import CudaProgram

    architecture = Hardware.with_options(where.options).architecture
    entries = list(dict.fromkeys(public.values()))
    program = CudaProgram(lowering.module, entries, lowering.kernels, architecture)
    kernels = program.device_source()
    image = nvcc().image(kernels, architecture)
    # Like the weights, and right after them, the image stays out of the C source.
    program.weights.offset(TensorData.of_array(np.frombuffer(image, np.uint8)))
    artifact = Artifact.of(program, program.sources(prelude), public)
    return artifact._replace(device_source=kernels, on_host=program.on_host)


class CudaModule(NativeModule):
    device = "cuda"

    @property
    def on_host(self) -> Mapping[str, str]:
        """For each PrimFunc that has no kernel and runs on the CPU, the reason."""
        return self._artifact.on_host

    def inspect_source(self, language: str = "cuda") -> str:
        """The kernels that were compiled, or with "c" the code that launches them."""
        return super().inspect_source() if language == "c" else self._artifact.device_source

    def load(self, name: str) -> Function:
        is_first, function = self._library is None, super().load(name)
        # Functions keep the weights alive, and may outlive this object.
        if is_first and self._library:
            evict = self._library.handle["__tvmscript_evict"]
            weights = self._artifact.weights
            weakref.finalize(weights, evict, weights.ctypes.data).atexit = False
        return function
