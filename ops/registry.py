"""Finding operators by name or by call."""

from __future__ import annotations

from tvmscript.ir.core import Op
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ops.declaration import DECLARED, Operator


def find_operator(name: str) -> Operator:
    """The operator whose full name is `name`, such as "relax.nn.relu"."""
    declared = DECLARED.get(Op(name))
    if declared is None:
        hint = did_you_mean(name, (op.name for op in DECLARED))
        raise IRError("unknown-operator", f"there is no operator {name!r}", hint)
    return declared
