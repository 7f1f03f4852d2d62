"""The operators that call, allocate or have effects, as the interpreter runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from tvmscript.interpreter.relax import BUILTINS, Frame
from tvmscript.interpreter.stack import Closure, run_to_end, start_call
from tvmscript.interpreter.values import writable, zeros
from tvmscript.ir.core import TupleType, Type
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, ExternFunc
from tvmscript.ir.types import TensorType
from tvmscript.ops.system.calls import fields_of
from tvmscript.runtime import formatting

Builtin = TypeVar("Builtin", bound=Callable[..., object])


def builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


@builtin("call_tir", "call_tir_with_grad", "call_tir_inplace", "call_dps_packed")
def _fill_outputs(
    frame: Frame,
    call: Call,
    function: object,
    operands: tuple[object, ...],
    sizes: tuple[int, ...] = (),
) -> object:
    (ty,) = call.ty_args
    places = call.attrs.get("inplace_indices") or [-1] * len(fields_of(ty))
    inputs = [writable(value) if at in places else value for at, value in enumerate(operands)]
    outputs = [
        _allocated(frame, field) if place < 0 else inputs[place]
        for field, place in zip(fields_of(ty), places)
    ]
    fresh = [output for output, place in zip(outputs, places) if place < 0]
    run_to_end(start_call(function, [*inputs, *fresh, *sizes]))
    return tuple(outputs) if isinstance(ty, TupleType) else outputs[0]


def _allocated(frame: Frame, ty: Type) -> np.ndarray:
    if isinstance(ty, TensorType) and ty.shape is not None and ty.dtype is not None:
        shape = frame.evaluate(ty.shape)
        if isinstance(shape, tuple):
            return zeros(shape, ty.dtype)
    raise IRError("unknown-shape", f"a tensor of type {ty!r} cannot be allocated")


@builtin("call_pure_packed", "call_inplace_packed")
def _call_packed(frame: Frame, call: Call, function: object, *args: object) -> object:
    return start_call(function, args)


@builtin("call_builtin_with_ctx")
def _call_with_context(
    frame: Frame, call: Call, function: object, args: tuple[object, ...]
) -> object:
    return start_call(function, (None, *args))  # There is no machine to pass.


@builtin("call_py_func")
def _call_by_name(frame: Frame, call: Call, name: str, args: tuple[object, ...]) -> object:
    return start_call(frame.evaluate(ExternFunc(name)), args)


@builtin("invoke_closure", "invoke_pure_closure")
def _invoke_closure(frame: Frame, call: Call, closure: object, args: tuple[object, ...]) -> object:
    return start_call(closure, args)


@builtin("make_closure")
def _make_closure(
    frame: Frame, call: Call, function: object, captured: tuple[object, ...]
) -> Closure:
    return Closure(lambda given: start_call(function, (*given, *captured)))


@builtin("null_value")
def _null(frame: Frame, call: Call) -> None:
    return None


@builtin("print")
def _print(frame: Frame, call: Call, template: str, *values: object) -> tuple[()]:
    formatting.show(template, *values)
    return ()


@builtin("assert_op")
def _assert(frame: Frame, call: Call, _: object, template: str, *values: object) -> tuple[()]:
    if not frame.truth(call.args[0]):
        formatting.fail_assertion(template, *values)
    return ()
