"""Porting a file to a later release of TVM, by editing only what must change."""

from __future__ import annotations

from typing import NamedTuple

from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.ir.traversal import collector_paused
from tvmscript.metadata.releases import READ, WRITTEN, release_named
from tvmscript.tools.documents import Document
from tvmscript.tools.upgrading.calls import port_calls
from tvmscript.tools.upgrading.captures import port_captures
from tvmscript.tools.upgrading.comments import keep_comments, port_printed_comments
from tvmscript.tools.upgrading.constants import port_constants
from tvmscript.tools.upgrading.kernel_calls import port_kernel_calls
from tvmscript.tools.upgrading.literals import port_literals
from tvmscript.tools.upgrading.names import port_names
from tvmscript.tools.upgrading.patch import applied
from tvmscript.tools.upgrading.port import Port
from tvmscript.tools.upgrading.proof import prove
from tvmscript.tools.upgrading.relax_scalars import port_relax_scalars
from tvmscript.tools.upgrading.tir_statements import port_tir_statements
from tvmscript.tools.upgrading.unreadable import list_unreadable
from tvmscript.tools.upgrading.vector_loads import port_vector_loads

# A step that moves or removes text comes after those that edit inside it.
_STEPS = (
    list_unreadable,
    port_names,
    port_literals,
    port_printed_comments,
    port_constants,
    port_relax_scalars,
    port_tir_statements,
    port_calls,
    port_vector_loads,
    port_kernel_calls,
    port_captures,
    keep_comments,
)


class Upgrade(NamedTuple):
    """`text` is the old one if the file `is_refused`; `findings` then says why. Otherwise they are
    what is left to port by hand. Definitions that cannot be read without running the file are
    ported all the same, and are `unproved`."""

    text: str
    findings: list[Diagnostic]
    proved: list[str]
    unproved: list[str]
    is_refused: bool = False


def upgrade(document: Document, to: str) -> Upgrade:
    """The text of `document` for the release `to`. Its `dialect` says which release it is from,
    where the text does not. Nothing is executed, and nothing is written."""
    port = planned(document, to)
    proved, unproved = ([], []) if port.obstacles else prove(port, document)
    text = document.text if port.obstacles else applied(document.text, port.patch.edits)
    findings = sorted(dict.fromkeys(port.obstacles + port.findings), key=lambda d: d.span.start)
    return Upgrade(text, findings, proved, unproved, bool(port.obstacles))


def planned(document: Document, to: str) -> Port:
    """The edits that `upgrade` would make and what it would leave, before any proof."""
    source = None if document.dialect is None else release_named(document.dialect, READ)
    with collector_paused():
        port = Port(document.source, source, release_named(to, WRITTEN))
        try:
            for step in _STEPS:
                step(port)
        except RecursionError:
            place = Span(document.source, 0, 0)
            port.obstacles.append(Diagnostic("limit", "this file nests too deeply", place))
    return port
