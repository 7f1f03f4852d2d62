"""The operators that call, allocate or have effects, as C."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvmscript.backend.c import source
from tvmscript.backend.c.host import BUILTINS, HostWriter
from tvmscript.backend.c.values import UNIT, Scalar, Shape, Tensor, TupleValue, Value, unboxed
from tvmscript.ir.core import Expr, GlobalVar, PrimType, StringImm, TupleType
from tvmscript.ir.dtype import INT64, DataType
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call, DataTypeImm, ExternFunc
from tvmscript.ir.types import TensorType
from tvmscript.ops.system.calls import fields_of
from tvmscript.runtime.formatting import FAIL_ASSERTION, PRINT, READ_EXTENT, REQUIREMENTS

Builtin = Callable[[HostWriter, Call], Value]
_BYTE = DataTypeImm(DataType("uint8"))


def builtin(*names: str) -> Callable[[Builtin], Builtin]:
    def register(function: Builtin) -> Builtin:
        BUILTINS.update(dict.fromkeys(names, function))
        return function

    return register


def _text(operand: Expr) -> str:
    if not isinstance(operand, StringImm):
        raise IRError("unsupported", f"{operand!r:.80} must be a literal string to be compiled")
    return operand.value


def _fields(w: HostWriter, operand: Expr) -> list[Value]:
    return list(unboxed(TupleValue, w.operand(operand)).fields)


@builtin("call_tir", "call_tir_with_grad", "call_tir_inplace", "call_dps_packed")
def _fill_outputs(w: HostWriter, call: Call) -> Value:
    callee, (ty,) = call.args[0], call.ty_args
    inputs, outputs, fresh = _fields(w, call.args[1]), [], []
    is_trusted = isinstance(callee, GlobalVar) and callee.name_hint in w.program.trusted
    for field, place in zip(
        fields_of(ty), call.attrs.get("inplace_indices") or [-1] * len(fields_of(ty))
    ):
        if place >= 0:
            if not is_trusted:  # Boxing copies a constant, which must not be overwritten.
                boxed = w.box(inputs[place])
                inputs[place] = w.match(boxed, field, "an argument that is overwritten")
                w.finish_matching()
            outputs.append(inputs[place])
            continue
        fresh.append(w.allocate(field))
        outputs.append(fresh[-1])
        if not is_trusted:  # It may leave elements unset, and they should not show earlier data.
            clear(w, fresh[-1])
    dims = unboxed(Shape, w.operand(call.args[2])).dims if call.args[2:] else []
    sizes = [Scalar(size, INT64) for size in dims]
    w.invoke(callee, [*inputs, *fresh, *sizes], borrowed=True)
    return TupleValue(outputs) if isinstance(ty, TupleType) else outputs[0]


def clear(w: HostWriter, tensor: Tensor) -> None:
    w.code.line(f"clear({tensor.data}, {' * '.join([str(tensor.dtype.itemsize), *tensor.dims])});")


@builtin("call_pure_packed", "call_inplace_packed")
def _call_packed(w: HostWriter, call: Call) -> Value:
    callee, *args = call.args
    name = getattr(callee, "global_symbol", "")
    if name in REQUIREMENTS:
        condition, message, *values = args
        kind, fails = REQUIREMENTS[name].__name__, f"!{w.size(condition)}"
        if not w.is_repeated(fails):
            w.fail(kind, _text(message), *map(w.value, values), when=fails)
        return UNIT
    if name == READ_EXTENT:
        count = unboxed(Tensor, w.match(w.operand(args[0]), TensorType((), INT64), "a count"))
        return Shape([w.simple(w.only_element(count), INT64)])
    return w.invoke(callee, [w.operand(arg) for arg in args])


@builtin("call_builtin_with_ctx")
def _call_with_context(w: HostWriter, call: Call) -> Value:
    return w.invoke(call.args[0], [_null(w, call), *_fields(w, call.args[1])])


@builtin("vm.call_tir_dyn")
def _call_with_sizes(w: HostWriter, call: Call) -> Value:
    callee, (*tensors, sizes) = call.args[0], _fields(w, call.args[1])
    if not isinstance(sizes, Shape):
        raise IRError("unknown-type", "the length of the shape in R.vm.call_tir_dyn must be known")
    callee = (
        w.program.module.get_global_var(callee.value) if isinstance(callee, StringImm) else callee
    )
    w.invoke(callee, [*tensors, *(Scalar(size, INT64) for size in sizes.dims)])
    return UNIT


@builtin("call_py_func")
def _call_by_name(w: HostWriter, call: Call) -> Value:
    return w.invoke(ExternFunc(_text(call.args[0])), _fields(w, call.args[1]))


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


def _report(w: HostWriter, handler: str, kind: str, args: tuple[Expr, ...]) -> None:
    values = w.boxed_array([w.operand(arg) for arg in args], borrowed=True)
    w.attempt(
        f"report({source.string(handler)}, {kind}, {source.string(_text(args[0]))}, {values})"
    )


@builtin("print")
def _print(w: HostWriter, call: Call) -> Value:
    _report(w, PRINT, "0", call.args)
    return UNIT


@builtin("assert_op")
def _assert(w: HostWriter, call: Call) -> Value:
    with w.code.block(f"if (!{w.truth(call.args[0])})"):
        _report(w, FAIL_ASSERTION, '"AssertionError"', call.args[1:])
    return UNIT


# Explicit memory. Storage is a tensor, and what is placed in it is a view.


def _address(w: HostWriter, operand: Expr) -> str:
    """The address of `operand`, boxed. The empty tuple means "left out", and becomes None."""
    value = w.operand(operand)
    is_left_out = isinstance(value, TupleValue) and not value.fields
    return (w.literal("(Value){0}") if is_left_out else w.box(value)).address


def _zeros(w: HostWriter, size: Expr, dtype: Expr) -> Value:
    shape = w.operand(size)
    shape = TupleValue([shape]) if isinstance(shape, Scalar) else shape
    return w.produce("make_zeros", w.box(shape).address, _address(w, dtype))


builtin("builtin.alloc_tensor")(lambda w, call: _zeros(w, call.args[0], call.args[1]))
builtin("vm.alloc_storage")(lambda w, call: _zeros(w, call.args[0], call.args[2]))
builtin("memory.alloc_storage")(lambda w, call: _zeros(w, call.args[0], _BYTE))
builtin("memory.kill_storage", "memory.kill_tensor", "vm.kill_object")(lambda w, call: UNIT)


def _integer(w: HostWriter, operand: Expr, what: str) -> str:
    return unboxed(Scalar, w.match(w.operand(operand), PrimType(INT64), what)).text


def _make_view(w: HostWriter, storage: Expr, shape: Expr, dtype: Expr, start: str) -> Value:
    packed = w.named(
        f"packed_form({_address(w, storage)}, {w.new_slot().address})", "const Value *"
    )
    w.attempt(f"!{packed}")
    return w.produce("make_view", packed, _address(w, shape), _address(w, dtype), start)


@builtin("memory.alloc_tensor", "vm.alloc_tensor")
def _place_tensor(w: HostWriter, call: Call) -> Value:
    storage, offset, shape, dtype, _ = call.args
    start, step = _integer(w, offset, "the offset"), call.dtype.itemsize
    message = f"the offset must be a multiple of {step}, not {{}}"
    w.fail("ValueError", message, start, when=f"{start} % {step}")
    return _make_view(w, storage, shape, dtype, start)


@builtin("memory.view")
def _view(w: HostWriter, call: Call) -> Value:
    storage, shape, dtype, offset = call.args
    start = "0" if isinstance(offset.ty, TupleType) else _integer(w, offset, "the offset")
    return _make_view(w, storage, shape, dtype, start)


# The fields of a tensor's description, given the tensor and for some an axis.
_FIELDS = {
    "ndim": "{}->ndim",
    "dtype_code": "{}->dtype.code",
    "dtype_bits": "{}->dtype.bits",
    "dtype_lanes": "{}->dtype.lanes",
    "byte_offset": "0",
    "elem_offset": "0",
    "shape_i": "{}->shape[{}]",
    "stride_i": "elements_after({}, {})",
}


def _inspect(formula: str, w: HostWriter, call: Call) -> Value:
    box = w.box(w.operand(call.args[0]), borrowed=True)
    w.checked(box, "check_tensor", 0, '""', -1, what="what is inspected")
    operands = [tensor := f"tensor_of({box.address})"]
    if call.args[1:]:
        axis, rank = w.simple(w.value(call.args[1]), INT64), f"{tensor}->ndim"
        operands.append(w.in_range(f"{axis} < 0 ? {axis} + {rank} : {axis}", rank, ""))
    return Scalar(w.simple(formula.format(*operands), call.dtype), call.dtype)


for _name, _formula in _FIELDS.items():
    builtin(f"inspect.tensor_{_name}")(partial(_inspect, _formula))
