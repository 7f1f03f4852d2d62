"""Rewriting a file for another release, or with its weights elsewhere."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from tvmscript.dumps.storage import PathLike, open_dump, write_dump
from tvmscript.dumps.surroundings import surroundings
from tvmscript.ir.equality import first_mismatch
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.metadata.weights import WeightsWriter
from tvmscript.parser.evaluator import parsing
from tvmscript.parser.files import Dating, File, opened
from tvmscript.parser.sandbox import Location
from tvmscript.printer import printed
from tvmscript.printer.core import Printer
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.printer.releases.translation import translated


class Conversion(NamedTuple):
    """The new text, the age of the old one, and warnings: its doubts, and what was not kept."""

    text: str
    dating: Dating
    warnings: list[Diagnostic]


def convert(
    source: PathLike,
    destination: PathLike | None = None,
    *,
    to: str = "0.27",
    dialect: str | None = None,
    weights: bool | None = None,
    standalone: bool | str = False,
) -> Conversion:
    """Rewrite the file `source`, whose release is `dialect` if that is given, for the release `to`.

    The result is read back and compared, and only then written to `destination`, if there is one.
    `weights` says whether large constants go to a file beside that; by default they do if they
    were in one. Other Python in the file is kept. `source` itself is not overwritten if a comment
    or a macro would be lost.
    """
    if weights and destination is None:
        raise IRError("argument-count", "a weights file needs a destination to lie beside")
    target = dialect_named(to)
    with parsing():
        file = open_dump(source, dialect, verify=True)
        file.read()
        dating, around = file.dating(), surroundings(file)
    if around.losses and destination is not None and _is_same_file(source, destination):
        hint = "convert to another file, which leaves this one as it is"
        raise ScriptError([loss._replace(severity="error", hint=hint) for loss in around.losses])
    if weights is None:
        weights = destination is not None and "load_weights" in file.reading.reader.vocabulary()
    writer = WeightsWriter(Path(destination)) if weights and destination is not None else None
    p, codes = _printed(file, target)
    above = preamble(
        p, "\n".join(codes), True, standalone or around.package, writer, around.gaps[0]
    )
    below = [f"{code}\n\n\n{gap}" if gap else code for code, gap in zip(codes, around.gaps[1:])]
    text = "".join([*above, "\n\n\n".join(below), "\n"])

    def compare() -> None:
        names = {"__file__": Location(destination, True)}
        with parsing():
            _compare(file, opened(text, "<converted>", None, names), target)

    if destination is None:
        compare()
    else:
        write_dump(destination, [text], writer, compare)
    return Conversion(text, dating, dating.doubts + around.losses)


def _is_same_file(source: PathLike, destination: PathLike) -> bool:
    return os.path.exists(destination) and os.path.samefile(source, destination)


def _at(file: File, name: str, error: IRError) -> ScriptError:
    node = file.written[name]
    span = Span(file.reading.reader.source, node.start, node.end)
    return ScriptError([Diagnostic(error.code, error.message, span, error.hint)])


def _printed(file: File, target: Dialect) -> tuple[Printer, list[str]]:
    nodes = {name: file.read(name) for name in file.written}
    options = [{"title": name} for name in nodes]  # Other Python may use these names.
    try:
        return printed(list(nodes.values()), target, options)
    except IRError as error:
        culprit = next((name for name in nodes if _is_refused(nodes[name], target)), None)
        raise _at(file, culprit or next(iter(nodes)), error) from None


def _is_refused(node: Any, target: Dialect) -> bool:
    try:
        printed([node], target, [{}])
    except IRError:
        return True
    return False


def _compare(before: File, after: File, target: Dialect) -> None:
    for name, new_name in zip(before.written, after.written, strict=True):
        try:
            pair = before.read(name), after.read(new_name)
            found = first_mismatch(*pair) and first_mismatch(*(translated(n, target) for n in pair))
            problem = found and f"it differs at {found.path}: {found.reason}"
        except ScriptError as error:
            problem = error.diagnostics[0].message
        if problem:
            message = f"{name} does not read back from TVM 0.{target.release}'s dialect: {problem}"
            raise _at(before, name, IRError("not-converted", message, "nothing was written"))
