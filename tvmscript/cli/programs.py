"""The commands that make a program of a file: run, compile and lower."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypedDict, Unpack

import click

from tvmscript import runtime, tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, counted, progress, say, say_diagnostic
from tvmscript.cli.interrupts import interruptible
from tvmscript.cli.profiles import duration, print_profile
from tvmscript.cli.text_commands import prove_round_trip
from tvmscript.runtime.files import is_stream

if TYPE_CHECKING:
    import numpy as np

    from tvmscript.tools.functions import Definition
    from tvmscript.tools.running import Step


class _ProgramOptions(TypedDict):
    """The options that all of these commands take."""

    name: str | None
    dialect: str | None
    function: str | None
    weights: tuple[str, ...]
    sizes: dict[str, int]
    precision: str | None
    calibration: tuple[str, ...]


class _BuildOptions(_ProgramOptions):
    target: str
    mcpu: str | None
    arch: str | None


class _RunOptions(_ProgramOptions):
    random_inputs: bool
    seed: int
    target: str | None
    threads: int | None
    repeat: int | None
    output: str | None
    roundtrip: bool
    profile: bool
    trace: bool


_weights_option = click.option(
    "-w", "--weights", multiple=True, metavar="FILE",
    help="Arrays that become constants, by parameter name, before compiling.",
)  # fmt: skip


def _named_path(item: str) -> tuple[str, str]:
    """`PARAM=FILE` in its two parts. The first may be empty."""
    return ("", item) if os.path.exists(item) else item.rpartition("=")[::2]


def _claim(output: str | None, file: str, arrays: Iterable[str]) -> None:
    console.claim_output(output, [file, *(_named_path(item)[1] for item in arrays)])


def _load_arguments(entry: tools.Entry, inputs: Iterable[str], weights: Iterable[str]) -> None:
    by_position: list[np.ndarray] = []
    for item, is_weight in [*((path, True) for path in weights), *((x, False) for x in inputs)]:
        name, path = _named_path(item)
        with progress(f"reading {path}"):
            arrays = tools.read_arrays(path)
        is_single = path.lower().endswith(".npy")
        if name:
            if len(arrays) != 1:
                raise click.UsageError(f"{name!r} takes one array, not {len(arrays)}")
            entry.give(name, arrays.popitem()[1], is_weight)
        elif is_single and not is_weight and entry.parameter(*arrays) is None:
            by_position += arrays.values()
        elif unused := entry.give_all(arrays, is_weight):
            say_diagnostic(f"{path}: note: no parameter is called {tools.abridged(unused)}")
    for array in by_position:
        entry.give(None, array)


@click.command()
@console.file_argument
@click.argument("inputs", nargs=-1, metavar="[[PARAM=]ARRAYS]...")
@console.name_option
@console.dialect_option
@console.function_option
@_weights_option
@click.option("-r", "--random-inputs", is_flag=True, help="Draw the values that no file gives.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For --random-inputs.")
@console.size_option
@console.precision_option
@console.calibration_option
@click.option("-t", "--target", help="c, numpy or cuda.  [default: c if there is a compiler]")
@click.option("--threads", type=click.IntRange(1, 4096), help="[default: all usable cores]")
@click.option("--repeat", type=click.IntRange(1), help="Call this often, and report the best.")
@click.option("-o", "--output", metavar="FILE", help="Save the results as arrays.")
@click.option("--roundtrip", is_flag=True, help="First print, parse back and compare.")
@click.option("--profile", is_flag=True, help="Time each kernel, and show what it came from.")
@click.option("--trace", is_flag=True, help="Show every binding's value, and the first NaN.")
def run(file: str, inputs: tuple[str, ...], **options: Unpack[_RunOptions]) -> None:
    """Compile a function, call it and summarise its results.

    ARRAYS is a .npy, .npz or .safetensors file. An array goes to the parameter of its name; one
    without a name goes to the first that is still free.
    """
    if options["trace"] and (options["profile"] or options["target"] not in (None, "numpy")):
        raise click.UsageError("--trace runs on the numpy target, which has no kernels to profile")
    _claim(options["output"], file, [*inputs, *options["weights"], *options["calibration"]])
    if options["output"]:
        tools.array_format(options["output"])
    fixed, later = console.divided_sizes(file, options["sizes"])
    definition = console.read_definition(file, options["name"], options["dialect"], fixed)
    entry = tools.Entry(definition, options["function"])
    if options["roundtrip"] and not prove_round_trip(file, entry.name, definition):
        sys.exit(FINDINGS)
    _load_arguments(entry, inputs, options["weights"])
    entry.set_sizes(later)
    if options["random_inputs"]:
        with progress("drawing inputs"):
            drawn = entry.randomize(options["seed"])
        sizes = "".join(f", {var.name}={size}" for var, size in entry.sizes.items())
        say(f"random values for {counted(len(drawn), 'parameter')} (seed {options['seed']}{sizes})")
    runtime.set_num_threads(options["threads"] or 0)
    exact = entry
    try:
        if options["precision"]:
            with progress(f"quantizing to {options['precision']}"):
                entry = tools.quantize_entry(exact, options["precision"], options["calibration"])
        if options["trace"]:
            sys.exit(_trace(entry, options["output"]))
        results = _time(file, entry, options)
        if entry is not exact:
            _compare(results, exact, options["target"])
    except tools.RunError as error:
        say_diagnostic(f"error: {entry.name} failed with {error}")
        sys.exit(FINDINGS)


def _report(results: Mapping[str, object], output: str | None) -> None:
    for name, value in results.items():
        say(f"{name}: {tools.summary(value)}")
    if output:
        tools.write_arrays(results, output)


def _compare(results: Mapping[str, object], exact: tools.Entry, target: str | None) -> None:
    with progress("compiling and running in full precision"), interruptible():
        wanted = tools.run(exact, target).results
    for name, value in results.items():
        if distance := tools.distance(value, wanted.get(name)):
            say(f"{name}, beside full precision: {distance}")


def _time(file: str, entry: tools.Entry, options: _RunOptions) -> Mapping[str, object]:
    with progress(f"compiling and running {entry.name}"), interruptible():
        done = tools.run(entry, options["target"], options["repeat"] or 1)
    _report(done.results, options["output"])
    time = duration(done.timing.min)
    if len(done.timing.results) > 1:
        time += f" (best of {len(done.timing.results)}, median {duration(done.timing.median)})"
    threads = f" with {counted(runtime.num_threads(), 'thread')}" * (done.target == "c")
    say(f"time: {time} on {done.target}{threads}, compiled in {duration(done.compile_seconds)}")
    if options["profile"]:
        with progress("profiling"), interruptible():
            kernels = tools.profile(entry, options["target"], options["repeat"] or 5)
        print_profile(kernels, file)
    return done.results


def _trace(entry: tools.Entry, output: str | None) -> int | None:
    first: dict[str, Step] = {}

    def show(step: Step) -> None:
        span = step.binding.span
        say(f"{span.line if span else '':>5} | {step.name}: {step.summary}")
        for flaw, is_present in (("infinity", step.has_infinity), ("NaN", step.has_nan)):
            if is_present and "NaN" not in first:
                first.setdefault(flaw, step)

    with interruptible():
        results = tools.trace(entry, show)
    _report(results, output)
    # An infinity is often meant, as in a mask, but it is also where most NaNs come from.
    for flaw, step in first.items():
        span = step.binding.span
        message = f"{'error' if flaw == 'NaN' else 'note'}: the first {flaw} is in {step.name}"
        say_diagnostic(f"{span}: {message}\n{span.excerpt()}" if span else message, False)
    if "NaN" not in first:
        say("no binding holds a NaN")
    return FINDINGS if "NaN" in first else None


def _target(kind: str, cpu: str | None, arch: str | None) -> str:
    if kind.startswith("cuda"):
        return f"{kind} -arch={arch}" if arch else kind
    return f"{kind} -mcpu={cpu or arch}" if cpu or arch else kind


def _building(command: Callable[..., None]) -> Callable[..., None]:
    """The arguments that say what to build, and for which machine."""
    options = (
        console.file_argument,
        console.name_option,
        console.dialect_option,
        console.function_option,
        _weights_option,
        console.size_option,
        console.precision_option,
        console.calibration_option,
        click.option("-t", "--target", default="c", show_default=True, help="c or cuda."),
        click.option("--mcpu", help="The processor, such as haswell.  [default: this one]"),
        click.option("--arch", help="The GPU, such as sm_90. For c, the same as --mcpu."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _specialized(file: str, options: _BuildOptions) -> tuple[Definition, str]:
    """The module with the given weights and sizes in it, and the target."""
    fixed, later = console.divided_sizes(file, options["sizes"])
    module = console.read_definition(file, options["name"], options["dialect"], fixed)
    if options["weights"] or options["function"]:
        entry = tools.Entry(module, options["function"])
        _load_arguments(entry, (), options["weights"])
        module = entry.alone() if options["function"] else entry.bound()
    if later:
        module = tools.with_sizes(module, later)
    if options["precision"]:
        with progress(f"quantizing to {options['precision']}"):
            module = tools.quantize(module, options["precision"], options["calibration"])
    return module, _target(options["target"], options["mcpu"], options["arch"])


@click.command("compile")
@_building
@click.option("-o", "--output", required=True, metavar="FILE", help="Such as model.so.")
def compile_(file: str, output: str, **options: Unpack[_BuildOptions]) -> None:
    """Build a shared library, weights included, that runs with tvm-ffi alone."""
    _claim(output, file, [*options["weights"], *options["calibration"]])
    module, target = _specialized(file, options)
    with progress(f"compiling for {target}"):
        names = tools.compile_library(module, output, target)
    size = "" if is_stream(output) else f"{os.path.getsize(output):,} bytes, "
    say(f"{output}: {size}exporting {tools.abridged(list(names))}")


@click.command()
@_building
@click.option(
    "-s", "--stage", default="scheduled", show_default=True, metavar="NAME",
    help="parsed, linked, graph, a pass over graphs, scheduled or source; all shows each in turn. "
    "TVM's stages are simplified, legalized, annotated, grouped and fused.",
)  # fmt: skip
@click.option("-o", "--output", metavar="FILE", help="[default: standard output]")
def lower(file: str, stage: str, output: str | None, **options: Unpack[_BuildOptions]) -> None:
    """Print a stage of lowering, from the parsed module down to the C."""
    _claim(output, file, [*options["weights"], *options["calibration"]])
    module, target = _specialized(file, options)
    with progress(f"lowering to {stage}"):
        lowered = tools.lower(module, stage, target)
    if isinstance(lowered, str):
        console.emit(lowered, output, "c" if stage in ("source", "c", "cuda") else "python")
    else:
        is_read = output is None and sys.stdout.isatty()
        console.emit(f"{lowered.script(show_meta=not is_read)}\n", output)
