"""Relax's operators applied to tensor expressions, which is what `topi` is made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, TypeVar

from tvmscript import te
from tvmscript.builder.translation import Translator
from tvmscript.ir import scalars
from tvmscript.ir.core import Scalar, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.types import TensorType
from tvmscript.ops import PUBLIC
from tvmscript.ops.lowering import tensors_in

_F = TypeVar("_F", bound=Callable[..., object])


def results(name: str, /, *args: object, **kwargs: object) -> list[te.Tensor]:
    """The lowering of `R.<name>(*args, **kwargs)`, whose tensors are tensor expressions."""
    translator = Translator()

    def stand_in(value: object) -> object:
        if isinstance(value, te.Tensor):
            var = Var(value.name, TensorType(value.shape, value.dtype))
            translator.values[var] = value
            return var
        return [*map(stand_in, value)] if isinstance(value, list | tuple) else value

    return tensors_in(translator.operator(PUBLIC[name](*map(stand_in, args), **kwargs)))


def result(name: str, /, *args: object, **kwargs: object) -> te.Tensor:
    """As `results`, for an operator that has one."""
    return results(name, *args, **kwargs)[0]


def as_tensor(value: te.Tensor | Scalar, dtype: str) -> te.Tensor:
    if isinstance(value, te.Tensor):
        return value.astype(dtype)
    return te.compute((), lambda: scalars.cast(value, dtype), "constant")


def named(function: _F, name: str, operator: str) -> _F:
    """`emit_te` calls a PrimFunc by the name of the function that it was made from."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = PUBLIC[operator].__doc__
    return function


def require_default(value: object, default: object, argument: str) -> None:
    if value != default:
        raise IRError("unsupported", f"topi takes only {argument}={default!r} here, not {value!r}")


def refusal(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, for the functions of TVM's that it lacks."""

    def refuse(name: str) -> NoReturn:
        message = f"{module}.{name} is not available: tvmscript leaves out this part of topi"
        raise AttributeError(f"{message} (use relax.op or te)")

    return refuse
