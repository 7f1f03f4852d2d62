"""A compiled module that is called like PyTorch's, with its parameters and effects out of sight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from tvmscript import runtime
from tvmscript.backend.driver import Pipeline, compile
from tvmscript.nn import spec as specs
from tvmscript.nn.exporter import INITIALIZER, Exporter
from tvmscript.runtime import Device, ShapeTuple, Tensor, VirtualMachine
from tvmscript.runtime.executable import Function
from tvmscript.transform.extern_modules import AttachExternModules


def _to_torch(tensor: Tensor) -> object:
    import torch

    return torch.from_dlpack(tensor)


_FORMATS: dict[str, Callable[[Tensor], object]] = {"torch": _to_torch, "numpy": np.asarray}


class TorchModule:
    """`module["forward"](*args)` runs a method of `spec` in `vm`. `params` are the values of the
    parameters, for the methods that take them."""

    def __init__(
        self,
        spec: specs.ModuleSpec,
        vm: VirtualMachine,
        params: Sequence[Tensor],
        out_format: str = "torch",
    ) -> None:
        self.spec, self.vm, self.params = spec, vm, params
        self.effects = vm[INITIALIZER]() if INITIALIZER in vm.names else ()
        self._convert = _FORMATS[out_format]

    def __getitem__(self, method_name: str) -> Function:
        function = self.vm[method_name]
        method = self.spec.method_specs[self.spec.method_names.index(method_name)]

        def call(*args: object) -> object:
            if len(args) != len(method.arg_specs):
                raise TypeError(f"{method._repr(method_name)} is given {len(args)} arguments")
            result = function(
                *map(_argument, method.arg_specs, args),
                *_in_mode(self.effects, method.effect_mode),
                *_in_mode(self.params, method.param_mode),
            )
            if self.effects and method.effect_mode != "none":
                result, self.effects = result
            return self._result(result)

        return call

    def _result(self, value: object) -> object:
        if type(value) is tuple:
            return [self._result(field) for field in value]
        return self._convert(value) if isinstance(value, Tensor) else value


def _in_mode(values: Sequence[object], mode: str) -> Sequence[object]:
    return values if mode == "plain" else [tuple(values)] if mode == "packed" else ()


def _argument(spec: specs.ArgSpecType, value: object) -> object:
    """What does not fit its spec is left for the compiled function to refuse."""
    if isinstance(spec, specs.Int) and isinstance(value, int | np.integer):
        return ShapeTuple([int(value)])
    if isinstance(spec, specs.Tuple) and isinstance(value, list | tuple):
        return (*map(_argument, spec.elements, value), *value[len(spec.elements) :])
    return value


def compiled(
    spec: specs.ModuleSpec, device: Device | str, pipeline: Pipeline, out_format: str, debug: bool
) -> TorchModule:
    """See `Module.jit`."""
    if out_format not in _FORMATS:
        raise ValueError(f'out_format must be "torch" or "numpy", not {out_format!r}')
    if out_format == "torch" and not find_spec("torch"):
        raise ModuleNotFoundError('PyTorch is not installed: pass out_format="numpy"', name="torch")
    if unset := [name for name, each in spec.module.named_parameters() if each.data is None]:
        raise ValueError(f"these parameters have no data: {', '.join(unset)}")
    # As constants, the weights are transposed and packed once, and not in every call.
    spec = replace(spec, method_specs=[replace(m, param_mode="none") for m in spec.method_specs])
    mod, _, external = Exporter(debug).build(spec)
    place = runtime.device(device) if isinstance(device, str) else device
    target = "c" if place.type == "cpu" else place.type
    built = compile(AttachExternModules(external)(mod), target, relax_pipeline=pipeline)
    return TorchModule(spec, VirtualMachine(built, place), [], out_format)
