"""The command `upgrade`."""

from __future__ import annotations

import re

import click

from tvmscript import tools
from tvmscript.cli import console, rewriting
from tvmscript.cli.console import FINDINGS, FINE, counted, progress, say
from tvmscript.cli.sources import SIGN, source_files
from tvmscript.metadata.releases import READ, WRITTEN, release_named

# A file without TVMScript may still import what a release has moved.
_MENTIONS_TVM = re.compile(SIGN.pattern + rb"|\btvm\b")


@click.command()
@rewriting.paths_argument
@click.option("--to", required=True, metavar="RELEASE", help="0.25, 0.26 or 0.27.")
@console.dialect_option
@rewriting.check_option
@rewriting.diff_option
def upgrade(
    paths: tuple[str, ...], to: str, dialect: str | None, only_checks: bool, shows_diff: bool
) -> None:
    """Port files in place to a later release of TVM, changing only what must change.

    Each definition that can be read is proved to be the same IR first. What cannot be ported is
    listed.
    """
    target = release_named(to, WRITTEN)
    if dialect is not None and release_named(dialect, READ) > target:
        raise click.UsageError("--from is later than --to; `tvmscript convert` goes back")

    def port(file: str) -> int:
        with progress(f"upgrading {file}"):
            document = console.open_document(file, dialect)
            done = tools.upgrade(document, to)
        for finding in done.findings:
            console.say_diagnostic(f"{finding}\n")
        left = sum(finding.severity == "error" for finding in done.findings)
        if done.is_refused:
            say(f"{document.name}: left as it is", to_stderr=True)
            return console.UNUSABLE
        parts = {
            f"{counted(len(done.proved), 'definition')} proved": done.proved,
            f"{len(done.unproved):,} not read": done.unproved,
            f"{counted(left, 'place')} to port by hand": left,
        }
        remark = ", ".join(text for text, is_any in parts.items() if is_any)
        rewrite = rewriting.Rewrite(file, document, done.text, file in paths or bool(left))
        status = rewrite.deliver("upgraded", only_checks, shows_diff, remark and f" ({remark})")
        return max(status, FINDINGS if left else FINE)

    console.for_each(source_files(paths, _MENTIONS_TVM), port)
