"""`compile`: chooses a target and takes a module there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from tvmscript.arith.known_values import without_known_values
from tvmscript.backend.cpu.toolchain import find_compiler, toolchain
from tvmscript.backend.profiling import KernelTime, measure
from tvmscript.ir import relax
from tvmscript.ir.core import BaseFunc, Op
from tvmscript.ir.errors import IRError, did_you_mean
from tvmscript.ir.module import IRModule
from tvmscript.ir.traversal import collector_paused, walk
from tvmscript.runtime.machine import Executable
from tvmscript.transform.true_shapes import with_true_shapes

if TYPE_CHECKING:
    from tvmscript.backend.launches import Scheduler
    from tvmscript.backend.lowering import Lowering

_KINDS = {"numpy": "numpy", "c": "c", "llvm": "c", "cuda": "cuda", "ext_dev": "ext_dev"}
_NEEDS_SEVERAL_MACHINES = ("relax.ccl.", "relax.dist.")


class Destination(NamedTuple):
    kind: str
    cpu: str = "native"
    options: Mapping[str, Any] = MappingProxyType({})


def destination(target: Any) -> Destination:
    """From a name with options such as "c -mcpu=haswell", a dict or a `Target`."""
    if target is None:
        return Destination("c" if find_compiler() else "numpy")
    if isinstance(target, str):
        kind, *words = target.split() or [""]
        options = {
            key.lstrip("-"): value for key, _, value in (word.partition("=") for word in words)
        }
    else:
        options = dict(getattr(target, "config", target))
        kind = options.get("kind", "")
    if kind not in _KINDS:
        hint = did_you_mean(kind, _KINDS) or f"use one of {', '.join(_KINDS)}"
        raise IRError("unknown-target", f"there is no target {kind!r}", hint)
    cpu = options.get("mcpu") or options.get("march") or "native"
    return Destination(_KINDS[kind], cpu, options)


def public_names(module: IRModule) -> dict[str, str]:
    """The functions that callers see, and their names in the module. With none public, all are."""
    defined = {n: f for n, f in module.definitions.items() if not isinstance(f, relax.ExternFunc)}
    public = {f.attrs["global_symbol"]: n for n, f in defined.items() if "global_symbol" in f.attrs}
    if "main" in defined:
        public.setdefault("main", "main")
    return public or {name: name for name in defined}


def _as_module(mod: Any) -> IRModule:
    if not isinstance(mod, IRModule | BaseFunc):
        raise IRError(
            "not-a-module", f"expected a module or a function, not a {type(mod).__name__}"
        )
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    functions = [f for f in module.definitions.values() if isinstance(f, relax.Function)]
    for part in walk(functions, lambda part: not part.is_closed):
        if isinstance(part, Op) and part.name.startswith(_NEEDS_SEVERAL_MACHINES):
            message = f"R.{part.name.removeprefix('relax.')} needs several machines"
            raise IRError("unsupported", message, "it can be parsed and printed, but not run")
    return with_true_shapes(without_known_values(module))


def _scheduler(where: Destination) -> Scheduler:
    if where.kind == "cuda":
        from tvmscript.backend.cuda import hardware
        from tvmscript.backend.cuda import schedule as on_gpu

        return on_gpu.scheduler(hardware.Hardware.with_options(where.options))
    from tvmscript.backend.cpu.hardware import Hardware
    from tvmscript.backend.cpu.schedule import scheduler

    return scheduler(Hardware.with_features(toolchain(where.cpu).macros))


def lowered(mod: Any, target: Any = "c", is_timed: bool = False) -> Lowering:
    """The `Lowering` of a module for a native target: Relax that only calls kernels."""
    from tvmscript.backend.lowering import Lowering
    from tvmscript.transform import DeadCodeElimination, LambdaLift

    module = _as_module(mod)
    with collector_paused():
        module = DeadCodeElimination(public_names(module).values())(LambdaLift()(module))
        return Lowering(module, _scheduler(destination(target)), is_timed)


def _after(pipeline: Any, mod: Any) -> Any:
    """A pipeline of ours is only checked by name: the program is as fast without it."""
    if isinstance(pipeline, str) and pipeline != "default":
        from tvmscript.transform.pipelines import get_pipeline

        get_pipeline(pipeline)
    if pipeline is None or isinstance(pipeline, str):
        return mod
    return pipeline(IRModule.from_expr(mod) if isinstance(mod, BaseFunc) else mod)


def compile(
    mod: IRModule | BaseFunc,
    target: Any = None,
    *,
    relax_pipeline: Any = "default",
    tir_pipeline: Any = "default",
) -> Executable:
    """Make a module or a function ready to run, for `relax.VirtualMachine` or to call directly.

    `target` is "c" (or "llvm") for native code, or "numpy", which needs no compiler. By default it
    is "c" where a C compiler is found. "c -mcpu=NAME" builds for another processor than this one.
    "cuda" is for NVIDIA's GPUs, with the options "-arch=sm_90" and "-tf32".
    A pipeline that is a pass, or a function of a module, is applied first.
    """
    module = _as_module(_after(tir_pipeline, _after(relax_pipeline, mod)))
    if destination(target).kind == "numpy":
        from tvmscript.interpreter import InterpretedModule

        return InterpretedModule(module, public_names(module))
    return _native(module, lowered(module, target), target)


def _native(module: IRModule, lowering: Lowering, target: Any) -> Executable:
    from tvmscript.backend.c.program import Program
    from tvmscript.backend.cpu.library import ExtDevModule, NativeModule

    public = public_names(module)
    if destination(target).kind == "cuda":
        from tvmscript.backend.cuda.library import CudaModule

        return CudaModule(lowering, public, destination(target).options)
    with collector_paused():
        program = Program(lowering.module, list(dict.fromkeys(public.values())), lowering.kernels)
    native = ExtDevModule if destination(target).kind == "ext_dev" else NativeModule
    return native(program, public, toolchain(destination(target).cpu))


def profile(
    mod: IRModule | BaseFunc,
    args: Sequence[Any],
    function: str | None = None,
    target: Any = "c",
    repeat: int = 5,
) -> list[KernelTime]:
    """Compile a module, call `function` `repeat` times, and give each kernel's best time."""
    module = _as_module(mod)
    if destination(target).kind == "numpy":
        raise IRError("unknown-target", 'the target "numpy" has no kernels to time')
    lowering = lowered(module, target, is_timed=True)
    built = _native(module, lowering, target)
    return measure(partial(built[function or built.entry_name], *args), lowering.sites, repeat)
