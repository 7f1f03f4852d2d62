"""Python's own exceptions while a text is read: the user's mistakes, or our bugs.

A mistake that we check for is an `IRError`. Any other exception is a bug of ours, unless it came
from an operation on values that the user chose, such as a call or an index. Even then it is ours
if a type rule raised it, or a function of the parser whose annotations allow those arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from tvmscript.ir.errors import IRError, ScriptError, Span, did_you_mean
from tvmscript.ir.scalars import describe
from tvmscript.ops.inference import call_type
from tvmscript.ops.parameters import Unsuitable

if TYPE_CHECKING:
    from inspect import Signature

# What an operation raises for a value of the wrong kind.
BAD_VALUE = (
    TypeError,
    ValueError,
    AttributeError,
    LookupError,
    ArithmeticError,
    StopIteration,
    Unsuitable,
)
_MAX_LISTED = 4
# These aliases exist only for type checkers. A text writes both as strings.
_CHECKED_AS = {"DTypeLike": str, "TargetLike": str}


class InternalCompilerError(Exception):
    """A bug in tvmscript, which is this exception's cause. The text may well be right.

    It is neither a `ValueError` nor a `RuntimeError`, so no handler for bad input catches it.
    """

    @classmethod
    def at(cls, span: Span, bug: Exception) -> InternalCompilerError:
        return cls(f"tvmscript failed while reading {span}: {type(bug).__name__}: {bug}")


class UserCodeError(IRError):
    """An exception from the user's own Python, or from an operation on Python's values."""

    @classmethod
    def of(cls, error: Exception) -> UserCodeError:
        made = cls("bad-expression", f"{type(error).__name__}: {error}")
        made.__cause__ = error
        return made


def is_from_operands(error: Exception) -> bool:
    """Whether the values that an operation was given may explain `error`, which it raised."""
    if isinstance(error, IRError | ScriptError | InternalCompilerError | RecursionError):
        return False
    frames = _frames(error)
    if any(frame.f_code is call_type.__code__ for frame in frames):
        return False
    # The evaluator's frame is the innermost when it called a function that is written in C.
    module = frames[-1].f_globals.get("__name__", "")
    is_ours = module.startswith("tvmscript.") and module != "tvmscript.parser.evaluator"
    return isinstance(error, BAD_VALUE) or not is_ours


def _frames(error: Exception) -> list[FrameType]:
    from traceback import walk_tb

    return [frame for frame, _ in walk_tb(error.__traceback__)]


def accepts(
    callee: Callable[..., object], args: Sequence[object], keywords: Mapping[str, object]
) -> bool:
    """Whether `callee` is a function of the parser whose annotations allow these arguments."""
    from inspect import signature

    function = callee
    while inner := getattr(function, "func" if type(function) is partial else "__wrapped__", None):
        function = inner
    home = getattr(function, "__module__", None) or ""
    if not home.startswith("tvmscript.parser."):
        return False
    taken = signature(callee, eval_str=True, locals=_CHECKED_AS)
    if _binding_error(taken, args, keywords):
        return False
    given = taken.bind(*args, **keywords).arguments
    for name, parameter in taken.parameters.items():
        if parameter.annotation in (Any, parameter.empty):  # It passes them on to other code.
            return False
        if parameter.kind is parameter.VAR_KEYWORD:
            values = given.get(name, {}).values()
        elif parameter.kind is parameter.VAR_POSITIONAL:
            values = given.get(name, ())
        else:
            values = [given[name]] if name in given else []
        if not all(_is_instance(value, parameter.annotation) for value in values):
            return False
    return True


def _is_instance(value: object, annotation: object) -> bool:
    """False too where `annotation` cannot be checked, as a `Callable`'s parameters cannot."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_instance(value, part) for part in parts)
    if origin is tuple and parts[-1] is not ...:
        return (
            isinstance(value, tuple)
            and len(value) == len(parts)
            and all(map(_is_instance, value, parts))
        )
    if origin in (Sequence, list, tuple):
        return isinstance(value, list | tuple) and all(_is_instance(v, parts[0]) for v in value)
    if origin is Mapping:
        return isinstance(value, dict) and all(
            _is_instance(key, parts[0]) and _is_instance(item, parts[1])
            for key, item in value.items()
        )
    is_class = origin is None and isinstance(annotation, type) and annotation is not Any
    return is_class and annotation in type(value).__mro__


def _binding_error(
    taken: Signature, args: Sequence[object], keywords: Mapping[str, object]
) -> TypeError | None:
    try:
        taken.bind(*args, **keywords)
    except TypeError as error:
        return error
    return None


def of_call(
    name: str, callee: Callable[..., object], args: Sequence[object], keywords: Mapping[str, object]
) -> IRError:
    """Why `callee`, which the text calls `name`, refused these arguments."""
    from inspect import signature

    try:
        taken = signature(callee)
    except (TypeError, ValueError):  # Some of Python's own functions have none.
        return IRError("argument-type", f"{name} cannot take {_listed(args, keywords)}")
    plain = [each.replace(annotation=each.empty) for each in taken.parameters.values()]
    hint = f"it is {name}{taken.replace(parameters=plain, return_annotation=taken.empty)}"
    known = {key: value for key, value in keywords.items() if key in taken.parameters}
    if error := _binding_error(taken, args, keywords):
        if _binding_error(taken, args, known):
            return IRError("argument-count", f"{name}: {error}", hint)
        unknown = next(key for key in keywords if key not in known)
        hint = did_you_mean(str(unknown), taken.parameters) or hint
        return IRError("unknown-argument", f"{name} has no {unknown!r}", hint, unknown)
    return IRError("argument-type", f"{name} cannot take {_listed(args, keywords)}", hint)


def of_index(value: object, key: object) -> IRError:
    return IRError("bad-index", f"{describe(value)} cannot be indexed by {describe(key)}")


def of_operator(symbol: str, operands: Sequence[object], error: Exception) -> IRError:
    if isinstance(error, ZeroDivisionError):
        return IRError("division-by-zero", "division by zero")
    symbol = {"negate": "-"}.get(symbol, symbol)
    described = " and ".join(map(describe, operands))
    return IRError("bad-operator", f"`{symbol}` does not apply to {described}")


def _listed(args: Sequence[object], keywords: Mapping[str, object]) -> str:
    given = [describe(arg) for arg in args[: _MAX_LISTED + 1]]
    given += [f"{key}={describe(value)}" for key, value in keywords.items()]
    shown = given[:_MAX_LISTED] + ["..."] * (len(given) > _MAX_LISTED)
    return f"({', '.join(shown)})"


def drop_frames(error: BaseException | None) -> None:
    """A name that failed keeps its error, whose tracebacks would keep the whole parser alive."""
    while error is not None:
        error.__traceback__, error = None, error.__context__
