"""The commands that read and write text: check, fmt, convert and roundtrip."""

from __future__ import annotations

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, FINE, counted, progress, say
from tvmscript.ir.node import Node


@click.command()
@console.files_argument
@console.name_option
@click.option("--show", is_flag=True, help="Also show the printed text, without its constants.")
def roundtrip(files: tuple[str, ...], name: str | None, show: bool) -> None:
    """Parse, print and parse again, and prove the two equal."""

    def prove(file: str) -> int:
        with progress(f"reading {file}"):
            document = console.open_document(file)
            definitions = document.definitions(name)
        proved = [prove_round_trip(document.name, *each) for each in definitions.items()]
        for definition in definitions.values() if show else ():
            console.emit(f"{definition.script()}\n")
        return FINE if all(proved) else FINDINGS

    console.for_each(files, prove)


def prove_round_trip(file: str, name: str, definition: Node) -> bool:
    try:
        with progress(f"printing and parsing {name}"):
            lines = counted(tools.roundtrip(definition).count("\n") + 1, "line")
    except ValueError as error:
        console.say_diagnostic(f"{file}: error: {name} does not round-trip: {error}")
        return False
    say(f"{file}: {name} round-trips: printed as {lines}, parsed back, structurally equal")
    return True
