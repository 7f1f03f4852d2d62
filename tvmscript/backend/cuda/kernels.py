"""A nest of thread bindings as a CUDA kernel, written by the C emitter."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tvmscript.arith import Analyzer
from tvmscript.backend.c import arithmetic, source
from tvmscript.backend.c.kernels import KernelWriter
from tvmscript.backend.c.source import TranslationUnit
from tvmscript.backend.cuda import fragments
from tvmscript.backend.cuda.bindings import (
    ASYNC_BYTES,
    ASYNC_COPIES,
    ASYNC_WAIT,
    UNROLL_BY,
    as_binding,
    bindings_in,
    is_shared,
)
from tvmscript.backend.cuda.divisors import Divisors
from tvmscript.ir import prim, scalars, tir
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.tir import ForKind
from tvmscript.ir.traversal import outside_variables, walk
from tvmscript.ir.types import as_dim
from tvmscript.tir.calls import string_operand
from tvmscript.tir.unblock import reads_memory

_MOST_THREADS = 1024
_MOST_THREADS_IN_PAIRS = 256  # Two such blocks still have 128 registers a thread.
_MOST_UNROLLED = 64
_SHUFFLES = {
    f"tvm_warp_shuffle{kind}": f"__shfl{kind}_sync" for kind in ("", "_up", "_down", "_xor")
}


def _first_lane(vector: BufferLoad) -> BufferLoad:
    if vector.dtype.lanes == 1:
        return vector
    (lanes,) = vector.indices
    assert isinstance(lanes, prim.Ramp)
    return BufferLoad(vector.buffer, (lanes.base,))


class KernelEntry(NamedTuple):
    """A row of the host's table of kernels."""

    symbol: str
    may_fault: bool = False


class DeviceUnit(TranslationUnit):
    """The CUDA file. A fault is the number of its site here, and the host has its message."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels = [
            KernelEntry("clear_bytes"),
            KernelEntry("copy_strided"),
        ]  # Those of device.h.
        self.includes: dict[str, None] = {}
        self.sites: dict[tuple[str, str], int] = {}

    def vector_declaration(self, name: str, scalar: str, lanes: int) -> str:
        return f"typedef Vector<{scalar}, {lanes}> {name};"

    def external(self, symbol: str, result: str, parameters: Iterable[str]) -> str:
        """CUDA's own functions need no declaration."""
        return source.identifier(symbol)


