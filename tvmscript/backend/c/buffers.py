"""Buffers as C: their addresses, their elements, and the checks that keep accesses inside them."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvmscript.backend.c import source
from tvmscript.backend.c.expressions import ExpressionWriter
from tvmscript.backend.c.source import Code, TranslationUnit
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad
from tvmscript.ir.core import Expr, Scalar, Var
from tvmscript.ir.dtype import HANDLE, INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.traversal import variables
from tvmscript.runtime.numerics import is_narrow_float

# The most bytes of one buffer on the stack. Our own kernels have few buffers, so they get more.
_MOST_ON_THE_STACK = {True: 1 << 18, False: 1 << 14}
# The intrinsics that make a pointer from another, and which of their operands that is.
POINTER_OPERANDS = {
    "buffer_data": 0,
    "address_of": 0,
    "handle_add_byte_offset": 0,
    "ptr_byte_offset": 0,
    "tvm_access_ptr": 1,
}


def pointer_type(buffer: Buffer) -> str:
    return f"{source.storage_type(buffer.dtype.element)} *"


def _is_native(dtype: DataType) -> bool:
    """Whether a vector lies in memory as it does in a register."""
    is_encoded = is_narrow_float(dtype) or source.is_sub_byte(dtype) or dtype.kind == "bool"
    return dtype.lanes & dtype.lanes - 1 == 0 and not is_encoded


def _wide(expr: Scalar) -> Expr:
    return scalars.cast(expr, INT64)


class BufferWriter(ExpressionWriter):
    """Adds loads and stores. Unless the code `is_trusted`, an index is checked or proved."""

    def __init__(self, unit: TranslationUnit, code: Code, escape: str, is_trusted: bool) -> None:
        super().__init__(unit, code, escape)
        self.is_trusted = is_trusted
        self.types: dict[Var, str] = {}  # The C type of each name in scope.
        self._capacities: dict[Var, Expr] = {}  # Bytes from a buffer's address on, where known.
        self._registers: set[Var] = set()

    def declare(self, var: Var, kind: str, value: str | None = None) -> str:
        """Give `var` a C name, and with a `value` define that here."""
        name = self.names[var] = self.unit.name(var.name)
        self.types[var] = kind
        if value is not None:
            self.code.line(f"{kind} const {name} = {value};")
        return name

    def own(self, buffer: Buffer) -> None:
        """Note that the memory at the address of `buffer` is as large as its type says."""
        self._capacities[buffer] = self._span(buffer)

    def capacity_variables(self, buffers: list[Var]) -> list[Var]:
        """What the checks of views of `buffers` may read."""
        if self.is_trusted:
            return []
        return variables([self._capacities.get(buffer) for buffer in buffers])

    @staticmethod
    def _span(buffer: Buffer) -> Expr:
        """Bytes from a buffer's address to the end of its last element."""
        shape = [_wide(extent) for extent in buffer.shape]
        count = math.prod(shape, start=_wide(1))
        if buffer.strides:
            last = sum((n - 1) * _wide(stride) for n, stride in zip(shape, buffer.strides))
            count = scalars.select(count == 0, 0, last + 1)
        return (count + _wide(buffer.elem_offset)) * buffer.dtype.itemsize

    def allocate(self, buffer: Buffer) -> None:
        self.own(buffer)
        element, size = source.storage_type(buffer.dtype.element), self._capacities[buffer]
        if isinstance(size, prim.IntImm) and 0 <= size.value <= _MOST_ON_THE_STACK[self.is_trusted]:
            # An array of vectors is one that compilers keep in registers.
            in_registers = self.is_trusted and buffer.dtype.lanes > 1
            kind = self.unit.value_type(buffer.dtype) if in_registers else element
            count = size.value // (buffer.dtype if in_registers else buffer.dtype.element).itemsize
            name = self.declare(buffer, f"{kind} *")
            aligned = " __attribute__((aligned(64)))" * (count > 1)
            self.code.line(
                f"{kind} {name}[{max(count, 1)}]{aligned}{' = {0}' * (not self.is_trusted)};"
            )
            if in_registers:
                self._registers.add(buffer)
            return
        needed = self.bytes_for(buffer)
        scratch = self.unit.name("scratch")
        self.code.line(f"Scratch {scratch} __attribute__((cleanup(scratch_free)));")
        name = self.declare(buffer, pointer_type(buffer), f"scratch_allocate(&{scratch}, {needed})")
        self.fail("MemoryError", f"the buffer {buffer.name} cannot be allocated", when=f"!{name}")
        if not self.is_trusted:
            self.code.line(f"memset({name}, 0, {needed});")

    def bytes_for(self, buffer: Buffer) -> str:
        """The size of a buffer that was `own`ed, or -1 if no memory can have it."""
        evaluate = self.value if self.is_trusted else self.size
        dims = [evaluate(_wide(extent)) for extent in buffer.shape]
        needed = f"bytes_of({buffer.dtype.itemsize}, {len(dims)}, {source.array('int64_t', dims)})"
        return self.simple(f"larger({needed}, {self.value(self._capacities[buffer])})", INT64)

    def view(self, buffer: Buffer, data: Expr) -> None:
        """Declare `buffer` over the memory at `data`."""
        self.declare(buffer, pointer_type(buffer), f"({pointer_type(buffer)}){self.value(data)}")
        if self.is_trusted:
            return
        if not self._inherit_capacity(buffer, data):
            return self.fail(
                "ValueError", f"{buffer.name} has no memory", when=f"!{self.names[buffer]}"
            )
        capacity = self._capacities[buffer]
        parts = (*buffer.shape, *buffer.strides, buffer.elem_offset)
        fits = scalars.all_of(*(_wide(part) >= 0 for part in parts), self._span(buffer) <= capacity)
        if not self.holds(fits):
            self.fail(
                "IndexError",
                f"the view {buffer.name} does not fit in its memory",
                when=f"!{self.size(fits)}",
            )

    def bind(self, var: Var, value: Expr) -> None:
        self.declare(var, self.unit.value_type(var.dtype), self.value(value))
        if not self.is_trusted:
            self._inherit_capacity(var, value)

    def capacity_at(self, pointer: Expr) -> str:
        """The bytes of memory from `pointer` on; unlimited if other code made the pointer."""
        self.bind(var := Var("pointer", HANDLE), pointer)
        return self.value(self._capacities[var]) if var in self._capacities else "INT64_MAX"

    def _inherit_capacity(self, var: Var, pointer: Expr) -> bool:
        """Note how much memory there is at `var`, which is `pointer`, if that can be known."""
        root, is_moved = pointer, False
        while (
            isinstance(root, prim.PrimCall)
            and (name := prim.intrinsic_name(root)) in POINTER_OPERANDS
        ):
            root, is_moved = root.args[POINTER_OPERANDS[name]], is_moved or name != "buffer_data"
            root = root.buffer if name == "address_of" and isinstance(root, BufferLoad) else root
        if not isinstance(root, Var) or root not in self._capacities:
            return False
        capacity = self._capacities[root]
        if is_moved:
            distance = self.simple(f"(char *){self.names[var]} - (char *){self.names[root]}", INT64)
            left = f"{distance} < 0 ? -1 : {self.value(capacity)} - {distance}"
            self.declare(capacity := Var("capacity", INT64), "int64_t", left)
        self._capacities[var] = capacity
        return True

    def _index(self, buffer: Buffer, axis: int, index: Expr, reach: int = 0) -> str:
        """`index` as an int64, once it and the `reach` indices after it are known to be valid."""
        extent, wide = _wide(buffer.shape[axis]), _wide(index)
        text = self.value(index) if index.dtype is INT64 else f"(int64_t){self.value(index)}"
        if self.is_trusted or (self.holds(wide >= 0) and self.holds(wide + reach < extent)):
            return text
        return self._checked(buffer, axis, text, reach)

    def _checked(self, buffer: Buffer, axis: int, index: str, reach: int = 0) -> str:
        place, extent = f" in axis {axis} of {buffer.name}", self.value(_wide(buffer.shape[axis]))
        index = self.in_range(index, extent, place)
        if reach:
            self.in_range(f"{index} + {reach}", extent, place)
        return index

    def _offset(self, buffer: Buffer, indices: list[str]) -> str:
        """In elements of the buffer."""
        if buffer.strides:
            terms = [f"{i} * {self.value(_wide(s))}" for i, s in zip(indices, buffer.strides)]
            offset = " + ".join(terms)
        else:
            offset = indices[0] if indices else "0"
            for index, extent in zip(indices[1:], buffer.shape[1:]):
                offset = f"({offset}) * {self.value(_wide(extent))} + {index}"
        base = self.value(_wide(buffer.elem_offset))
        return offset if base == "0L" else f"{base} + {offset}"

    def address(self, element: BufferLoad) -> str:
        """Of an element whose indices are scalars."""
        buffer = element.buffer
        indices = [self._index(buffer, *each) for each in enumerate(element.indices)]
        lanes = (
            ""
            if buffer in self._registers or buffer.dtype.lanes == 1
            else f" * {buffer.dtype.lanes}"
        )
        return f"({self.names[buffer]} + ({self._offset(buffer, indices)}){lanes})"

    def _place(self, element: BufferLoad) -> str | Callable[[], str]:
        """C's lvalue for the whole element, or else a function that gives one for each `lane`."""
        buffer, dtype = element.buffer, element.dtype
        name, last = self.names[buffer], element.indices[-1] if element.indices else None
        if buffer in self._registers:
            return f"{name}[{self._offset(buffer, [self.value(i) for i in element.indices])}]"
        leading = [self._index(buffer, *each) for each in enumerate(element.indices[:-1])]
        axis, width = len(leading), buffer.dtype.lanes
        if last is None or last.dtype.lanes == 1:
            offset = self._offset(
                buffer, [*leading, self._index(buffer, axis, last)] if last is not None else []
            )
            if width == 1:
                return f"{name}[{offset}]"
        elif isinstance(last, prim.Ramp) and last.stride == 1 and not buffer.strides:
            first = self._index(buffer, axis, last.base, last.dtype.lanes - 1)
            offset = self._offset(buffer, [*leading, first])
        else:
            positions = self.simple(self.value(last), last.dtype)

            def gathered() -> str:
                index = self._checked(buffer, axis, f"(int64_t){positions}[lane / {width}]")
                place = self._offset(buffer, [*leading, index])
                return f"{name}[({place}) * {width} + lane % {width}]"

            return gathered
        start = f"{name} + ({offset}){f' * {width}' * (width > 1)}"
        if _is_native(dtype):
            return f"(*({self.unit.value_type(dtype)} *)({start}))"
        return lambda: f"({start})[lane]"

    def load(self, element: BufferLoad) -> str:
        if element.buffer not in self.names:
            raise IRError("undefined-variable", f"the buffer {element.buffer.name} has no memory")
        place, scalar = self._place(element), element.dtype.element
        if isinstance(place, str):
            return source.loaded(place, scalar) if scalar is element.dtype else place
        return self.lanewise(element.dtype, lambda: source.loaded(place(), scalar), (), str)

    def store(self, element: BufferLoad, value: Expr) -> None:
        text, dtype = self.value(value), element.dtype
        place = self._place(element)
        if isinstance(place, str):
            self.code.line(f"{place} = {source.stored(text, dtype) if dtype.lanes == 1 else text};")
            return
        text = self.simple(text, dtype)
        with self.code.block(f"for (int lane = 0; lane < {dtype.lanes}; lane++)"):
            self.code.line(f"{place()} = {source.stored(f'{text}[lane]', dtype.element)};")
