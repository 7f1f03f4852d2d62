"""Turns a module's methods into Relax functions, by calling each once on symbolic arguments."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from tvmscript.builder import BlockBuilder
from tvmscript.ir import relax
from tvmscript.ir.core import ANY, Expr, TupleType, Type, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import substitute, variables
from tvmscript.ir.types import ShapeType
from tvmscript.nn import spec as specs
from tvmscript.nn.effects import Effect, IOEffect
from tvmscript.nn.tensor import Object, Parameter, Tensor, bind, symbol, tensor_type

if TYPE_CHECKING:
    from tvmscript.nn.extern import ExternModule

INITIALIZER = "_initialize_effect"

_current: ContextVar[Exporter] = ContextVar("exporter")


class Exporter:
    """One export. With `debug`, functions also take the effect that `debug_func` needs."""

    def __init__(self, debug: bool) -> None:
        self.builder = BlockBuilder()
        self.io_effect = IOEffect() if debug else None
        self.extern_mods: list[ExternModule] = []
        self._constant = cache(lambda parameter: relax.const(parameter.data))

    @staticmethod
    def current() -> Exporter:
        if (exporter := _current.get(None)) is None:
            raise IRError("no-function", "no module is being exported", "use it in a method")
        return exporter

    def __enter__(self) -> Exporter:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def add_external_module(self, mod: ExternModule) -> None:
        if mod not in self.extern_mods:
            taken = {name for other in self.extern_mods for name in other.symbols}
            if clashes := sorted(taken & mod.symbols.keys()):
                raise ValueError(f"two external modules define {', '.join(clashes)}")
            self.extern_mods.append(mod)

    def build(
        self, spec: specs.ModuleSpec
    ) -> tuple[IRModule, list[tuple[str, Parameter]], list[ExternModule]]:
        parameters = list(spec.module.named_parameters())
        effects: dict[str, Effect] = {"_io": self.io_effect} if self.io_effect else {}
        for name, effect in spec.module._find(Effect):
            if not any(effect is known for known in effects.values()):
                effects[name] = effect
        with self:
            if effects:
                self._initializer(effects)
            for name, method in zip(spec.method_names, spec.method_specs):
                self._method(name, method, parameters, effects)
        return self.builder.finalize(), parameters, self.extern_mods

    def _initializer(self, effects: Mapping[str, Effect]) -> None:
        builder = self.builder
        with builder.function(INITIALIZER, []):
            with builder.dataflow():
                states = [var for name, e in effects.items() for var in e.emit_init(name, builder)]
                result = builder.emit_output(builder.emit(relax.Tuple(states)))
            builder.emit_func_output(result)

    def _method(
        self,
        name: str,
        method: specs.MethodSpec,
        parameters: Sequence[tuple[str, Parameter]],
        effects: Mapping[str, Effect],
    ) -> None:
        _require_arguments(name, method)
        symbols: dict[str, Var] = {}
        arguments = dict(zip(method.arg_names, method.arg_specs))
        inputs = [Var(arg, _type(spec, arg, symbols)) for arg, spec in arguments.items()]
        effects = {} if method.effect_mode == "none" else effects
        created = [effect.create(effect_name) for effect_name, effect in effects.items()]
        states = _Group("packed_effects", method.effect_mode, [v for vs in created for v in vs])
        weights = _Group("packed_params", method.param_mode, _variables_for(parameters))
        attrs = {"global_symbol": name, "num_input": len(inputs) + len(states.params)}

        builder = self.builder
        # A kernel may have taken the name. `finalize` gives it to the function that is public.
        own_name = f"{name}.method" if name in builder.emitter.module else name
        with builder.function(own_name, [*inputs, *states.params, *weights.params], attrs):
            with builder.dataflow():
                remaining = iter(states.unpack())
                for effect, own in zip(effects.values(), created):
                    effect.set_state(list(islice(remaining, len(own))))
                values = self._weights(parameters, weights)
                given = {v.name: _value(spec, v) for v, spec in zip(inputs, arguments.values())}
                with standing_for([parameter for _, parameter in parameters], values):
                    result = as_result(_call(method, given), name)
                if last := [var for effect in effects.values() for var in effect.finalize()]:
                    result = relax.Tuple([result, last])
                output = builder.emit_output(result)
            builder.emit_func_output(output)

    def _weights(self, parameters: Sequence[tuple[str, Parameter]], group: _Group) -> list[Expr]:
        """In the mode "none", a parameter is a constant. If it has no data, its variable is not
        defined, and the builder refuses it by name should the method use it."""
        if group.mode != "none":
            return [*group.unpack()]
        return [
            var if parameter.data is None else self._constant(parameter)
            for (_, parameter), var in zip(parameters, group.members)
        ]


def add_extern(mod: ExternModule) -> None:
    """Have `export_tvm` return `mod`, whose functions the method that is running calls."""
    Exporter.current().add_external_module(mod)


class _Group:
    """Values that a function takes together, in one of a spec's modes."""

    def __init__(self, name: str, mode: str, members: list[Var]) -> None:
        self.mode, self.members = mode, members
        packed = Var(name, TupleType([member.ty or ANY for member in members]))
        self.params = {"plain": members, "packed": [packed], "none": []}[mode]

    def unpack(self) -> list[Var]:
        if self.mode != "packed":
            return self.params
        fields = enumerate(self.members)
        return [bind(relax.TupleGetItem(self.params[0], at), var.name) for at, var in fields]


