"""The command reduce."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import counted, progress, say

if TYPE_CHECKING:
    from tvmscript.tools.functions import Definition


@click.command()
@console.file_argument
@console.name_option
@console.dialect_option
@click.option("--test", "command", required=True, metavar="COMMAND", help="A shell command.")
@click.option("--match", default="", metavar="TEXT", help="What its output must also contain.")
@click.option("--timeout", default=60.0, show_default=True, help="Seconds for one run of it.")
@click.option("--to", default="0.27", show_default=True, help="The release of TVM to write for.")
@click.option("-o", "--output", help="Where to write the result.  [default: standard output]")
def reduce(
    file: str,
    name: str | None,
    dialect: str | None,
    command: str,
    match: str,
    timeout: float,
    to: str,
    output: str | None,
) -> None:
    """ReducerPass a failing module down to a few well-formed lines.

    COMMAND gets each candidate's path in place of {}, or else as its last argument. A candidate is
    kept if COMMAND ends with the same status as it does for FILE, be that a failure or success.
    """
    words = re.findall(r"""[^\s"'<>;|&()=]+""", command)  # The test's own script is an input too.
    console.claim_output(output, [file, *words])
    original = console.read_definition(file, name, dialect)
    with progress(f"testing {file}"):
        test = tools.CommandTest(command, original, match, timeout, dialect=to)

    def is_interesting(candidate: Definition) -> bool:
        with progress(f"test {test.runs + 1}: {_lines(candidate)}"):
            return test(candidate)

    reduced = tools.reduce(original, is_interesting)
    console.emit(f"{reduced.script(show_meta=True, dialect=to)}\n", output)
    say(f"from {_lines(original)} to {_lines(reduced)}, in {counted(test.runs, 'test')}", True)


def _lines(definition: Definition) -> str:
    lines = map(str.strip, definition.script().splitlines())
    return counted(sum(bool(line) and not line.startswith("#") for line in lines), "line")
