"""What the other rules cannot see, since the grammar does not cover it."""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.grammar.tokens import CODE
from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.renames import moved
from tvmscript.tools.upgrading.sites import unread_stretches

_MARK = re.compile(r"@[\w.]*\b(?:prim_func|ir_module|R\.function|[RT]\.macro|T\.inline)\b")
_STAR_IMPORT = re.compile(r"from[ \t]+(tvm[\w.]*)[ \t]+import[ \t]*\*")
_KEYWORD = re.compile(r"\b(?:out_sinfo|sinfo_args|tir_vars|is_size_var)(?= *=[^=])")


def list_unreadable(port: Port) -> None:
    text, source = port.patch.text, port.reader.source
    for node, _ in port.each(syntax.Unreadable):
        for start, end in unread_stretches(node):
            if any(
                port.reader.place_of(m.start()) == CODE for m in _MARK.finditer(text, start, end)
            ):
                # Left as it is among new imports, it could come to mean something else.
                port.obstacles += node.error.diagnostics
            for found in _STAR_IMPORT.finditer(text, start, end):
                if port.reader.place_of(found.start()) == CODE:
                    port.patch.replace(*found.span(1), moved(found[1], port.target))
                    message = "the names that this imports are not followed, so are not ported"
                    span = Span(source, *found.span())
                    port.findings.append(
                        Diagnostic("not-ported", message, span, severity="warning")
                    )
            for found in _KEYWORD.finditer(text, start, end) if port.target >= 26 else ():
                if port.reader.place_of(found.start()) == CODE:
                    message = f"{found[0]}= is in a statement that is not read, so is not ported"
                    port.findings.append(
                        Diagnostic("not-ported", message, Span(source, *found.span()))
                    )
