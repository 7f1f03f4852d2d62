"""The commands that read and write text: convert and roundtrip."""

from __future__ import annotations

import os
import sys
from functools import partial
from pathlib import Path

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, FINE, STANDARD_STREAM, counted, progress, say
from tvmscript.dumps.models import is_model
from tvmscript.ir.node import Node
from tvmscript.runtime.files import is_stream
from tvmscript.tools.round_trips import own_dialect


@click.command()
@console.files_argument
@console.name_option
@console.dialect_option
@click.option("--show", is_flag=True, help="Also show the printed text, without its constants.")
def roundtrip(files: tuple[str, ...], name: str | None, dialect: str | None, show: bool) -> None:
    """Parse, print and parse again, and prove the two equal."""

    def prove(file: str) -> int:
        if is_model(file):
            definitions, release = console.read_definitions(file, name, dialect), None
        else:
            with console.reading(file, dialect) as document:
                definitions, release = document.definitions(name), document.release
        title = console.title(file)
        proved = [prove_round_trip(title, *each, release) for each in definitions.items()]
        for definition in definitions.values() if show else ():
            console.emit(f"{definition.script(dialect=own_dialect(definition, release))}\n")
        return FINE if all(proved) else FINDINGS

    console.for_each(files, prove)


def prove_round_trip(file: str, name: str, definition: Node, dialect: str | None = None) -> bool:
    try:
        with progress(f"printing and parsing {name}"):
            lines = counted(tools.roundtrip(definition, dialect).count("\n") + 1, "line")
    except ValueError as error:
        console.say_diagnostic(f"{file}: error: {name} does not round-trip: {error}")
        return False
    say(f"{file}: {name} round-trips: printed as {lines}, parsed back, structurally equal")
    return True


@click.command()
@console.files_argument
@click.option("--to", metavar="RELEASE", help="0.25, 0.26 or 0.27. An ONNX model needs none.")
@console.dialect_option
@console.size_option
@console.precision_option
@console.calibration_option
@click.option("-o", "--output", metavar="OUT", help="A file, or a folder.  [default: shown]")
@click.option("--in-place", is_flag=True, help="Replace each FILE.")
@click.option("--standalone", is_flag=True, help="Write real imports, for TVM or tvmscript.")
@click.option(
    "--weights/--inline", default=None,
    help="Keep large constants in a .safetensors file, or in the text.  [default: as they are]",
)  # fmt: skip
def convert(
    files: tuple[str, ...],
    to: str | None,
    dialect: str | None,
    sizes: dict[str, int],
    precision: str | None,
    calibration: tuple[str, ...],
    output: str | None,
    in_place: bool,
    standalone: bool,
    weights: bool | None,
) -> None:
    """Rewrite files for another release of TVM, or ONNX models as TVMScript.

    Each is read back and compared first.
    """
    if to is None and not precision and not all(map(is_model, files)):
        raise click.MissingParameter(param_hint="'--to'", param_type="option")
    destinations = dict(zip(files, files if in_place else _destinations(files, output)))
    if in_place and (output or STANDARD_STREAM in files or any(map(is_stream, files))):
        raise click.UsageError("--in-place takes files, and no --output")
    if in_place and precision:
        raise click.UsageError("--in-place with --precision would lose the exact weights")
    for destination in () if in_place else destinations.values():
        hint = "choose another output" + ("" if precision else ", or use --in-place")
        console.claim_output(destination, [*files, *calibration], hint)
    quantize = None
    if precision:
        quantize = partial(tools.quantize, precision=precision, calibration=calibration)

    def rewrite(file: str) -> None:
        destination = destinations[file]
        if destination is None and is_model(file) and to is None and sys.stdout.isatty():
            module = console.read_definition(file, None, dialect, sizes)
            module = quantize(module) if quantize else module
            return console.emit(f"{module.script()}\n")  # A reader has no use for the weights.
        with progress(f"converting {file}"):
            source = sys.stdin.buffer if file == STANDARD_STREAM else file
            done = tools.convert(
                source,
                destination,
                to=to,
                dialect=dialect,
                weights=weights,
                standalone=standalone,
                sizes=sizes,
                transform=quantize,
            )
        for warning in done.warnings:
            console.say_diagnostic(str(warning))
        if destination is None:
            console.emit(done.text)
        else:
            age = " to ".join(dict.fromkeys(done.dating[:2]))
            say(f"{console.title(file)} ({age}) -> {destination}{f' ({to})' if to else ''}")

    console.for_each(files, rewrite)


def _destinations(files: tuple[str, ...], output: str | None) -> list[str | None]:
    if output is not None and os.path.isdir(output):
        names = [
            Path(f).with_suffix(".py").name if is_model(f) else os.path.basename(f) for f in files
        ]
        if len(set(names)) < len(names) or STANDARD_STREAM in names:
            raise click.UsageError("to go into one folder, the files need names that differ")
        return [os.path.join(output, name) for name in names]
    if len(files) > 1:
        raise click.UsageError("for several files, use --in-place or give --output a folder")
    return [None if output == STANDARD_STREAM else output]
