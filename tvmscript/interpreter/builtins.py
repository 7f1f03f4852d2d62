"""The operators that call, allocate or have effects, as the interpreter runs them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmscript.interpreter.relax import BUILTINS, Frame
from tvmscript.interpreter.stack import Closure, run_to_end, start_call
from tvmscript.interpreter.values import writable, zeros
from tvmscript.ir.core import TupleType
from tvmscript.ir.relax import Call, ExternFunc
from tvmscript.ops.system.calls import fields_of
from tvmscript.runtime import formatting

Builtin = Callable[[Frame, Call, list[Any]], Any]


def builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


@builtin("call_tir", "call_tir_with_grad", "call_tir_inplace", "call_dps_packed")
def _fill_outputs(frame: Frame, call: Call, args: list[Any]) -> Any:
    function, inputs, *sizes = args
    (ty,) = call.ty_args
    wanted: Any = fields_of(ty)
    places = call.attrs.get("inplace_indices") or [-1] * len(wanted)
    inputs = [writable(value) if at in places else value for at, value in enumerate(inputs)]
    outputs = [
        zeros(frame.evaluate(field.shape), field.dtype) if place < 0 else inputs[place]
        for field, place in zip(wanted, places)
    ]
    fresh = [output for output, place in zip(outputs, places) if place < 0]
    run_to_end(start_call(function, [*inputs, *fresh, *(sizes[0] if sizes else ())]))
    return tuple(outputs) if isinstance(ty, TupleType) else outputs[0]


@builtin("call_pure_packed", "call_inplace_packed")
def _call_packed(frame: Frame, call: Call, args: list[Any]) -> Any:
    return start_call(args[0], args[1:])


@builtin("call_builtin_with_ctx")
def _call_with_context(frame: Frame, call: Call, args: list[Any]) -> Any:
    return start_call(args[0], (None, *args[1]))  # There is no machine to pass.


@builtin("call_py_func")
def _call_by_name(frame: Frame, call: Call, args: list[Any]) -> Any:
    return start_call(frame.evaluate(ExternFunc(args[0])), args[1])


@builtin("invoke_closure", "invoke_pure_closure")
def _invoke_closure(frame: Frame, call: Call, args: list[Any]) -> Any:
    return start_call(*args)


@builtin("make_closure")
def _make_closure(frame: Frame, call: Call, args: list[Any]) -> Closure:
    function, captured = args
    return Closure(lambda given: start_call(function, (*given, *captured)))


@builtin("null_value")
def _null(frame: Frame, call: Call, args: list[Any]) -> None:
    return None


@builtin("print")
def _print(frame: Frame, call: Call, args: list[Any]) -> tuple[()]:
    formatting.show(*args)
    return ()


@builtin("assert_op")
def _assert(frame: Frame, call: Call, args: list[Any]) -> tuple[()]:
    if not frame.truth(call.args[0]):
        formatting.fail_assertion(*args[1:])
    return ()
