"""The operators that call, allocate or have effects, as C."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvmscript.backend.c import source
from tvmscript.backend.c.host import BUILTINS, HostWriter
from tvmscript.backend.c.values import UNIT, Pack, Scalar, Shape, Tensor, Value
from tvmscript.ir.core import GlobalVar, TupleType
from tvmscript.ir.dtype import INT64
from tvmscript.ir.relax import Call, ExternFunc
from tvmscript.ir.types import TensorType
from tvmscript.ops.calls import fields_of
from tvmscript.runtime.formatting import FAIL_ASSERTION, PRINT, READ_EXTENT, REQUIRE

Builtin = Callable[[HostWriter, Call], Value]


def builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


def _fields(w: HostWriter, operand: Any) -> list[Value]:
    pack: Any = w.operand(operand)
    return list(pack.fields)


@builtin("call_tir", "call_tir_with_grad", "call_tir_inplace", "call_dps_packed")
def _fill_outputs(w: HostWriter, call: Call) -> Value:
    callee, (ty,) = call.args[0], call.ty_args
    inputs, outputs, fresh = _fields(w, call.args[1]), [], []
    is_trusted = isinstance(callee, GlobalVar) and callee.name_hint in w.program.trusted
    for field, place in zip(
        fields_of(ty), call.attrs.get("inplace_indices") or [-1] * len(fields_of(ty))
    ):
        if place >= 0:
            # Boxing copies a constant, which must not be overwritten.
            inputs[place] = w.match(w.box(inputs[place]), field, "an argument that is overwritten")
            w.finish_matching()
            outputs.append(inputs[place])
            continue
        fresh.append(w.allocate(field))
        outputs.append(fresh[-1])
        if not is_trusted:  # It may leave elements unset, and they should not show earlier data.
            clear(w, fresh[-1])
    sizes: Any = w.operand(call.args[2]) if call.args[2:] else Shape([])
    w.invoke(callee, [*inputs, *fresh, *(Scalar(size, INT64) for size in sizes.dims)])
    return Pack(outputs) if isinstance(ty, TupleType) else outputs[0]


def clear(w: HostWriter, tensor: Tensor) -> None:
    w.code.line(f"clear({tensor.data}, {' * '.join([str(tensor.dtype.itemsize), *tensor.dims])});")


@builtin("call_pure_packed", "call_inplace_packed")
def _call_packed(w: HostWriter, call: Call) -> Value:
    callee, *args = call.args
    if isinstance(callee, ExternFunc) and callee.global_symbol == REQUIRE:
        condition, message, *values = args
        w.fail("ValueError", message.value, *map(w.value, values), when=f"!{w.value(condition)}")  # type: ignore[attr-defined]
        return UNIT
    if isinstance(callee, ExternFunc) and callee.global_symbol == READ_EXTENT:
        count: Any = w.match(w.operand(args[0]), TensorType((), INT64), "a count")
        return Shape([w.simple(w.only_element(count), INT64)])
    return w.invoke(callee, [w.operand(arg) for arg in args])


@builtin("call_py_func")
def _call_by_name(w: HostWriter, call: Call) -> Value:
    return w.invoke(ExternFunc(call.args[0].value), _fields(w, call.args[1]))  # type: ignore[attr-defined]


@builtin("invoke_closure", "invoke_pure_closure")
def _invoke_closure(w: HostWriter, call: Call) -> Value:
    return w.invoke(call.args[0], _fields(w, call.args[1]))


@builtin("make_closure")
def _make_closure(w: HostWriter, call: Call) -> Value:
    parts = [w.operand(call.args[0]), *_fields(w, call.args[1])]
    return w.produce("make_closure", w.boxed_array(parts))


@builtin("null_value")
def _null(w: HostWriter, call: Call) -> Value:
    return w.literal("(Value){0}")


def _report(w: HostWriter, handler: str, kind: str, args: Any) -> None:
    values = w.boxed_array([w.operand(arg) for arg in args], borrowed=True)
    w.attempt(f"report({source.string(handler)}, {kind}, {source.string(args[0].value)}, {values})")


@builtin("print")
def _print(w: HostWriter, call: Call) -> Value:
    _report(w, PRINT, "0", call.args)
    return UNIT


@builtin("assert_op")
def _assert(w: HostWriter, call: Call) -> Value:
    with w.code.block(f"if (!{w.truth(call.args[0])})"):
        _report(w, FAIL_ASSERTION, '"AssertionError"', call.args[1:])
    return UNIT
