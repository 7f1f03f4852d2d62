"""TVM's `build`, `relax.build`, `tirx.build` and `lower`, on top of `compile`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tvmscript.backend.driver import Pipeline, compile
from tvmscript.backend.targets import TargetLike, with_host
from tvmscript.ir.core import BaseFunc, Var
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.targets import Target
from tvmscript.runtime.executable import Executable
from tvmscript.te.schedule import Schedule
from tvmscript.te.tensor import Tensor

Inputs: TypeAlias = Schedule | BaseFunc | IRModule
Parameters: TypeAlias = Sequence[Tensor | Var]


def lower(
    inputs: Inputs, args: Parameters | None = None, name: str = "main", simple_mode: bool = False
) -> IRModule:
    """A module with the function `name`, from a schedule and its `args` or from a PrimFunc."""
    if isinstance(inputs, Schedule):
        if args is None:
            raise IRError("argument-count", "a schedule needs args, the function's parameters")
        return IRModule({name: inputs.function(args, name)})
    if isinstance(inputs, BaseFunc):
        return IRModule({name: inputs.with_attr("global_symbol", name)})
    if not isinstance(inputs, IRModule):
        raise IRError("not-a-module", f"expected a schedule or a module, not {inputs!r}")
    return inputs


def build(
    inputs: Inputs,
    args: Parameters | TargetLike = None,
    target: TargetLike = None,
    target_host: TargetLike = None,
    name: str | None = None,
) -> Executable:
    """Compile what `lower` takes. Without a schedule, the second argument may be the target."""
    if isinstance(args, str | Mapping | Target):
        args, target = None, target or args
    own = inputs.attrs.get("global_symbol", "main") if isinstance(inputs, BaseFunc) else None
    module = lower(inputs, args, name or own or "default_function")
    return compile(module, with_host(target, target_host))


def build_relax(
    mod: IRModule,
    target: TargetLike = None,
    params: Mapping[str, object] | None = None,
    relax_pipeline: Pipeline = "default",
    tir_pipeline: Pipeline = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
) -> Executable:
    """`relax.build`. As in TVM, `params` binds no parameter: BindParams does that."""
    if system_lib:
        raise IRError("unsupported", "there is no system library", "use export_library")
    return compile(mod, target, relax_pipeline=relax_pipeline, tir_pipeline=tir_pipeline)


def build_tir(
    mod: IRModule | BaseFunc, target: TargetLike = None, pipeline: Pipeline = "default"
) -> Executable:
    """`tirx.build`."""
    return compile(mod, target, tir_pipeline=pipeline)
