"""The command `check`, and the forms in which it reports."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import click

from tvmscript import tools
from tvmscript.cli import console
from tvmscript.cli.console import FINDINGS, FINE, UNUSABLE, counted, progress, say
from tvmscript.cli.sources import source_files
from tvmscript.dumps.models import is_model
from tvmscript.ir.errors import Diagnostic, ScriptError, Span, harmless
from tvmscript.metadata.releases import WRITTEN
from tvmscript.runtime.resources import usable_cores

_FILES_FOR_A_PROCESS = 40  # For fewer, starting one costs more than it saves.


class _Outcome(NamedTuple):
    diagnostics: list[Diagnostic]
    definitions: int = 0
    failure: Exception | None = None  # Why the file could not be checked at all.


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@console.name_option
@console.dialect_option
@click.option(
    "--for", "release", type=click.Choice([f"0.{minor}" for minor in WRITTEN]),
    help="Also report what this release of TVM would refuse.",
)  # fmt: skip
@console.json_option
@click.option("--github", is_flag=True, help="Write annotations for GitHub Actions.")
def check(
    paths: tuple[str, ...],
    name: str | None,
    dialect: str | None,
    release: str | None,
    as_json: bool,
    github: bool,
) -> None:
    """Report every error in files and folders, with its place, its cause and a hint."""
    if as_json and github:
        raise click.UsageError("give only one of --json and --github")
    files, worst, totals = source_files(paths), FINE, Counter[str]()
    examine = partial(_examined, name=name, dialect=dialect, release=release)
    for file, outcome in zip(files, _outcomes(files, examine)):
        if outcome.failure is not None:
            worst = console.report(outcome.failure, f"{file}: " * (len(files) > 1))
            totals["error"] += 1
            continue
        for each in outcome.diagnostics:
            (_say_record if as_json else _say_annotation if github else _say_text)(each)
            if each.severity == "error":
                worst = max(worst, UNUSABLE if each.code == "encoding" else FINDINGS)
        counts = Counter(each.severity for each in outcome.diagnostics)
        is_ours = bool(outcome.definitions or counts)
        totals += counts + Counter(file=is_ours, definition=outcome.definitions)
        if file in paths and not as_json:
            say(f"{console.title(file)}: {_summary(counts) if is_ours else 'no TVMScript'}")
    if any(map(os.path.isdir, paths)) and not as_json:
        amounts = [counted(totals[noun], noun) for noun in ("definition", "file")]
        say(f"{' in '.join(amounts)}: {_summary(totals)}")
    sys.exit(worst)


def _outcomes(files: list[str], examine: Callable[[str], _Outcome]) -> Iterator[_Outcome]:
    processes = min(len(files) // _FILES_FOR_A_PROCESS, usable_cores())
    if processes < 2 or console.STANDARD_STREAM in files:
        for file in files:
            with progress(f"checking {file}"):
                outcome = examine(file)
            yield outcome
        return
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(processes)
    try:
        yield from pool.map(examine, files, chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


def _examined(file: str, name: str | None, dialect: str | None, release: str | None) -> _Outcome:
    try:
        if is_model(file):
            console.read_definition(file, name, dialect)
            return _Outcome([], 1)
        document = console.open_document(file, dialect)
        examine = partial(tools.examine_for, release=release) if release else tools.examine
        report = examine(document, name=name)
    except ScriptError as error:  # It is not text.
        return _Outcome(error.diagnostics)
    except Exception as error:
        return _Outcome([], failure=error)
    return _Outcome(report.diagnostics, len(report.definitions))


def _summary(counts: Counter[str]) -> str:
    parts = [counted(counts[noun], noun) for noun in ("error", "warning") if counts[noun]]
    skipped = f"; {counts['note']:,} checked only in part" * bool(counts["note"])
    return (", ".join(parts) or "no errors") + skipped


def _say_text(found: Diagnostic) -> None:
    """A note is no mistake, and a project may have hundreds, so it takes one line."""
    text = str(found).partition("\n")[0] if found.severity == "note" else f"{found}\n"
    console.say_diagnostic(text, to_stderr=False)


def _place(span: Span) -> dict[str, object]:
    stop = span.start + len(span.source.text[span.start : span.end].rstrip())
    end = Span(span.source, stop, stop)
    return {
        "file": span.source.name, **({"cell": span.cell} if span.cell else {}),
        "line": span.line, "column": span.column, "end_line": end.line, "end_column": end.column,
    }  # fmt: skip


def _say_record(found: Diagnostic) -> None:
    record = _place(found.span)
    record |= {key: getattr(found, key) for key in ("severity", "code", "message", "hint")}
    notes = [_place(at) | {"message": note} for note, at in found.notes]
    console.say_json(record | {"notes": notes})


def _say_annotation(found: Diagnostic) -> None:
    """A workflow command. GitHub knows no cells, and columns only within one line."""
    place = _place(found.span)
    fields = {"title": f"tvmscript ({found.code})", "file": place["file"]}
    if not found.span.cell:
        fields |= {"line": place["line"], "endLine": place["end_line"]}
        if place["line"] == place["end_line"]:
            fields |= {"col": place["column"], "endColumn": place["end_column"]}
    properties = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in fields.items())
    message = f"{found.span}: {found.message}" + f"\nhint: {found.hint}" * bool(found.hint)
    level = "notice" if found.severity == "note" else found.severity
    say(f"::{level} {properties}::{_escaped(message)}")


def _escaped(text: str, reserved: str = "") -> str:
    return harmless(text).translate({ord(char): f"%{ord(char):02X}" for char in f"%\n{reserved}"})
