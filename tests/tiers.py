"""The three tiers of the tests of the target "cuda", which run the same cases.

"compiled" only builds them with nvcc, "emulated" runs them on the CPU, and "gpu" on a device.
"""

from contextlib import nullcontext

import emulation
import numpy as np
import pytest
from results import as_arrays, assert_same

import tvmscript
from tvmscript.backend import lowered
from tvmscript.backend.cuda.program import CudaProgram
from tvmscript.backend.cuda.toolchain import find_nvcc

needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="there is no nvcc")
needs_emulator = pytest.mark.skipif(not emulation.IS_AVAILABLE, reason="there is no nvcc or no g++")
needs_gpu = pytest.mark.skipif(
    not (find_nvcc() and tvmscript.cuda().exist), reason="there is no GPU"
)
RUNNING = [
    pytest.param("emulated", marks=needs_emulator),
    pytest.param("gpu", marks=[pytest.mark.gpu, needs_gpu]),
]
TIERS = [pytest.param("compiled", marks=needs_nvcc), *RUNNING]


def entered(tier):
    return emulation.emulated() if tier == "emulated" else nullcontext()


def on_gpu(value, index=0):
    if type(value) is tuple:
        return tuple(on_gpu(field, index) for field in value)
    is_array = isinstance(value, np.ndarray)
    return tvmscript.runtime.tensor(value, tvmscript.cuda(index)) if is_array else value


def joined(functions):
    """One module, since each run of a compiler costs more than a few kernels do."""
    return tvmscript.IRModule(
        {name: f.with_attr("global_symbol", name) for name, f in functions.items()}
    )


def program_of(module, target):
    """The sources, for which no compiler is needed."""
    lowering = lowered(module, target)
    return CudaProgram(lowering.module, list(module.definitions), lowering.kernels, "")


def check(tier, module, calls, target="cuda", ulps=None):
    """Make each call, a function's name and its arguments, and compare with the target "numpy".

    What a PrimFunc writes to its arguments counts as its result.
    """
    with entered(tier):
        built = tvmscript.compile(module, target)
        reference = tvmscript.compile(module, "numpy")
        for name, arrays in calls if tier != "compiled" else ():
            given = [each.copy() if isinstance(each, np.ndarray) else each for each in arrays]
            wanted, tensors = as_arrays(reference[name](*given)), on_gpu(tuple(arrays))
            try:
                assert_same(as_arrays(built[name](*tensors)), wanted, ulps)
                assert_same(as_arrays(tensors), tuple(given), ulps)
            except Exception as error:
                error.add_note(f"in {name}, with {[np.shape(each) for each in arrays]}")
                raise
    return built
