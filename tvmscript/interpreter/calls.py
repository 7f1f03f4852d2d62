"""What only TIR's expressions have: loads, vectors, addresses and calls of other code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tvmscript.interpreter.buffers import Pointer, View
from tvmscript.interpreter.scalars import FUNCTIONS, Mask, Operands, ScalarEvaluator
from tvmscript.interpreter.values import exported, imported
from tvmscript.ir import prim
from tvmscript.ir.buffer import BufferLoad
from tvmscript.ir.core import Expr, GlobalVar, Var
from tvmscript.ir.errors import IRError
from tvmscript.runtime import numerics
from tvmscript.runtime.copies import ArgumentCopies, Parameter
from tvmscript.runtime.tensors import from_dlpack
from tvmscript.tir.calls import EXTERN_CALLS, PACKED_CALLS, string_operand
from tvmscript.tir.failures import CHECKED, IN_RANGE

# Gives the module's PrimFunc of a name, as something to call with the interpreter's values.
Finder: TypeAlias = Callable[[str], Callable[..., object] | None]

_NOT_IN_C = ("sigmoid", "rsqrt", "popcount", "clz", "likely")
_C_FUNCTIONS = {name: function for name, function in FUNCTIONS.items() if name not in _NOT_IN_C}
_C_FUNCTIONS |= {"expm1": np.expm1, "cbrt": np.cbrt, "fmax": np.fmax, "fmin": np.fmin}
_C_FUNCTIONS |= {"rint": np.rint, "erfc": np.vectorize(math.erfc, otypes=[float])}
# C's `round` takes a tie away from zero, while `T.round` takes it to the even number.
_C_FUNCTIONS["round"] = lambda x: np.trunc(x) + np.trunc(2 * np.modf(x)[0])
_C_FUNCTIONS |= {f"{name}f": function for name, function in _C_FUNCTIONS.items()}
_C_FUNCTIONS |= dict.fromkeys(("abs", "labs", "llabs"), np.abs)

# Intrinsics as functions of the call and the values of its operands.
_ON_VALUES: dict[str, Callable[..., object]] = {
    "vectorlow": lambda call, vector: vector[..., : call.dtype.lanes],
    "vectorhigh": lambda call, vector: vector[..., call.dtype.lanes :],
    "vectorcombine": lambda _, *vectors: _joined(vectors),
    "assume": lambda _, condition: condition,
    "undef": lambda call: np.zeros((), call.dtype.element.numpy()),
}
_ON_MEMORY: dict[str, Callable[..., object]] = {
    "buffer_data": lambda _, view: view.data,
    "type_annotation": lambda call: call.dtype,
    "isnullptr": lambda _, pointer: np.array(pointer is None),
    "handle_add_byte_offset": lambda _, data, distance: data.plus(int(distance)),
    "ptr_byte_offset": lambda _, data, distance, __: data.plus(int(distance)),
    "tvm_access_ptr": lambda _, dtype, data, offset, *__: data.plus(int(offset) * dtype.itemsize),
    "tvm_stack_make_shape": lambda _, *dims: [int(dim) for dim in dims],
    "tvm_stack_make_array": lambda call, data, shape, strides, _, __, offset: View(
        "a tensor", data, call.args[4].dtype, shape, _if_list(strides), int(offset)
    ),
}


def _if_list(value: object) -> list[int]:
    return value if isinstance(value, list) else []


def _joined(vectors: Iterable[np.ndarray]) -> np.ndarray:
    parts = [np.atleast_1d(vector) for vector in vectors]
    points = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(p, (*points, p.shape[-1])) for p in parts], axis=-1)


def is_elementwise(call: prim.PrimCall) -> bool:
    """Whether `call` has no effect, and can be evaluated at many points at once."""
    name = prim.intrinsic_name(call)
    if name in EXTERN_CALLS:
        return getattr(call.args[0], "value", None) in (*_C_FUNCTIONS, IN_RANGE, CHECKED)
    return name in FUNCTIONS or name in _ON_VALUES or name in ("if_then_else", "reinterpret")


class CallEvaluator(ScalarEvaluator):
    """`values` has a `View` for each buffer."""

    def __init__(self, values: dict[Var, object], find: Finder) -> None:
        super().__init__(values)
        self._find = find

    def other(self, expr: Expr, of: Operands, active: Mask) -> np.ndarray | None:
        if isinstance(expr, BufferLoad):
            return self.values[expr.buffer].load([of(index) for index in expr.indices], active)
        if isinstance(expr, prim.Ramp | prim.Broadcast) and not expr.dtype.scalable:
            lanes = np.arange(expr.dtype.lanes)
            if isinstance(expr, prim.Broadcast):
                return np.broadcast_arrays(of(expr.value), lanes)[0]
            return numerics.cast(of(expr.base) + lanes * of(expr.stride), expr.dtype.element)
        if isinstance(expr, prim.Shuffle):
            chosen = _joined(map(of, expr.vectors))[..., [int(of(lane)) for lane in expr.indices]]
            return chosen.reshape(()) if chosen.shape == (1,) else chosen
        return super().other(expr, of, active)

    def other_call(self, call: prim.PrimCall, args: list[Any]) -> object:
        name = prim.intrinsic_name(call) or ""
        if name == "address_of" and isinstance(element := call.args[0], BufferLoad):
            return self.values[element.buffer].address([*map(self.evaluate, element.indices)])
        if rule := _ON_VALUES.get(name) or _ON_MEMORY.get(name):
            return rule(call, *args)
        is_handle = call.dtype.kind == "handle"
        if name == "reinterpret" and is_handle and isinstance(args[0], Pointer | str):
            return args[0]
        if isinstance(call.op, GlobalVar):
            return _as_result(self._callee(call.op.name_hint)(*map(_passed, args)), call)
        if name in EXTERN_CALLS and args[0] in _C_FUNCTIONS and not self._find(args[0]):
            return _as_result(_C_FUNCTIONS[args[0]](*map(numerics.widened, args[1:])), call)
        if name in EXTERN_CALLS or (name in PACKED_CALLS and self._find(args[0])):
            return _as_result(self._callee(args[0])(*map(_passed, args[1:])), call)
        if name in PACKED_CALLS:
            return _as_result(_call_packed(string_operand(call, 0), args[1:]), call)
        raise IRError("unsupported", f"the numpy target cannot evaluate T.{name}")

    def _callee(self, name: str) -> Callable[..., object]:
        function = self._find(name)
        if function is None:
            hint = 'compile for "c", or register a packed function and use T.call_packed'
            raise IRError("unsupported", f"the numpy target cannot call {name!r}", hint)
        return function


def _call_packed(name: str, args: list[object]) -> object:
    """A packed function gets buffers as tensors in row-major order, and may write to them."""
    from tvmscript.runtime.registry import get_global_func

    copies = ArgumentCopies(lambda array, _: not array.flags.c_contiguous, "C")
    tensors = {id(a): copies.copy_in(a.array(), Parameter()) for a in args if isinstance(a, View)}
    given = (
        from_dlpack(tensors[id(a)]) if id(a) in tensors else exported(_passed(a)) for a in args
    )
    result = get_global_func(name)(*given)
    copies.copy_out()
    return imported(result)


def _passed(value: object) -> object:
    """An operand as a callee takes it: arrays are tensors there, so scalars must not be."""
    if isinstance(value, View):
        return value.array()
    return value[()] if isinstance(value, np.ndarray) else value


def _as_result(value: object, call: prim.PrimCall) -> object:
    if call.dtype.kind in ("void", "handle"):
        return value
    number = value if isinstance(value, np.ndarray | np.generic | int | float) else 0
    return numerics.cast(number, call.dtype.element)
