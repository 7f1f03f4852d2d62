"""How the members of `I`, `R` and `T` are described in stubs, references and editors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature

from tvmscript.parser.definitions import Decorator

_DECORATOR = "Read the definition below as TVMScript. It becomes IR, and Python does not run it."


class Written(str):
    """Source text, which a signature shows as it is."""

    __repr__ = str.__str__


def signature_of(member: Callable[..., object]) -> Signature:
    if isinstance(member, Decorator):
        options = [
            Parameter(k, Parameter.KEYWORD_ONLY, default=v) for k, v in member.options.items()
        ]
        subject = Parameter("definition", Parameter.POSITIONAL_OR_KEYWORD, default=None)
        return Signature([subject, *options])
    if hasattr(member, "node_fields") and member.__new__ is object.__new__:
        given = [field for field in member.node_fields if field.role.value != "derived"]
        return Signature(
            [Parameter(field.name, Parameter.POSITIONAL_OR_KEYWORD) for field in given]
        )
    call = inspect.getattr_static(member, "__call__", None)
    return inspect.signature(call.__func__ if isinstance(call, staticmethod) else member)


def default_of(parameter: Parameter) -> object:
    if parameter.default is parameter.empty:
        return parameter.empty
    value = parameter.default
    plain = str.__str__(value) if isinstance(value, str) else value
    is_literal = isinstance(plain, str | int | float | tuple | None)
    return Written(repr(plain).replace("'", '"') if is_literal else "...")


def documentation(member: object) -> str | None:
    while isinstance(member, partial):  # `T.floordiv` is described by the node that it makes.
        member = next((arg for arg in member.args if isinstance(arg, type)), member.func)
    return _DECORATOR if isinstance(member, Decorator) else inspect.getdoc(member)
