"""The command `tvmscript`. Each subcommand is a thin layer over a function of `tvmscript.tools`."""

from __future__ import annotations

import click

from tvmscript.cli import (
    check_command,
    fmt_command,
    inspect_commands,
    lsp_command,
    programs,
    reduce_command,
    text_commands,
    upgrade_command,
)
from tvmscript.cli.console import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tvmscript")
def main() -> None:
    """Check, format, upgrade, compare, draw, compile and run TVMScript. Files are never executed.

    A FILE of - is standard input. The exit status is 0 if all is well, 1 if there are findings,
    and 2 for wrong usage or input that cannot be read.
    """


for _module in (
    check_command,
    fmt_command,
    upgrade_command,
    inspect_commands,
    lsp_command,
    programs,
    reduce_command,
    text_commands,
):
    for _value in vars(_module).values():
        if isinstance(_value, click.Command):
            main.add_command(_value)
