"""The tensors that a kernel hands to other functions: buffers, and `T.tvm_stack_make_array`."""

from __future__ import annotations

from contextlib import ExitStack

from tvmscript.backend.c import source
from tvmscript.backend.c.buffers import BufferWriter, pointer_type
from tvmscript.backend.c.source import Code, TranslationUnit
from tvmscript.ir import prim, scalars
from tvmscript.ir.buffer import Buffer, BufferLoad, BufferType
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.dtype import INT64
from tvmscript.ir.errors import IRError
from tvmscript.tir.access import new_buffer
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.tir.unblock import reads_memory

_SHAPE, _ARRAY = "tvm_stack_make_shape", "tvm_stack_make_array"


def first_element(tensor: Buffer) -> Expr:
    """The address of the first element, which is defined even if `tensor` is empty."""
    distance = scalars.cast(tensor.elem_offset, INT64) * tensor.dtype.itemsize
    return INTRINSICS["handle_add_byte_offset"](tensor.data, distance)


class ArgumentWriter(BufferWriter):
    """Adds the tensors that are passed in calls, and packed copies of them."""

    def __init__(self, unit: TranslationUnit, code: Code, escape: str, is_trusted: bool) -> None:
        super().__init__(unit, code, escape, is_trusted)
        self._descriptions: dict[Var, Expr] = {}

    def bind(self, var: Var, value: Expr) -> None:
        """A shape or a tensor on the stack is made where it is used."""
        if isinstance(value, prim.PrimCall) and prim.intrinsic_name(value) == _SHAPE:
            self._descriptions[var] = value.replace(args=tuple(map(self._snapshot, value.args)))
        elif isinstance(value, prim.PrimCall) and prim.intrinsic_name(value) == _ARRAY:
            self._descriptions[var] = self._array(value)
        else:
            super().bind(var, value)

    def _snapshot(self, size: Expr) -> Expr:
        """The value that `size` has now."""
        if not reads_memory(size):
            return size
        self.bind(var := Var("size", size.ty), size)
        return var

    def tensor(self, arg: Expr) -> Buffer | None:
        """What `arg` is as a buffer, unless it is a number or a bare pointer."""
        described = self._descriptions.get(arg, arg) if isinstance(arg, Var) else arg
        if isinstance(described, prim.PrimCall) and prim.intrinsic_name(described) == _ARRAY:
            return self._array(described)
        return described if isinstance(described, Buffer) else None

    def _array(self, call: prim.PrimCall) -> Buffer:
        data, shape, strides, _, element, offset = call.args
        ty = BufferType(self._integers(shape), element.dtype, strides=self._integers(strides))
        tensor = Buffer("tensor", ty.at_offset(self._snapshot(offset)))
        self.view(tensor, data)
        return tensor

    def _integers(self, listed: Expr) -> tuple[Expr, ...]:
        listed = self._descriptions.get(listed, listed) if isinstance(listed, Var) else listed
        if isinstance(listed, prim.PrimCall) and prim.intrinsic_name(listed) == _SHAPE:
            return tuple(map(self._snapshot, listed.args))
        if isinstance(listed, prim.IntImm) or prim.intrinsic_name(listed) == "reinterpret":
            return ()  # A null pointer.
        raise IRError("unsupported", f"a tensor's shape and strides must come from T.{_SHAPE}")

    def view(self, buffer: Buffer, data: Expr) -> None:
        """A view with negative strides is checked as one of the same bytes with positive ones."""
        if self.is_trusted or all(self.holds(stride >= 0) for stride in buffer.strides):
            return super().view(buffer, data)
        strides = [scalars.cast(stride, INT64) for stride in buffer.strides]
        lowest = scalars.cast(buffer.elem_offset, INT64)
        for extent, stride in zip(buffer.shape, strides):
            lowest += scalars.maximum(extent - 1, 0) * scalars.minimum(stride, 0)
        forwards = tuple(scalars.maximum(stride, -stride) for stride in strides)
        mirror = Buffer(buffer.name, buffer.ty.replace(strides=forwards).at_offset(lowest))
        super().view(mirror, data)
        self.declare(buffer, pointer_type(buffer), self.names[mirror])
        self._inherit_capacity(buffer, mirror)

    def boxed_tensor(self, tensor: Buffer) -> str:
        shape, strides = (
            source.array("int64_t", [self.value(size) for size in sizes])
            for sizes in (tensor.shape, tensor.strides)
        )
        # Beside a GPU, a function that makes such calls runs on copies in the host's memory.
        device = "{DEVICE_TYPE == kDLCUDA ? kDLCPU : DEVICE_TYPE, 0}"
        start, dtype = self.value(first_element(tensor)), source.dl_dtype(tensor.dtype)
        members = f"{start}, {device}, {len(tensor.shape)}, {dtype}, {shape}, {strides}, 0"
        return f"(Value){{.type_index = kTVMFFIDLTensorPtr, .v_ptr = &(DLTensor){{{members}}}}}"

    def packed_copy(self, tensor: Buffer) -> Buffer:
        """The elements of `tensor` in row-major order."""
        packed = new_buffer(tensor.name, tensor.shape, tensor.dtype)
        self.allocate(packed)
        self.copy(packed, tensor)
        return packed

    def copy(self, target: Buffer, origin: Buffer) -> None:
        indices = tuple(Var("i", INT64) for _ in target.shape)
        outer, roots = self._known, self._roots
        self._known = None  # What is named in the loops ends with them.
        with ExitStack() as loops:
            for var, extent in zip(indices, target.shape):
                name, count = self.declare(var, "int64_t"), self.value(extent)
                header = f"for (int64_t {name} = 0; {name} < {count}; {name}++)"
                loops.enter_context(self.code.block(header))
                self.facts.bind(var, 0, extent)
            self.store(BufferLoad(target, indices), BufferLoad(origin, indices))
        self._known, self._roots = outer, roots
