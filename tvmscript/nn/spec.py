"""Which methods of a module are exported, and the types of their arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from tvmscript import runtime
from tvmscript.ir.dtype import DTypeLike
from tvmscript.ir.errors import did_you_mean
from tvmscript.nn import tensor

if TYPE_CHECKING:
    from tvmscript.nn.core import Module

ArgSpecType: TypeAlias = "Int | Tensor | Object | Tuple"
# By argument: a spec, `int`, or a list or a tuple of those. The key "$" holds the modes.
MethodSpecType: TypeAlias = "MethodSpec | Mapping[str, object]"
ModuleSpecType: TypeAlias = "ModuleSpec | Mapping[str, MethodSpecType]"

_MODES = ("plain", "packed", "none")


class Int:
    """An integer that can be used as a dimension. It is passed as a shape of length one."""

    def __repr__(self) -> str:
        return "int"


class Tensor:
    """A tensor. A string in its shape names a dimension, which a method's arguments share."""

    def __init__(self, shape: tensor.ShapeLike, dtype: DTypeLike) -> None:
        tensor.tensor_type(shape, dtype, {})  # So that a mistake is reported where it is made.
        self.shape, self.dtype = list(shape), dtype

    def __repr__(self) -> str:
        return f"Tensor([{', '.join(map(str, self.shape))}], '{self.dtype}')"


@dataclass(eq=False, repr=False)
class Object:
    """An opaque value, which the method gets as an `object_type`."""

    object_type: type[tensor.Object]

    def __repr__(self) -> str:
        return "object"


@dataclass(eq=False, repr=False)
class Tuple:
    """A Relax tuple, which the method gets as a list or a tuple, whichever `elements` is."""

    name: str
    elements: Sequence[ArgSpecType]

    def __repr__(self) -> str:
        return repr(self.elements)


def _argument(raw: object, name: str) -> ArgSpecType:
    if raw is int or raw is Int:
        return Int()
    if isinstance(raw, list | tuple):
        elements = [_argument(each, f"{name}_{at}") for at, each in enumerate(raw)]
        return Tuple(name, elements if isinstance(raw, list) else tuple(elements))
    if not isinstance(raw, Int | Tensor | Object | Tuple):
        kinds = "spec.Tensor, spec.Object, int, or a list or a tuple of those"
        raise TypeError(f"the spec of {name} must be {kinds}, not {raw!r}")
    return raw


def _describing(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_describing, value))
    if hasattr(value, "__dlpack__"):
        example = runtime.from_dlpack(value)
        return Tensor(example.shape, example.dtype)
    return int if isinstance(value, int) else value


@dataclass(eq=False, repr=False)
class MethodSpec:
    """The modes say how the function takes the module's parameters and its effects: "plain" as an
    argument each, "packed" as one tuple, or with "none" not at all."""

    method: Callable[..., object]
    arg_names: list[str]
    arg_specs: list[ArgSpecType]
    param_mode: str
    effect_mode: str

    def __post_init__(self) -> None:
        for name in ("param_mode", "effect_mode"):
            if (mode := getattr(self, name)) not in _MODES:
                raise ValueError(f"{name} must be one of {', '.join(_MODES)}, not {mode!r}")

    @staticmethod
    def from_raw(spec: MethodSpecType, method: Callable[..., object]) -> MethodSpec:
        """The arguments are in the method's order. As in TVM, names that it lacks are ignored."""
        if isinstance(spec, MethodSpec):
            return spec
        modes = spec.get("$", {})
        if not isinstance(modes, Mapping) or modes.keys() - {"param_mode", "effect_mode"}:
            raise ValueError(f'"$" holds a param_mode and an effect_mode, not {modes!r}')
        names = [name for name in inspect.signature(method).parameters if name in spec]
        arguments = [_argument(spec[name], name) for name in names]
        param_mode, effect_mode = (modes.get(f"{m}_mode", "plain") for m in ("param", "effect"))
        return MethodSpec(method, names, arguments, param_mode, effect_mode)

    @staticmethod
    def from_torch(args: Sequence[object], method: Callable[..., object]) -> MethodSpec:
        """The spec that fits example arguments."""
        given = inspect.signature(method).bind(*args).arguments
        return MethodSpec.from_raw({name: _describing(arg) for name, arg in given.items()}, method)

    def _repr(self, name: str) -> str:
        return f"{name}({', '.join(map('{}: {!r}'.format, self.arg_names, self.arg_specs))})"

    def __repr__(self) -> str:
        return self._repr("MethodSpec")


@dataclass(eq=False, repr=False)
class ModuleSpec:
    module: Module
    method_names: list[str]
    method_specs: list[MethodSpec]

    @staticmethod
    def from_raw(spec: ModuleSpecType, module: Module) -> ModuleSpec:
        if isinstance(spec, ModuleSpec):
            return spec
        for name in spec:
            if not callable(getattr(module, name, None)):
                hint = did_you_mean(name, dir(module)) or 'a spec is {"forward": {"x": ...}}'
                raise AttributeError(f"{type(module).__name__} has no method {name!r}: {hint}")
        methods = [MethodSpec.from_raw(raw, getattr(module, name)) for name, raw in spec.items()]
        return ModuleSpec(module, list(spec), methods)

    def __repr__(self) -> str:
        lines = map(MethodSpec._repr, self.method_specs, self.method_names)
        return "\n  ".join(["ModuleSpec:", *lines])
