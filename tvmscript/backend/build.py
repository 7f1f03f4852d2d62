"""TVM's other ways to compile, such as `build` with a schedule and its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvmscript.backend import compile
from tvmscript.backend.targets import with_host
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.runtime.executable import Executable
from tvmscript.te.schedule import Schedule


def lower(
    inputs: Any, args: Sequence[Any] | None = None, name: str = "main", simple_mode: bool = False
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
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str | None = None,
) -> Executable:
    """Compile what `lower` takes. Without a schedule, the second argument may be the target."""
    if not isinstance(inputs, Schedule) and target is None:
        args, target = None, args
    own = inputs.attrs.get("global_symbol", "main") if isinstance(inputs, BaseFunc) else None
    module = lower(inputs, args, name or own or "default_function")
    return compile(module, with_host(target, target_host))


def build_relax(
    mod: IRModule,
    target: Any = None,
    params: Any = None,
    relax_pipeline: Any = "default",
    tir_pipeline: Any = "default",
    exec_mode: str = "bytecode",
    *,
    system_lib: bool | None = None,
) -> Executable:
    """`relax.build`. As in TVM, `params` binds no parameter: BindParams does that."""
    if system_lib:
        raise IRError("unsupported", "there is no system library", "use export_library")
    return compile(mod, target, relax_pipeline=relax_pipeline, tir_pipeline=tir_pipeline)


def build_tir(
    mod: IRModule | BaseFunc, target: Any = None, pipeline: Any = "default"
) -> Executable:
    """`tirx.build`."""
    return compile(mod, target, tir_pipeline=pipeline)
