"""The command `fmt`."""

from __future__ import annotations

import click

from tvmscript import tools
from tvmscript.cli import console, rewriting
from tvmscript.cli.console import counted, progress
from tvmscript.cli.sources import source_files


@click.command()
@rewriting.paths_argument
@console.dialect_option
@rewriting.check_option
@rewriting.diff_option
@click.option("--line-width", type=click.IntRange(20, 320), help="[default: the project's, or 88]")
def fmt(
    paths: tuple[str, ...],
    dialect: str | None,
    only_checks: bool,
    shows_diff: bool,
    line_width: int | None,
) -> None:
    """Lay files out with ruff, by the project's settings, and prove the IR unchanged."""

    def lay_out(file: str) -> int:
        with progress(f"formatting {file}"):
            document = console.open_document(file, dialect)
            text, notes = tools.format_document(document, line_width, is_named=file in paths)
        rewrite = rewriting.Rewrite(file, document, text, file in paths)
        remark = f" ({counted(len(notes), 'definition')} not read)" * bool(notes)
        return rewrite.deliver("reformatted", only_checks, shows_diff, remark)

    console.for_each(source_files(paths), lay_out)
