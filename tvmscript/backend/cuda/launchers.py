"""The host's side of a PrimFunc: a C function that queues its kernels, or runs it on the CPU."""

from __future__ import annotations

from collections.abc import Callable

from tvmscript.backend.c import source
from tvmscript.backend.c.buffers import pointer_type
from tvmscript.backend.c.kernels import KernelSignature, KernelWriter, maybe_written
from tvmscript.backend.c.source import TranslationUnit
from tvmscript.backend.cuda.bindings import TAGS, as_binding, bindings_in
from tvmscript.backend.cuda.divisors import Divisors
from tvmscript.backend.cuda.kernels import DeviceUnit, DeviceWriter
from tvmscript.ir import scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.dtype import HANDLE, INT64
from tvmscript.ir.errors import IRError


class Launcher(KernelWriter):
    """Writes a function whose stores are all in kernels. Its pointers are the device's."""

    def __init__(
        self,
        unit: TranslationUnit,
        kernel: KernelSignature,
        is_trusted: bool,
        find: Callable[[str], KernelSignature],
        device: DeviceUnit,
    ) -> None:
        super().__init__(unit, kernel, is_trusted, find)
        self.device = device

    def _control(self, stmt: tir.Stmt) -> None:
        if as_binding(stmt):
            self._launch(stmt)
        else:
            super()._control(stmt)

    def _parallel(self, loop: tir.For, start: str, step: str, extent: str) -> None:
        """Only the calling thread may queue kernels."""
        self._iterate(loop, start, step, "0", extent)

    def _launch(self, nest: tir.Stmt) -> None:
        parameters = self.captured(nest)
        for var in parameters:
            if not isinstance(var, Buffer) and var.dtype.lanes > 1:
                raise IRError("unsupported", f"the vector {var.name} cannot be passed to a kernel")
        bound = {each.tag: scalars.cast(each.extent, INT64) for each in bindings_in(nest)}
        extents = source.array(
            "int64_t", [self.value(bound[t]) if t in bound else "1" for t in TAGS]
        )
        words = [f"ARGUMENT({self.types[var]}, {self.names[var]})" for var in parameters]
        divisors = Divisors(nest, parameters if self.is_trusted else ())
        for divisor in divisors.found:
            reciprocal = self.named(f"reciprocal_of({self.value(divisor)})", "Reciprocal")
            words += f"{reciprocal}.multiplier", f"ARGUMENT(int, {reciprocal}.shift)"
        number = DeviceWriter(self.device, self, nest, divisors).write_kernel(parameters)
        self.attempt(
            f"enqueue({number}, {extents}, {len(words)}, {source.array('uint64_t', words)})"
        )

    def allocate(self, buffer: Buffer) -> None:
        self.own(buffer)
        needed, block = self.bytes_for(buffer), self.unit.name("block")
        self.code.line(
            f"Block *{block} __attribute__((cleanup(finish_with))) = arena_take({needed});"
        )
        self.attempt(f"!{block}")
        name = self.declare(buffer, pointer_type(buffer), f"(void *){block}->data")
        if not self.is_trusted:
            self.code.line(f"clear({name}, {needed});")

    def load(self, element: BufferLoad) -> str:
        """A load in a condition or a loop's bound. The host waits for the GPU and copies it."""
        if element.dtype.lanes > 1:
            raise IRError("unsupported", "a vector cannot be loaded outside the thread bindings")
        address, name = self.address(element), self.unit.name("element")
        self.code.line(f"{source.storage_type(element.dtype)} {name};")
        self.attempt(f"exchange({address}, &{name}, sizeof {name}, 0)")
        return source.loaded(name, element.dtype)


class HostFallback(KernelWriter):
    """Writes a function that calls the CPU's version of itself, on copies of its buffers."""

    def write_around(self, name: str) -> None:
        self._inner = self.find(name)
        self.write()

    def statement(self, root: tir.Stmt) -> None:
        function, copies = self.kernel.function, {}
        for param in function.params:
            if isinstance(param, Buffer):
                for stride in param.strides:
                    message = f"the strides of {param.name} must not be negative"
                    self.fail("ValueError", message, when=f"{self.value(stride)} < 0")
                copy, size = self.unit.name("copy"), self.bytes_for(param)
                self.code.line(f"void *{copy} __attribute__((cleanup(free_copy))) = 0;")
                self.attempt(f"download(&{copy}, {self.names[param]}, {size})")
                copies[param] = copy, size
            elif param.dtype is HANDLE:
                message = (
                    f"the handle {param.name} is a GPU's address, but its function needs the host"
                )
                raise IRError("unsupported", message, "declare it as a buffer")
        values = (*function.params, *self.kernel.implicit)
        args = [
            "fault",
            *(copies[v][0] if isinstance(v, Buffer) else self.names[v] for v in values),
        ]
        args += ["result"] * bool(self.kernel.result)
        self.attempt(f"{self._inner.symbol}({', '.join(args)})")
        written = maybe_written(function)
        for param, (copy, size) in copies.items():
            if param in written:
                self.attempt(f"exchange({self.names[param]}, {copy}, {size}, 1)")
