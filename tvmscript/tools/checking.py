"""Finding everything that is wrong with a text in one run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.grammar import syntax
from tvmscript.grammar.repair import RepairingReader
from tvmscript.grammar.tokens import CODE
from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.ir.traversal import collector_paused
from tvmscript.metadata.omitted import OmittedMetadata
from tvmscript.parser.evaluator import Reading
from tvmscript.parser.recovery import GiveUp, Recovery
from tvmscript.parser.sandbox import Location
from tvmscript.tools.documents import Document

_DECORATOR = re.compile(r"@[\w.]+\.(?:ir_module|function|prim_func)\b")


def check(document: Document, name: str | None = None) -> list[Diagnostic]:
    """The errors and warnings of every definition, or of the one called `name`, in their order."""
    reader = RepairingReader(document.source)
    reading = Reading(reader)
    reading.omitted = OmittedMetadata(document.origin)
    recovery = reading.recovery = Recovery(reader)
    found: list[Diagnostic] = []
    with collector_paused(), suppress(GiveUp), recovery.reporting():
        file = DumpFile(
            reading, {"__file__": Location(document.path, verifies=True)}, document.dialect
        )
        chosen = file.keys(name)
        read = [*(file.written[key] for key in chosen), *file.superseded]
        found += [d for d in reader.mistakes for n in read if n.start <= d.span.start <= n.end]
        if name is None:
            found += _nested_definitions(file, "warning" if chosen else "error")
        if not (chosen or found or recovery.diagnostics):
            file.read(name)  # Raises the error that explains why there is no definition.
        for key in chosen:
            with recovery.reporting():
                file.definitions[key].get()
    found += [*recovery.diagnostics, *reading.doubts.values()]
    return sorted(dict.fromkeys(found), key=lambda each: each.span.start)


def _nested_definitions(file: DumpFile, severity: str) -> Iterator[Diagnostic]:
    """Definitions inside Python's own functions, classes and branches."""
    reader = file.reading.reader
    ours = {id(node) for node in (*file.written.values(), *file.superseded, *file.failed)}
    for node in file.statements:
        if id(node) not in ours and type(node) is not syntax.Assign:
            marks = _DECORATOR.finditer(reader.source.text, node.start, node.end)
            if mark := next((m for m in marks if reader.place_of(m.start()) == CODE), None):
                message = "this definition is inside Python that would have to run, so is not read"
                hint = "move it to the top level, or import the file in Python"
                if mark.start() == node.start:
                    message = f"{mark[0][1:].partition('.')[0]} is not one of TVMScript's names"
                    hint = "use I, R or T, or import it from tvmscript.script"
                span = Span(reader.source, *mark.span())
                yield Diagnostic("needs-python", message, span, hint, severity=severity)
