"""What the other rules cannot see, since the grammar does not cover it."""

from __future__ import annotations

import re

from tvmscript.grammar import syntax
from tvmscript.grammar.tokens import CODE
from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.renames import moved
from tvmscript.tools.upgrading.sites import unread_stretches

_MARK = re.compile(r"@(\w+)[\w.]*\.(?:prim_func|ir_module|function|macro|inline)\b")
_STAR_IMPORT = re.compile(r"from[ \t]+(tvm[\w.]*)[ \t]+import[ \t]*\*")
_KEYWORD = re.compile(r"\b(?:out_sinfo|sinfo_args|tir_vars|is_size_var)(?= *=[^=])")


def list_unreadable(port: Port) -> None:
    for node, site in port.each(syntax.Unreadable):
        roots = [site.frame.scope.get(mark[1]) for mark in _in_code(port, node, _MARK)]
        if any(root and root.path for root in roots):
            # Left as it is among new imports, it could come to mean something else.
            port.obstacles += node.error.diagnostics
        for found in _in_code(port, node, _STAR_IMPORT):
            if (module := moved(found[1], port.target)) != found[1]:
                port.patch.replace(*found.span(1), module)
                _list(port, found, "the names that this imports are not ported", "warning")
        for found in _in_code(port, node, _KEYWORD) if port.target >= 26 else ():
            _list(port, found, f"{found[0]}= is in a statement that is not read", "error")


def _in_code(port: Port, node: syntax.Unreadable, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    return [
        found
        for start, end in unread_stretches(node)
        for found in pattern.finditer(port.patch.text, start, end)
        if port.reader.place_of(found.start()) == CODE
    ]


def _list(port: Port, found: re.Match[str], message: str, severity: str) -> None:
    span = Span(port.reader.source, *found.span())
    port.findings.append(Diagnostic("not-ported", message, span, severity=severity))
