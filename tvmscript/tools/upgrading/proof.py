"""Reading the old text as its release did and the new one as the target does, and comparing."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.ir.core import ANY, StringType
from tvmscript.ir.equality import first_mismatch
from tvmscript.ir.errors import Diagnostic, IRError, Source, Span
from tvmscript.ir.node import Node
from tvmscript.ir.traversal import rewrite
from tvmscript.printer import printed
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.printer.releases.translation import translated
from tvmscript.tools.checking import Found, Report, examine
from tvmscript.tools.documents import Document
from tvmscript.tools.functions import Definition
from tvmscript.tools.upgrading.patch import Patch, spliced
from tvmscript.tools.upgrading.port import Port


def prove(port: Port, document: Document) -> tuple[list[str], list[str]]:
    """The names of the definitions that are proved the same, and of those that cannot be read.
    One that differs becomes an obstacle."""
    target, text = dialect_named(f"0.{port.target}"), port.patch.text
    plain = Patch(port.reader)
    for callee in port.roundings:
        # We read an old `round` as an expression that keeps its ties, where TVM has the same IR
        # for both. So both texts are compared with another function in its place.
        end = port.patch.end(callee)
        if text.endswith(".round", 0, end):
            plain.replace(end - len("round"), end, "floor")
    edits = sorted([*port.patch.edits, *plain.edits])

    @cache
    def report(code: str, release: int) -> Report:
        return examine(document.with_text(code, dialect=f"0.{release}"))

    old_text, new_text = (spliced(text, each, 0, len(text)) for each in (plain.edits, edits))
    if port.patch.edits and _unreadable(new_text) > len(list(port.each(syntax.Unreadable))):
        _refuse(port, Span(port.reader.source, 0, 0), "the file", "would have a syntax error")
        return [], []
    new = report(new_text, port.target)
    functions = [node for node, site in port.each(syntax.FunctionDef) if site.frame.language]
    starts = [node.start for node in functions]
    proved, unproved = [], []
    first = report(old_text, port.age_of(None).latest)
    if len(first.definitions) != len(new.definitions):
        _refuse(port, Span(port.reader.source, 0, 0), "the file", "has other definitions")
        return [], []
    for at, (found, after) in enumerate(zip(first.definitions, new.definitions)):
        inside = functions[
            bisect_left(starts, found.node.start) : bisect_left(starts, found.node.end)
        ]
        if not inside and port.imports_us:  # It is written for tvmscript, and has no release.
            continue
        release = min(
            (port.age_of(each).latest for each in inside), default=port.age_of(None).latest
        )
        old = report(old_text, release)
        before = old.definitions[at] if len(old.definitions) > at else found
        place = Span(port.reader.source, found.node.start, found.node.body[0].start)
        if before.value is None:
            unproved.append(found.name)
            _note_errors(port, old, before)
        elif after.value is None:
            reason = next((d.message for d in _within(new, after)), "it depends on another")
            _refuse(port, place, found.name, f"cannot be read: {reason}")
        elif difference := _difference(before.value, after.value, target):
            _refuse(port, place, found.name, difference)
        else:
            proved.append(found.name)
            _check_limits(port, found, after.value, target, place)
    return proved, unproved


def _unreadable(text: str) -> int:
    """How many statements are outside the grammar. No edit may add to them."""
    pending, count = Reader(Source(text)).statements(), 0
    while pending:
        node = pending.pop()
        count += type(node) is syntax.Unreadable
        blocks = [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node)
        pending += [each for block in blocks for each in block]
    return count


def _within(report: Report, found: Found) -> list[Diagnostic]:
    return [d for d in report.diagnostics if found.node.start <= d.span.start < found.node.end]


def _difference(old: Definition, new: Definition, target: Dialect) -> str | None:
    found = first_mismatch(old, new)
    try:
        found = found and first_mismatch(_comparable(old, target), _comparable(new, target))
    except IRError as error:
        return f"cannot be compared: {error.message}"
    return f"differs at {found.path}: {found.reason}" if found else None


def _comparable(definition: Definition, target: Dialect) -> Definition:
    """Before there was a type for strings, `R.Object` was all that could be said of one."""
    return rewrite(translated(definition, target), _without_string_type)


def _without_string_type(part: Node) -> Node:
    return ANY if type(part) is StringType else part


def _refuse(port: Port, place: Span, name: str, problem: str) -> None:
    hint = "port this by hand, and run again for the rest of the file"
    port.obstacles.append(Diagnostic("not-proved", f"upgraded, {name} {problem}", place, hint))


def _note_errors(port: Port, report: Report, found: Found) -> None:
    """A definition that only needs Python is no cause for a warning, but a mistake in one is."""
    for error in [d for d in _within(report, found) if d.severity == "error"][:1]:
        message = f"{found.name} is ported without a proof: {error.message}"
        span = error.span._replace(source=port.reader.source)
        port.findings.append(
            Diagnostic("not-proved", message, span, error.hint, severity="warning")
        )


def _check_limits(port: Port, found: Found, value: Definition, target: Dialect, at: Span) -> None:
    """We read more than any release does. The printer knows what each would refuse."""
    start, end = found.node.start, found.node.end
    if not any(d.severity == "error" and start <= d.span.start < end for d in port.findings):
        try:
            printed([value], target, [{}])
        except IRError as error:
            if error.code == "not-in-release":
                port.findings.append(Diagnostic("not-ported", error.message, at, error.hint))