class DeviceWriter(KernelWriter):
    """Writes `nest`, which is a part of what `launcher` writes, as the kernel `symbol`."""

    fused_vectors, held_vectors = (), ()
    machine = "a GPU"
    unit: DeviceUnit

    def __init__(
        self, unit: DeviceUnit, launcher: KernelWriter, nest: tir.Stmt, divisors: Divisors
    ) -> None:
        super().__init__(unit, launcher.kernel, launcher.is_trusted, launcher.find)
        self.escape, self._in_parallel = "return;", True
        self.facts, self._capacities = launcher.facts, dict(launcher._capacities)
        self.nest, self.symbol = nest, unit.name(launcher.kernel.symbol)
        self._may_fault = self._is_async = False
        self._divisors = divisors
        self._reciprocals = [(unit.name("multiplier"), unit.name("shift")) for _ in divisors.found]
        # Raising leaves the arithmetic that may wrap inside casts.
        casts = (part for part in walk(nest) if isinstance(part, prim.Cast))
        narrowed = [c.value for c in casts if c.dtype.is_integer and c.value.dtype is INT64]
        self._narrowed, self._indices = set(map(id, walk(narrowed, outside_variables))), Analyzer()

    def write_kernel(self, parameters: list[Var]) -> int:
        """Returns the kernel's number."""
        for var in parameters:
            self.declare_parameter(var)
        extents = [as_dim(each.extent) for each in bindings_in(self.nest) if each.is_in_block]
        threads = math.prod(n if type(n) is int else _MOST_THREADS for n in extents)
        declared = self._parameters(parameters, exclusive=self.is_trusted)
        declared += "".join(", uint64_t {}, int {}".format(*pair) for pair in self._reciprocals)
        bound = max(1, min(threads, _MOST_THREADS))
        # A second block has work for the multiprocessor while the first waits at a barrier.
        blocks = 2 if bound <= _MOST_THREADS_IN_PAIRS else 1
        with self.code.block(f"KERNEL({self.symbol}, {bound}, {blocks})({declared})"):
            if any(isinstance(p, BufferLoad) and p.dtype.is_integer for p in walk(self.nest)):
                # These may be indices that a kernel which failed was to have checked and stored.
                self.code.line("if (fault->site) return;")
            self.statement(self.nest)
        self.unit.definitions.append(str(self.code))
        self.unit.kernels.append(KernelEntry(self.symbol, self._may_fault))
        return len(self.unit.kernels) - 1

    def fail(self, kind: str, message: str, *values: str, when: str) -> None:
        message = self.located(kind, message)
        site = self.unit.sites.setdefault((kind, message), len(self.unit.sites) + 1)
        fault = f"{{{site}, {{{', '.join(f'(int64_t)({value})' for value in values)}}}}}"
        self.code.line(f"if (UNLIKELY({when})) {{ record(fault, {fault}); return; }}")
        self._may_fault = True
        self.exits += 1

    # Statements

    def _control(self, stmt: tir.Stmt) -> None:
        if binding := as_binding(stmt):
            self.facts.bind(binding.var, 0, binding.extent)
            self.declare(binding.var, self.unit.value_type(binding.var.dtype), binding.tag)
            self.statement(binding.body)
        elif isinstance(stmt, tir.Return):
            self.code.line("return;")
        else:
            super()._control(stmt)

    def _attribute(self, stmt: tir.AttrStmt) -> None:
        """In others' kernels copies stay synchronous, which is right wherever they wait."""
        if not self.is_trusted or stmt.attr_key not in (ASYNC_COPIES, ASYNC_WAIT):
            return super()._attribute(stmt)
        self.unit.includes["#include <cuda_pipeline_primitives.h>"] = None
        if stmt.attr_key == ASYNC_WAIT:
            self.code.line("__pipeline_commit(), __pipeline_wait_prior(0);")
        self._is_async = stmt.attr_key == ASYNC_COPIES
        self.statement(stmt.body)
        self._is_async = False

    def loop_pragma(self, loop: tir.For, may_exit: bool) -> str | None:
        if self.is_trusted and UNROLL_BY in loop.annotations:
            return f"unroll {loop.annotations[UNROLL_BY]}"
        count = as_dim(loop.extent)
        is_short = type(count) is int and count <= _MOST_UNROLLED
        return (
            "unroll" if is_short and loop.kind in (ForKind.UNROLLED, ForKind.VECTORIZED) else None
        )

    def allocate(self, buffer: Buffer) -> None:
        if fragments.is_fragment(buffer):
            return fragments.declare(self, buffer)
        self.own(buffer)
        element = source.storage_type(buffer.dtype.element)
        size = self._capacities[buffer]
        assert isinstance(size, prim.IntImm)  # Placement refuses buffers of other sizes.
        count = max(size.value // buffer.dtype.element.itemsize, 1)
        array = f"{element} {self.declare(buffer, f'{element} *')}[{count}]"
        if is_shared(buffer):  # Tensor cores read from multiples of 32 bytes.
            self.code.line(f"__shared__ __align__(32) {array};")
        else:
            self.code.line(f"__align__(16) {array};" if self.is_trusted else f"{array} = {{}};")

    def store(self, element: BufferLoad, value: Expr) -> None:
        """Our own kernels copy whole vectors only where both are aligned."""
        lanes = element.dtype.lanes
        size = lanes * element.dtype.element.itemsize
        is_async = self._is_async and size in ASYNC_BYTES and is_shared(element.buffer)
        if not (self.is_trusted and (lanes > 1 or is_async) and isinstance(value, BufferLoad)):
            return super().store(element, value)
        addresses = ", ".join(self.address(_first_lane(each)) for each in (element, value))
        if is_async and value.buffer.scope() == "global":
            self.code.line(f"__pipeline_memcpy_async({addresses}, {size});")
        else:
            self.code.line(f"copy_packet<{lanes}>({addresses});")

    # Expressions

    def size(self, root: Expr) -> str:
        """The host has checked the sizes that a kernel works with."""
        return self.value(root)

    def _binary(self, expr: prim.BinaryOp, a: str, b: str) -> str:
        kind, dtype = type(expr), expr.dtype
        if kind in arithmetic.DIVISIONS and dtype is INT64 and self._is_small_division(expr):
            return f"((int64_t){arithmetic.natural_division(kind, a, b, DataType('int32'))})"
        if (number := self._divisors.number_of(expr)) is not None:
            return self._by_reciprocal(expr, a, b, ", ".join(self._reciprocals[number]))
        wraps = kind in (prim.Add, prim.Sub, prim.Mul) and dtype.kind == "int" and dtype.bits >= 32
        if not wraps or (dtype is INT64 and self._is_own_index(expr)):
            return super()._binary(expr, a, b)
        # Integers wrap, which nvcc cannot be told of the signed ones.
        own, texts = source.storage_type(dtype.element), {id(expr.a): a, id(expr.b): b}
        form = f"(({own})((u{own}){{}} {expr.symbol} (u{own}){{}}))"
        return self.lanewise(dtype, form.format, (expr.a, expr.b), lambda part: texts[id(part)])

    def _by_reciprocal(self, expr: prim.BinaryOp, a: str, b: str, reciprocal: str) -> str:
        a, b = self.simple(a, INT64), self.simple(b, INT64)
        if not self.holds(expr.b > 0):
            self.fail("ZeroDivisionError", "integer division by zero", when=f"{b} == 0")
        if self.holds(expr.a >= 0) and self.holds(expr.b >= 0):
            quotient = f"natural_quotient({a}, {reciprocal})"
        else:
            quotient = f"floor_quotient({a}, {b}, {reciprocal})"
        remainder = f"((int64_t)((uint64_t){a} - (uint64_t){quotient} * (uint64_t){b}))"
        return quotient if isinstance(expr, prim.FloorDiv) else remainder

    def _is_own_index(self, expr: prim.BinaryOp) -> bool:
        """Such arithmetic stays signed, which lets nvcc reason about addresses."""
        if not self.is_trusted or id(expr) in self._narrowed or reads_memory(expr):
            return False
        return self._indices.fits(expr)

    def _is_small_division(self, expr: prim.BinaryOp) -> bool:
        """A GPU divides 32-bit integers several times as fast."""
        if not (isinstance(expr.b, prim.IntImm) and 0 < expr.b.value < 1 << 31):
            return False
        return self.holds(expr.a >= 0) and self.holds(expr.a < scalars.cast(1 << 31, INT64))

    def other_call(self, expr: prim.PrimCall) -> str:
        name = prim.intrinsic_name(expr) or ""
        if name == "tvm_storage_sync":
            scope = string_operand(expr, 0)
            if scope == "global":
                raise IRError("unsupported", "a barrier cannot hold all blocks", "use two kernels")
            return "__syncwarp()" if scope == "warp" else "__syncthreads()"
        if name in _SHUFFLES and expr.dtype.lanes == 1:
            call = f"{_SHUFFLES[name]}({', '.join(map(self.value, expr.args[:4]))})"
            return self.simple(call, expr.dtype)  # Not inside a branch: all threads must run it.
        if name == "tvm_warp_activemask":
            return self.simple("__activemask()", expr.dtype)
        if name == "thread_return":
            self.code.line("return;")
            return "0"
        if name in fragments.OPERATIONS:
            return fragments.operation(self, expr)
        return super().other_call(expr)
