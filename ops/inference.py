"""The type and the purity of one call whose operands have their types."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from tvmscript.arith.requirements import are_collected
from tvmscript.arith.subtyping import call_result
from tvmscript.ir.core import AnyType, Expr, GlobalVar, Op, Type, Var, attribute_map
from tvmscript.ir.errors import IRError
from tvmscript.ir.node import Attrs
from tvmscript.ir.relax import Call, Constant, Tuple
from tvmscript.ir.types import FuncType, TensorType
from tvmscript.ops.declaration import DECLARED
from tvmscript.ops.omitted import possible_type
from tvmscript.ops.registry import find_operator


def callee_name(call: Call) -> str:
    op = call.op
    if isinstance(op, Op):
        return f"R.{op.name.removeprefix('relax.')}"
    if isinstance(op, Var | GlobalVar):
        return op.name_hint
    return getattr(op, "global_symbol", "the function")


def _value_of(arg: Expr, values: Mapping[Var, Expr]) -> Expr:
    while isinstance(arg, Var) and isinstance(arg.ty, AnyType) and arg in values:
        arg = values[arg]
    return arg


def call_type(
    call: Call, is_visible: Callable[[Var], bool], values: Mapping[Var, Expr] = {}
) -> Type:
    op = call.op
    if isinstance(op, Op):
        declared = DECLARED.get(op) or find_operator(op.name)
        if declared.sees_values:
            call = call.replace(args=[_value_of(arg, values) for arg in call.args])
        try:
            return declared.infer(call)
        except IRError:
            if (ty := possible_type(call, declared.infer, values)) is None:
                raise
            return ty
    # A function of the module shares no variable with its caller, even when it calls itself.
    is_shared = (lambda _: False) if isinstance(op, GlobalVar) else is_visible
    return call_result(op.ty, call.args, call.ty_args, callee_name(call), is_shared)


def attributes_of(call: Call) -> Attrs:
    """The attributes of `call`, with the defaults that one made without its operator may lack."""
    declared = DECLARED.get(call.op) if type(call.op) is Op else None
    if declared is None:
        return attribute_map(dict(call.attrs)) if call.attrs else call.attrs
    if len(call.attrs) >= len(declared.attributes):
        return call.attrs
    return declared.with_defaults(call.attrs)


def signature(call: Call) -> Hashable | None:
    """A key that is equal only for calls of one type, while both are alive; None if it has none."""
    if type(call.op) is not Op or are_collected():
        return None
    key = _identities(call.args, [id(call.op)])
    if call.ty_args:
        key += None, *map(id, call.ty_args)
    if not call.attrs:
        return tuple(key)
    found = (*key, *call.attrs, *call.attrs.values())
    try:
        hash(found)
    except TypeError:
        return None
    return found


def _identities(args: tuple[Expr, ...], key: list[Hashable]) -> list[Hashable]:
    for arg in args:
        if type(ty := arg.ty) is TensorType and isinstance(arg, Var):
            key.append(id(ty))
        elif type(arg) is GlobalVar:
            key.append((arg.name_hint, id(ty)))
        elif type(arg) is Constant and not arg.value.shape:  # A builder makes each scalar anew.
            key.append((id(ty), arg.value.dtype, bytes(arg.value.raw)))
        else:
            key.append(tuple(_identities(arg.fields, [])) if type(arg) is Tuple else id(arg))
    return key


def is_pure(call: Call) -> bool:
    if isinstance(call.op, Op):
        return DECLARED[call.op].is_pure
    return isinstance(call.op.ty, FuncType) and call.op.ty.purity