def _variables_for(parameters: Sequence[tuple[str, Parameter]]) -> list[Var]:
    """Dimensions of one name become one. As in TVM, those of the inputs stay apart from them."""
    types = [parameter._ty for _, parameter in parameters]
    first: dict[str, Var] = {}
    merged: dict[Var, Expr] = {var: first.setdefault(var.name, var) for var in variables(types)}
    return [Var(name, substitute(ty, merged)) for (name, _), ty in zip(parameters, types)]


@contextmanager
def standing_for(parameters: Sequence[Parameter], values: Sequence[Expr]) -> Iterator[None]:
    """Have each parameter stand for its value in the function that is being built."""
    before = [parameter._expr for parameter in parameters]
    try:
        for parameter, value in zip(parameters, values):
            parameter._expr = value
        yield
    finally:
        for parameter, value in zip(parameters, before):
            parameter._expr = value


def _require_arguments(name: str, method: specs.MethodSpec) -> None:
    for arg in inspect.signature(method.method).parameters.values():
        is_needed = arg.default is arg.empty and arg.kind not in (
            arg.VAR_POSITIONAL,
            arg.VAR_KEYWORD,
        )
        if is_needed and arg.name not in method.arg_names:
            raise TypeError(f"the spec of {name} does not describe its argument {arg.name}")


def _call(method: specs.MethodSpec, given: dict[str, object]) -> object:
    """By name where the method has the names, so that a spec may skip an optional argument."""
    known = inspect.signature(method.method).parameters
    try:
        if all(name in known and known[name].kind != known[name].POSITIONAL_ONLY for name in given):
            return method.method(**given)
        return method.method(*given.values())
    except IRError as error:
        if error.code == "undefined-variable" and not error.hint:
            error.hint = (
                "a parameter must be in an attribute or an nn container, not a plain list or "
                'dict; with the param_mode "none" it must have data'
            )
        raise


def _type(spec: specs.ArgSpecType, name: str, symbols: dict[str, Var]) -> Type:
    if isinstance(spec, specs.Tensor):
        return tensor_type(spec.shape, spec.dtype, symbols)
    if isinstance(spec, specs.Tuple):
        return TupleType([_type(e, f"{name}_{at}", symbols) for at, e in enumerate(spec.elements)])
    return ShapeType([symbol(name, symbols)]) if isinstance(spec, specs.Int) else ANY


def _value(spec: specs.ArgSpecType, var: Var) -> object:
    """What a method gets for the argument `var`."""
    if isinstance(spec, specs.Tuple):
        fields = [
            _value(element, bind(relax.TupleGetItem(var, at), f"{var.name}_{at}"))
            for at, element in enumerate(spec.elements)
        ]
        return fields if isinstance(spec.elements, list) else tuple(fields)
    if isinstance(spec, specs.Object):
        return spec.object_type(_expr=var, _name=var.name)
    return (
        var.ty.values[0] if isinstance(var.ty, ShapeType) and var.ty.values else Tensor(_expr=var)
    )


def as_result(value: object, method: str) -> Expr:
    if isinstance(value, list | tuple):
        return relax.Tuple([as_result(field, method) for field in value])
    if not isinstance(value, Tensor | Object):
        kinds = "tensors, objects, or lists or tuples of them"
        raise TypeError(f"{method} must return {kinds}, not {value!r:.80}")
    return value._expr
