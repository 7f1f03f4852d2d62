"""Python's own complaints about a text's calls and operations, in the language's words.

The functions of `I`, `R` and `T` check the mistakes that people make. For the endless other ways
to pass one the wrong kind of value, the caller is shown what was given and what is taken.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.scalars import describe
from tvmscript.ops.parameters import Unsuitable

# What Python raises for a value of the wrong kind. Anything else is a fault of ours.
COMPLAINTS = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, Unsuitable)
_MAX_LISTED = 4


def of_call(
    name: str, callee: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> IRError:
    """Why `callee`, which the text calls `name`, refused these arguments."""
    from inspect import signature

    try:
        taken = signature(callee)
    except (TypeError, ValueError):  # Some of Python's own functions have none.
        return IRError("argument-type", f"{name} cannot take {_listed(args, keywords)}")
    plain = [each.replace(annotation=each.empty) for each in taken.parameters.values()]
    hint = f"it is {name}{taken.replace(parameters=plain, return_annotation=taken.empty)}"
    try:
        taken.bind(*args, **keywords)
    except TypeError as error:
        if unknown := re.search(r"unexpected keyword argument '(.*)'", str(error)):
            hint = did_you_mean(unknown[1], taken.parameters) or hint
            return IRError("unknown-argument", f"{name} has no {unknown[1]!r}", hint, unknown[1])
        return IRError("argument-count", f"{name}: {error}", hint)
    return IRError("argument-type", f"{name} cannot take {_listed(args, keywords)}", hint)


def of_index(value: Any, key: Any) -> IRError:
    return IRError("bad-index", f"{describe(value)} cannot be indexed by {describe(key)}")


def of_operator(symbol: str, operands: Sequence[Any], error: Exception) -> IRError:
    if isinstance(error, ZeroDivisionError):
        return IRError("division-by-zero", "division by zero")
    symbol = {"negate": "-"}.get(symbol, symbol)
    described = " and ".join(map(describe, operands))
    return IRError("bad-operator", f"`{symbol}` does not apply to {described}")


def _listed(args: Sequence[Any], keywords: Mapping[str, Any]) -> str:
    given = [describe(arg) for arg in args[: _MAX_LISTED + 1]]
    given += [f"{key}={describe(value)}" for key, value in keywords.items()]
    shown = given[:_MAX_LISTED] + ["..."] * (len(given) > _MAX_LISTED)
    return f"({', '.join(shown)})"
