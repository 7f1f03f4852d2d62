"""Laying a file out as its project wants it, with a proof that the IR is unchanged."""

from __future__ import annotations

import os
import re
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from tvmscript.dumps.source_style import line_end
from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.ir import structural_equal
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.tools.checking import examine
from tvmscript.tools.documents import Document
from tvmscript.tools.notebooks import Notebook
from tvmscript.tools.ruff_format import ruff_format

_METADATA = ("load_json", "load_weights")


class Formatted(NamedTuple):
    """The whole new text, and a note for each definition whose IR could not be compared."""

    text: str
    notes: list[Diagnostic]


def format_document(
    document: Document, line_width: int | None = None, *, is_named: bool = True
) -> Formatted:
    """The text as ruff lays it out, by the ruff or Black settings of the document's project.
    The project's patterns may exclude the file, unless it `is_named` by the user."""
    path = Path(os.path.abspath(document.path or "stdin.py"))
    if document.notebook:
        saved = document.contents(document.text).removeprefix("\ufeff")
        text = Notebook(ruff_format(saved, path, line_width, is_named), document.name).code
    else:
        try:
            text = _laid_out(document, path, line_width, is_named)
        except SyntaxError as error:
            raise ScriptError([_located(document, error)]) from None
    return Formatted(text, [] if text == document.text else _prove(document, text))


def _laid_out(document: Document, path: Path, line_width: int | None, is_named: bool) -> str:
    """A metadata block may have many megabytes, so ruff gets a string of as many empty lines."""
    code, ending, blocks = document.source.text, line_end(document.text), list[str]()
    label = os.urandom(4).hex()
    for start, end in reversed(_metadata_calls(document)):
        blocks.append(code[start:end])
        lines = "\n" * blocks[-1].count("\n")
        code = f'{code[:start]}"""{label}{lines}"""{code[end:]}'
    given = code.replace("\n", ending)
    new = ruff_format(given, path, line_width, is_named)
    if new == given:
        return document.text
    ending = line_end(new)
    new = re.sub(f'"""{label}\\s*"""', lambda _: blocks.pop().replace("\n", ending), new)
    return "\ufeff" * document.text.startswith("\ufeff") + new


def _metadata_calls(document: Document) -> list[tuple[int, int]]:
    text = document.source.text
    if not any(name in text for name in _METADATA):
        return []
    calls = [
        node.value for node in Reader(document.source).statements() if type(node) is syntax.Assign
    ]
    return [
        (call.start, text.rindex(")", call.start, call.end) + 1)
        for call in calls
        if type(call) is syntax.Call and "".join(syntax.path_of(call)[-1:]) in _METADATA
    ]


def _located(document: Document, error: SyntaxError) -> Diagnostic:
    source = document.source
    lines = source.text.split("\n", (error.lineno or 1) - 1)
    at = min(len(source.text) - len(lines[-1]) + (error.offset or 1) - 1, len(source.text))
    hint = "only a file that is all Python can be laid out"
    return Diagnostic(
        "syntax", error.msg[:1].lower() + error.msg[1:], Span(source, at, at + 1), hint
    )


def _prove(document: Document, text: str) -> list[Diagnostic]:
    """Raise unless each definition that can be read is what it was."""
    notes = []
    old, new = examine(document).definitions, examine(document.with_text(text)).definitions
    for before, after in zip_longest(old, new):
        if before is None:
            break
        span = Span(document.source, before.node.start, before.node.body[0].start)
        if before.value is None:
            message = f"{before.name} cannot be read, so its IR is not compared"
            notes.append(Diagnostic("not-proved", message, span, severity="note"))
        elif (
            after is None or after.value is None or not structural_equal(before.value, after.value)
        ):
            message = f"a new layout would change the IR of {before.name}"
            hint = "name its release with --from, or put it between `# fmt: off` and `# fmt: on`"
            raise ScriptError([Diagnostic("not-formatted", message, span, hint)])
    return notes
