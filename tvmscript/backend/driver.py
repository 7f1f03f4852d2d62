"""`compile`: chooses a target and takes a module there."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from tvmscript.analysis.calls import reachable
from tvmscript.analysis.liveness import remove_all_unused
from tvmscript.analysis.overwrites import Overwrites
from tvmscript.arith.known_values import without_known_values
from tvmscript.backend.cpu.hardware import Hardware
from tvmscript.backend.cpu.toolchain import toolchain
from tvmscript.backend.profiling import KernelTime, Site, measure
from tvmscript.backend.targets import ResolvedTarget, TargetLike, resolve_target
from tvmscript.ir import relax
from tvmscript.ir.core import BaseFunc, Op
from tvmscript.ir.errors import IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.omitted import require_values
from tvmscript.ir.traversal import collector_paused, walk
from tvmscript.runtime import progress
from tvmscript.runtime.executable import Executable
from tvmscript.transform.collectives import COLLECTIVES, with_collectives_called
from tvmscript.transform.linking import called_by_name, linked
from tvmscript.transform.pipelines import users_pipeline
from tvmscript.transform.true_shapes import with_true_shapes

if TYPE_CHECKING:
    from tvmscript.backend.cpu.artifacts import Artifact
    from tvmscript.backend.cpu.builds import Build
    from tvmscript.backend.graph.graph import Graph
    from tvmscript.backend.launches import Scheduler
    from tvmscript.backend.lowering import Lowering

Pipeline: TypeAlias = str | Callable[[IRModule], IRModule] | None


def public_names(module: IRModule) -> dict[str, str]:
    """The functions that callers see, and their names in the module. With none public, all are."""
    defined = {n: f for n, f in module.definitions.items() if not isinstance(f, relax.ExternFunc)}
    public = {f.attrs["global_symbol"]: n for n, f in defined.items() if "global_symbol" in f.attrs}
    if "main" in defined:
        public.setdefault("main", "main")
    return public or {name: name for name in defined}


def _with_values(mod: object) -> IRModule:
    if not isinstance(mod, IRModule | BaseFunc):
        raise IRError(
            "not-a-module", f"expected a module or a function, not a {type(mod).__name__}"
        )
    module = mod if isinstance(mod, IRModule) else IRModule.from_expr(mod)
    require_values(module)
    return module


def _as_module(mod: object) -> IRModule:
    module = _with_values(mod)
    functions = [f for f in module.definitions.values() if isinstance(f, relax.Function)]
    parts = walk(functions, lambda part: not part.is_closed)
    operators = {part.name for part in parts if isinstance(part, Op)}
    if planning := sorted(name for name in operators if name.startswith("relax.dist.")):
        message = f"R.{planning[0].removeprefix('relax.')} can be parsed and printed, but not run"
        raise IRError("unsupported", message, "write each worker's part, with R.ccl between them")
    module = with_true_shapes(without_known_values(linked(module)))
    return module if operators.isdisjoint(COLLECTIVES) else with_collectives_called(module)


def _processor(where: ResolvedTarget) -> Hardware:
    processor = Hardware.with_features(toolchain(where.tuning).macros)
    if bits := where.tuning.vector_bits:
        if bits > 8 * processor.vector_bytes:
            reason = f"the processor's vectors have {8 * processor.vector_bytes} bits"
            raise IRError("bad-target", f"the target's vector-width cannot be obeyed: {reason}")
        processor = processor.with_vectors_of(bits // 8)
    return processor


def scheduler_for(target: TargetLike) -> Scheduler:
    where = resolve_target(target)
    if where.kind == "numpy":
        raise IRError("unknown-target", 'the target "numpy" runs the module as it is parsed')
    if where.kind == "cuda":
        from tvmscript.backend.cuda import hardware
        from tvmscript.backend.cuda import schedule as on_gpu

        return on_gpu.scheduler(hardware.Hardware.with_options(where.options))
    from tvmscript.backend.cpu.schedule import scheduler

    return scheduler(_processor(where))


def _needed(module: IRModule, public: Iterable[str]) -> IRModule:
    """`module` without its dead code. A call that overwrites its operand is alive even if it counts
    as pure and nothing uses its result, so a function that may make one stays whole."""
    from tvmscript.backend.c.kernels import maybe_written

    overwrites, module = Overwrites(module, maybe_written), module.clone()
    for name, function in list(module.definitions.items()):
        if isinstance(function, relax.Function) and not overwrites.happen_in(function):
            module[name] = remove_all_unused(function)
    entries = [*public, *called_by_name(module).values()]
    for name in module.definitions.keys() - reachable(module, entries):
        del module[name]
    return module


def prepared(mod: IRModule | BaseFunc) -> IRModule:
    """What is compiled of a module: no closures, no dead code, and no calls by name within it."""
    return _pruned(_as_module(mod))


def _pruned(module: IRModule) -> IRModule:
    from tvmscript.transform import LambdaLift

    return _needed(LambdaLift()(module), public_names(module).values())


def lowered(
    mod: IRModule | BaseFunc,
    target: TargetLike = "c",
    is_timed: bool = False,
    observe: Callable[[str, Graph], object] = lambda *_: None,
) -> Lowering:
    """The `Lowering` of a module for a native target: Relax that only calls kernels."""
    from tvmscript.backend.lowering import Lowering

    with collector_paused():
        return Lowering(prepared(mod), scheduler_for(target), is_timed, observe)


def _after(pipeline: Pipeline, mod: IRModule | BaseFunc) -> IRModule | BaseFunc:
    if isinstance(pipeline, str):
        pipeline = users_pipeline(pipeline)
    if pipeline is None:
        return mod
    return pipeline(IRModule.from_expr(mod) if isinstance(mod, BaseFunc) else mod)


def compile(
    mod: IRModule | BaseFunc,
    target: TargetLike = None,
    *,
    relax_pipeline: Pipeline = "default",
    tir_pipeline: Pipeline = "default",
) -> Executable:
    """Make a module or a function ready to run, for `relax.VirtualMachine` or to call directly.

    `target` is "c" (or "llvm") for native code, or "numpy", which needs no compiler. By default it
    is "c" where a C compiler is found. "c -mcpu=NAME" builds for another processor than this one.
    "cuda" is for NVIDIA's GPUs, with the options "-arch=sm_90" and "-tf32". An option is obeyed
    or refused.
    A pipeline that is a pass, or a function of a module, is applied first.
    """
    module = _with_values(_after(tir_pipeline, _after(relax_pipeline, mod)))
    if resolve_target(target).kind == "numpy":
        from tvmscript.interpreter import InterpretedModule

        module = _as_module(module)
        return InterpretedModule(module, public_names(module))
    with collector_paused():
        built = _native(module, target)
        # A tensor expression and its operation refer to each other, and those that are now garbage
        # hold copies of the weights. All are still young, so this looks at nothing older.
        gc.collect(0)
    return built


def _native(module: IRModule, target: TargetLike, sites: list[Site] | None = None) -> Executable:
    """With `sites`, which it fills, the program times its kernels."""
    from tvmscript.backend import module_cache
    from tvmscript.backend.cpu.artifacts import Artifact
    from tvmscript.backend.cpu.builds import Build
    from tvmscript.backend.cpu.library import ExtDevModule, NativeModule

    where = resolve_target(target)
    if where.kind == "cuda":
        from tvmscript.backend.cuda.library import CudaModule, gpu_settings

        native: type[NativeModule] = CudaModule
        host, settings = gpu_settings(where)
    else:
        native = ExtDevModule if where.kind == "ext_dev" else NativeModule
        host, settings = toolchain(where.tuning), tuple(_processor(where))
    key = None
    if sites is None and module_cache.is_on():
        key = module_cache.module_key(module, where.kind, where.cores, host.recipe, settings)
    with Build(host) as build:
        if key and (sections := module_cache.fetch(key)):
            return native(Artifact.of_sections(*sections), build)
        artifact = _artifact(_as_module(module), target, build, sites)
        if key:
            module_cache.store(key, artifact.sections())
        return native(artifact, build)


def _artifact(
    module: IRModule, target: TargetLike, build: Build, sites: list[Site] | None
) -> Artifact:
    """Lower a module. `build` gets each C file as soon as it is written."""
    from tvmscript.backend.c.batches import KernelBatches
    from tvmscript.backend.c.program import Program
    from tvmscript.backend.cpu.artifacts import Artifact
    from tvmscript.backend.lowering import Lowering

    public, where = public_names(module), resolve_target(target)
    entries, written = list(dict.fromkeys(public.values())), KernelBatches(build.start)
    on_kernel = (lambda *_: None) if where.kind == "cuda" else written.add
    is_timed = sites is not None
    lowering = Lowering(_pruned(module), scheduler_for(target), is_timed, on_kernel=on_kernel)
    if sites is not None:
        sites += lowering.sites
    progress.note(f"building {len(lowering.kernels)} kernels")
    prelude = "#define ON_EXT_DEV 1\n" * (where.kind == "ext_dev")
    prelude += f"#define MOST_CORES {where.cores}\n" if where.cores else ""
    if where.kind == "cuda":
        from tvmscript.backend.cuda.library import gpu_artifact

        return gpu_artifact(lowering, public, where, prelude)
    program = Program(lowering.module, entries, lowering.kernels, written)
    sources = program.sources(prelude)
    for file in reversed(sources.files()) if sources.batches else ():
        build.start(file)
    return Artifact.of(program, sources, public)


def profile(
    mod: IRModule | BaseFunc,
    args: Sequence[object],
    function: str | None = None,
    target: TargetLike = "c",
    repeat: int = 5,
) -> list[KernelTime]:
    """Compile a module, call `function` `repeat` times, and give each kernel's best time."""
    module, sites = _with_values(mod), list[Site]()
    if (where := resolve_target(target)).kind == "numpy":
        raise IRError("unknown-target", 'the target "numpy" has no kernels to time')
    with collector_paused():
        built = _native(module, target, sites)
    kernels = measure(partial(built[function or built.entry_name], *args), sites, repeat)
    if where.kind == "cuda":
        return kernels
    from tvmscript.backend.cpu.peak import peak_flops

    peak = peak_flops(_processor(where), toolchain(where.tuning), where.cores)
    return [kernel._replace(peak=peak) for kernel in kernels]
