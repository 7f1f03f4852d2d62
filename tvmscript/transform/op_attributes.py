"""Facts about operators, by TVM's keys: those that declarations hold, and those that users add."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tvmscript.builder import BlockBuilder
from tvmscript.ir.core import Expr, Op
from tvmscript.ir.errors import IRError
from tvmscript.ir.relax import Call
from tvmscript.ops.declaration import DECLARED
from tvmscript.tir.intrinsics import INTRINSICS
from tvmscript.transform.adjoints import REGISTERED_RULES, gradient_rule
from tvmscript.transform.legalize import REGISTERED, lowered_call, register_legalize

V = TypeVar("V")
# Each value with its level. One of a higher level replaces it.
_added: dict[tuple[Op, str], tuple[object, int]] = {}
# TVM's own passes obey these keys. Ours would not, so they cannot be set.
_DECLARED = ("FPurity", "FInferType", "FNormalize", "TOpPattern", "TCallEffectKind")


def operator_names() -> list[str]:
    return sorted({op.name for op in DECLARED} | {each.op.name for each in INTRINSICS.values()})


def get_op_attr(op: Op, key: str) -> object:
    if (op, key) in _added:
        return _added[op, key][0]
    if (declared := DECLARED.get(op)) is None:
        return op.name.partition(".")[2] if key == "TScriptPrinterName" else None
    facts = {
        "FPurity": declared.is_pure,
        "FInferType": lambda call, builder: builder.normalize(call).ty,
        "FLegalize": _legalized if declared.lower else None,
        "FPrimalGradient": gradient_rule(op),
    }
    return facts.get(key)


def _legalized(builder: BlockBuilder, call: Call) -> Expr:
    """`call` as LegalizeOps writes it. Its kernel joins the builder's module."""
    typed = builder.normalize(call)
    return (lowered_call(typed, builder.add_func) if isinstance(typed, Call) else None) or typed


def register_op_attr(
    op_name: str, attr_key: str, value: V | None = None, level: int = 10
) -> V | Callable[[V], V]:
    """Keep `value` for `Op.get_attr` to give. Without one, this is a decorator."""
    if attr_key in _DECLARED:
        hint = "it is part of the operator's declaration"
        raise IRError("unsupported", f"{attr_key} cannot be set", hint)
    key = Op.get(op_name), attr_key

    def register(given: V) -> V:
        held = _added.get(key, (None, 0))[1]
        if held == level:
            message = f"{op_name} already has {attr_key} at level {level}"
            raise IRError("bad-attribute", message, "give a higher level")
        if held < level:
            _added[key] = given, level
            if attr_key == "FLegalize" and callable(given):
                register_legalize(op_name, given)
            if attr_key == "FPrimalGradient" and callable(given):
                REGISTERED_RULES[key[0]] = given
        return given

    return register if value is None else register(value)


def reset_op_attr(op: Op, key: str) -> None:
    if _added.pop((op, key), None) and key == "FLegalize":
        REGISTERED.pop(op.name, None)
    if key == "FPrimalGradient":
        REGISTERED_RULES.pop(op, None)
