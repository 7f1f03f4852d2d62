"""Our diagnostics in the protocol's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs
from lsprotocol import types
from lsprotocol.types import DiagnosticSeverity as Severity

from tvmscript.ir.errors import Diagnostic, Span, harmless
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.texts import Text

_SEVERITIES = {"error": Severity.Error, "warning": Severity.Warning, "note": Severity.Information}


def converted(analysis: Analysis, uri: str, found: Diagnostic) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(
            types.Location(uri, _range(analysis, span)), harmless(note)
        )
        for note, span in found.notes
    ]
    return types.Diagnostic(
        _range(analysis, found.span),
        harmless(f"{found.message}\nhint: {found.hint}" if found.hint else found.message),
        _SEVERITIES[found.severity],
        found.code,
        source="tvmscript",
        related_information=related or None,
    )


def _range(analysis: Analysis, span: Span) -> types.Range:
    """Of a whole block, only the first line is underlined."""
    stop = analysis.code.find("\n", span.start, span.end)
    return analysis.range(span.start, span.end if stop < 0 else stop)


def moved(found: Iterable[types.Diagnostic], old: Text, new: Text) -> Iterator[types.Diagnostic]:
    """Those whose lines a later version still has, at their places there."""

    def shifted(place: types.Range) -> types.Range:
        row = old.row_near(new, place.start.line)
        return types.Range(*(types.Position(row, p.character) for p in (place.start, place.end)))

    for each in found:
        if old.row_in(new, each.range.start.line) is not None:
            related = [
                attrs.evolve(note, location=types.Location(at.uri, shifted(at.range)))
                for note in each.related_information or ()
                for at in [note.location]
            ]
            yield attrs.evolve(each, range=shifted(each.range), related_information=related or None)
