"""A lowered module as a C file for the host and a CUDA file for the device."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from tvmscript.backend.c import arithmetic, source
from tvmscript.backend.c.host import HostWriter
from tvmscript.backend.c.kernels import KernelSignature
from tvmscript.backend.c.program import Program
from tvmscript.backend.c.sources import header
from tvmscript.backend.c.values import Boxed, Tensor, Value, storage_of
from tvmscript.backend.cuda.bindings import Unplaceable, cooperates
from tvmscript.backend.cuda.kernels import DeviceUnit
from tvmscript.backend.cuda.launchers import HostFallback, Launcher
from tvmscript.backend.cuda.placement import with_threads
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.runtime import cuda_driver

_PRELUDE = """#include <math.h>
#define INLINE static __device__ __forceinline__
/* A multiprocessor must have room for `blocks`. If none are named, ptxas may spill to fit more. */
#define KERNEL(name, threads, blocks) \\
  extern "C" __global__ void __launch_bounds__(threads, blocks) name
#define restrict __restrict__

/* Device code has these functions of the C compiler under their usual names. */
#define __builtin_popcountll __popcll
#define __builtin_clzll __clzll"""


def _header(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


class _HostWriter(HostWriter):
    """The headers give the functions that it calls their meaning for a GPU."""

    opening = (
        "Session *const outer = session;",
        # A PrimFunc that another calls by name has no `self`, and is of its caller's module.
        "const char *const source = !self && outer ? outer->resident->source : weights_of(self);",
        "if (open_session(source, args, count)) return -1;",
        "char *const weights = (char *)session->resident->weights;",
    )
    ending = (
        "  status = 0;",
        "done:",
        # Even after a failure, since a cache already counts the rows that are queued for it.
        "  if (finish()) status = -1;",
        "  close_session(outer);",
    )

    def only_element(self, tensor: Tensor) -> str:
        name = self.unit.name("element")
        self.code.line(f"{source.storage_type(tensor.dtype)} {name};")
        self.attempt(f"exchange({tensor.data}, &{name}, sizeof {name}, 0)")
        return name

    def call_kernel(self, name: str, args: Sequence[Value]) -> Value:
        is_ours = name in self.program.trusted
        return super().call_kernel(name, [self._aligned(arg) if is_ours else arg for arg in args])

    def _aligned(self, value: Value) -> Value:
        """Only memory from elsewhere, such as a slice of a caller's, may lie anywhere."""
        if not (isinstance(value, Tensor) and isinstance(value.origin, Boxed)):
            return value
        spare = self.new_slot()
        address = self.named(
            f"aligned_form({value.origin.address}, {spare.address})", "const Value *"
        )
        self.attempt(f"!{address}")
        return self._unpacked(Boxed(address, (*storage_of(value), spare)), value.dims, value.dtype)


class CudaProgram(Program):
    """`on_host` has, for each PrimFunc that runs on the CPU, the reason."""

    host_writer = _HostWriter

    def __init__(
        self, module: IRModule, entries: Sequence[str], trusted: Collection[str], architecture: str
    ) -> None:
        self.device, self.architecture = DeviceUnit(), architecture
        self.on_host: dict[str, str] = {}
        self._launchers: dict[str, KernelSignature] = {}
        super().__init__(module, entries, trusted)
        self.image_offset = self.weights.size

    def kernel(self, name: str) -> KernelSignature:
        if name not in self._launchers:
            self._launchers[name] = self._launcher(name)
        return self._launchers[name]

    def _launcher(self, name: str) -> KernelSignature:
        function, is_trusted, on_cpu = self.prim_func(name), name in self.trusted, super().kernel
        try:
            kernel = KernelSignature.declare(self.unit, name, with_threads(function, is_trusted))
            self._unwritten.append(
                Launcher(self.unit, kernel, is_trusted, on_cpu, self.device).write
            )
        except Unplaceable as reason:
            if cooperates(function.body):
                raise IRError("unsupported", f"{name} cannot run on a GPU: {reason}") from None
            self.on_host[name] = str(reason)
            kernel = KernelSignature.declare(self.unit, name, function)
            self._unwritten.append(
                partial(HostFallback(self.unit, kernel, True, on_cpu).write_around, name)
            )
        return kernel

    def headers(self) -> list[str]:
        kernels = (f'  {{"{symbol}", {may_fault:d}}},' for symbol, may_fault in self.device.kernels)
        sites = (f"  {{{', '.join(map(source.string, site))}}}," for site in self.device.sites)
        return [
            *super().headers(),
            f"#define DRIVER_LIBRARY {source.string(cuda_driver.LIBRARY)}",
            f"#define ARCHITECTURE {source.string(self.architecture)}",
            f"#define IMAGE_OFFSET {self.image_offset}L",
            "static const struct { const char *name; int may_fault; } kernel_table[] = {",
            *kernels,
            "};",
            "static const Fault fault_sites[] = {{0},",
            *sites,
            "};",
            *map(_header, ("driver.h", "session.h", "tensors.h")),
        ]

    def device_source(self) -> str:
        """The whole CUDA file, which needs only the toolkit's headers."""
        names = (
            name + suffix
            for name in sorted({*arithmetic.LIBM, "fma", "rint"})
            for suffix in ("", "f")
        )
        head = [
            *self.device.includes,
            _PRELUDE,
            *(f"#define __builtin_{name} {name}" for name in names),
            header("numerics"),
            _header("device.h"),
            *self.device.declarations,
        ]
        return "\n\n".join(["\n".join(head), *self.device.definitions, ""])
