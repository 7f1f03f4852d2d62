"""The intrinsics that call other code by its name."""

from __future__ import annotations

from tvmscript.ir import prim
from tvmscript.ir.core import StringImm
from tvmscript.ir.errors import IRError

EXTERN_CALLS = ("call_extern", "call_pure_extern")
PACKED_CALLS = ("call_packed", "call_cpacked")


def string_operand(call: prim.PrimCall, position: int) -> str:
    """The literal that an intrinsic takes at `position`, such as the name of what it calls."""
    if position < len(call.args) and isinstance(operand := call.args[position], StringImm):
        return operand.value
    message = f"operand {position} of T.{prim.intrinsic_name(call)} must be a string"
    raise IRError("argument-type", message)
