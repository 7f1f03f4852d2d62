"""Exporting a module's `forward` as a function of its own, in place of inlining it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from copy import copy
from functools import wraps
from typing import TypeGuard

from tvmscript.arith.subtyping import defined_symbols
from tvmscript.ir import relax
from tvmscript.ir.core import Expr, PrimType, Var
from tvmscript.ir.prim import is_prim
from tvmscript.ir.traversal import variables
from tvmscript.ir.types import ShapeExpr
from tvmscript.nn.exporter import as_result, standing_for
from tvmscript.nn.tensor import Object, Parameter, Tensor, bind, builder

_WORD_BOUNDARY = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class SubroutineMixin:
    """With `define_subroutine`, `forward` becomes a private function of its tensors and of the
    module's parameters. Calls that give equal functions share one."""

    define_subroutine = False

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        forward = inspect.getattr_static(cls, "forward", None)
        if inspect.isfunction(forward) and not hasattr(forward, "_may_be_subroutine"):
            cls.forward = _dispatching(forward)  # type: ignore[attr-defined]

    def named_parameters(self, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
        return iter(())


def _dispatching(forward: Callable[..., object]) -> Callable[..., object]:
    @wraps(forward)
    def dispatch(self: SubroutineMixin, *args: object, **kwargs: object) -> object:
        if not self.define_subroutine:
            return forward(self, *args, **kwargs)
        return _call(self, forward, inspect.signature(forward).bind(self, *args, **kwargs))

    vars(dispatch)["_may_be_subroutine"] = True
    return dispatch


class _Signature:
    """The parameters of a subroutine, and what its caller passes for each."""

    def __init__(self) -> None:
        self.arguments: dict[Var, Expr] = {}
        self._scalars: list[Expr] = []

    def parameter(self, argument: Expr, name: str) -> Var:
        self.arguments[var := Var(name, argument.ty)] = argument
        return var

    def inside(self, value: object, name: str) -> object:
        """What `forward` gets for `value`. Python's own values stay as they are."""
        if type(value) is list or type(value) is tuple:
            return type(value)(self.inside(each, f"{name}_{at}") for at, each in enumerate(value))
        if type(value) is dict:
            return {key: self.inside(each, str(key)) for key, each in value.items()}
        if isinstance(value, Expr) and is_prim(value):
            self._scalars.append(value)
        return _like(value, self.parameter(value._expr, name)) if _is_traced(value) else value

    def add_symbols(self) -> None:
        """Pass the symbols that are not a whole dimension of any parameter."""
        types = [var.ty for var in self.arguments if var.ty]
        known = {symbol for ty in types for symbol in defined_symbols(ty)}
        used = variables([*types, *self._scalars])
        if missing := [var for var in used if var not in known and type(var.ty) is PrimType]:
            self.parameter(ShapeExpr(missing), "symbols")


def _is_traced(value: object) -> TypeGuard[Tensor | Object]:
    return isinstance(value, Tensor | Object)


def _like(model: object, var: Var) -> object:
    """`var` as the kind of value that `model` is."""
    if isinstance(model, list | tuple):
        fields = [_like(each, bind(relax.TupleGetItem(var, at))) for at, each in enumerate(model)]
        return fields if isinstance(model, list) else tuple(fields)
    if isinstance(model, Object):
        (twin := copy(model))._expr = var
        return twin
    return Tensor(_expr=var)


def _call(
    module: SubroutineMixin, forward: Callable[..., object], given: inspect.BoundArguments
) -> object:
    current, signature = builder(), _Signature()
    name = _WORD_BOUNDARY.sub("_", type(module).__name__).lower()
    for argument, value in given.arguments.items():
        given.arguments[argument] = signature.inside(value, argument)
    parameters = {parameter: path for path, parameter in module.named_parameters()}
    weights = [signature.parameter(each._expr, path) for each, path in parameters.items()]
    signature.add_symbols()

    # Two modules of one class may compute different things from the same types, so every call is
    # traced, under a name that no function keeps, and `add_func` finds the equal ones.
    draft = current.get_unique_name(f"{name}.draft")
    with current.function(draft, list(signature.arguments), private=True):
        with current.dataflow(), standing_for(list(parameters), weights):
            result = forward(*given.args, **given.kwargs)
            output = current.emit_output(as_result(result, f"{type(module).__name__}.forward"))
        current.emit_func_output(output)
    function = current.emitter.module[draft]
    del current.emitter.module[draft]
    callee = current.add_normalized_func(function, name)
    call = relax.Call(callee, signature.arguments.values())
    return _like(result, bind(call, f"{callee.name_hint}_output"))
