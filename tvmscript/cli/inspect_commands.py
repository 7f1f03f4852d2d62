"""The commands that show what a file holds: info, diff and graph."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, FINE, counted, progress, say
from tvmscript.ir import IRModule
from tvmscript.runtime.files import is_stream

if TYPE_CHECKING:
    from tvmscript.tools.module_info import FunctionInfo

_COLOURS = {"@": "cyan", "-": "red", "+": "green", "~": "yellow"}


@click.command()
@console.files_argument
@console.name_option
@console.dialect_option
@console.size_option
@console.json_option
def info(
    files: tuple[str, ...],
    name: str | None,
    dialect: str | None,
    sizes: dict[str, int],
    as_json: bool,
) -> None:
    """Show signatures, operator counts, weights and FLOPs."""

    def describe(file: str) -> None:
        title, (fixed, later) = console.title(file), console.divided_sizes(file, sizes)
        definitions = console.read_definitions(file, name, dialect, fixed)
        with progress(f"counting {file}"):
            found = {key: tools.info(each, later) for key, each in definitions.items()}
        for key, functions in found.items():
            if as_json:
                console.say_json({"file": title, "name": key, "functions": functions})
                continue
            say(f"{title}: {key}, with {counted(len(functions), 'function')}", bold=True)
            for function in sorted(functions, key=lambda each: each.language != "TIR"):
                _show_function(function)

    console.for_each(files, describe)


def _show_function(function: FunctionInfo) -> None:
    say(f"\n  {function.signature()}")
    for fact in function.facts():
        say(f"    {fact}")
    rows = function.table()
    width = max((len(name) for name, _, _ in rows), default=0)
    for at, (name, calls, flops) in enumerate(rows):
        say(f"    {name:{width}}  {calls:>5}  {flops}", dim=not at)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="OLD NEW")
@console.name_option
@click.option(
    "--from", "dialects", multiple=True, metavar="RELEASE",
    help="The files' release, if their text leaves a doubt. Give it twice for OLD and NEW.",
)  # fmt: skip
@console.size_option
@click.option("--git", is_flag=True, help="Take the arguments that git gives a diff driver.")
def diff(
    files: tuple[str, ...],
    name: str | None,
    dialects: tuple[str, ...],
    sizes: dict[str, int],
    git: bool,
) -> None:
    """Compare structure and weights, ignoring names, layout and release. Exit 1 if they differ."""
    if len(dialects) > 2:
        raise click.UsageError("give --from once for both files, or once for each")
    releases = (dialects[0], dialects[-1]) if dialects else (None, None)
    if not git:
        if len(files) != 2:
            raise click.UsageError("diff compares two files")
        sys.exit(_compare(files, files, name, releases, sizes))
    # Git gives a path alone for a conflict, and two more arguments for a file that was renamed.
    if len(files) not in (1, 7, 9):
        raise click.UsageError("with --git, give PATH OLD HASH MODE NEW HASH MODE")
    try:
        if len(files) > 1:
            titles = f"a/{files[0]}", f"b/{files[7 if len(files) == 9 else 0]}"
            _compare((files[1], files[4]), titles, name, releases, sizes)
    except (ValueError, OSError) as error:  # Any status but 0 would make git skip the other files.
        console.report(error)


def _compare(
    files: tuple[str, ...],
    titles: tuple[str, ...],
    name: str | None,
    dialects: tuple[str | None, ...],
    sizes: dict[str, int],
) -> int:
    old, new = (
        {} if file == os.devnull else console.read_definitions(file, name, dialect, sizes)
        for file, dialect in zip(files, dialects)
    )
    status = FINE
    for before, after in tools.paired(old, new):
        key = after or before
        with progress(f"comparing {key}"):
            changes = tools.diff(old.get(before, IRModule()), new.get(after, IRModule()))
        if changes and status == FINE:
            say(f"--- {titles[0]}\n+++ {titles[1]}", bold=True)
            status = FINDINGS
        for change in changes:
            for line in change.lines(key):
                say(line, fg=_COLOURS.get(line[0]), dim=line[0] == "?")
    return status


@click.command()
@console.file_argument
@console.name_option
@console.dialect_option
@console.function_option
@console.size_option
@click.option("-o", "--output", metavar="FILE", help="An .svg or .dot file.  [default: DOT, shown]")
def graph(
    file: str,
    name: str | None,
    dialect: str | None,
    function: str | None,
    sizes: dict[str, int],
    output: str | None,
) -> None:
    """Draw a Relax function, with shapes on the edges. Graphviz is not needed."""
    console.claim_output(output, [file])
    suffix = os.path.splitext(output or "")[1].lower()
    if output is None or output == console.STANDARD_STREAM or (not suffix and is_stream(output)):
        suffix = ".dot"
    if suffix not in (".svg", ".dot", ".gv"):
        raise click.BadParameter("the name must end in .svg or .dot", param_hint="--output")
    definition = console.read_definition(file, name, dialect, sizes, needs_values=False)
    with progress("drawing"):
        text = (tools.svg if suffix == ".svg" else tools.dot)(tools.graph(definition, function))
    console.emit(text, output, "dot")
