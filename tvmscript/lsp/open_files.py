"""A file that the editor has open, and when it is read.

Every version is read whole, on a thread of its own. In a long file that takes longer than a key
stroke may, so first an excerpt around the edit is read, and its diagnostics are published at once.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from lsprotocol import types
from lsprotocol.types import DiagnosticSeverity as Severity
from pygls.uris import to_fs_path
from pygls.workspace import PositionCodec

from tvmscript.lsp import diagnostics
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.excerpts import Outline, excerpt
from tvmscript.lsp.stored_metadata import StoredMetadata
from tvmscript.lsp.texts import Text

LONG = 200  # Lines.
_PAUSE = 0.15  # Seconds from an edit of a long file until it is read whole.
_MOST_RETRIED = 8  # The errors elsewhere that an excerpt includes, since the edit may mend them.


class _Published(NamedTuple):
    text: Text
    diagnostics: list[types.Diagnostic]


_worker_may_go_on = threading.Event()
_worker_may_go_on.set()


@contextmanager
def _before_the_worker() -> Iterator[None]:
    """Hold a whole reading up. Taking turns with it would double the wait."""
    _worker_may_go_on.clear()
    try:
        yield
    finally:
        _worker_may_go_on.set()


def _give_way() -> None:
    # Not for ever: the worker may hold a lock that the excerpt needs, such as a cached property's.
    _worker_may_go_on.wait(0.1)


class OpenFile:
    """`publish` is given the diagnostics of each version, and again if a whole reading differs."""

    def __init__(
        self,
        item: types.TextDocumentItem,
        codec: PositionCodec,
        worker: Executor,
        publish: Callable[[types.PublishDiagnosticsParams], None],
    ) -> None:
        self.uri, self.version, self.text = item.uri, item.version, Text.of(item.text, codec)
        self.line_end = "\r\n" if item.text.partition("\n")[0].endswith("\r") else "\n"
        self._path = to_fs_path(item.uri) if item.uri.startswith("file:") else None
        self._worker, self._publish = worker, publish
        self._metadata = StoredMetadata(self._path)
        self._outline: Outline | None = None  # Of the latest whole reading.
        self._published: _Published | None = None
        self._reading: tuple[Text, asyncio.Future[Outline | None]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False
        self._read_whole()

    def change(self, params: types.DidChangeTextDocumentParams) -> None:
        self.version = params.text_document.version
        for change in params.content_changes:
            self.text = self.text.changed(change)
        if (outline := self._if_long()) is None:
            self._read_whole()
            return
        self._timer = self._timer or asyncio.get_running_loop().call_later(_PAUSE, self._read_whole)
        with _before_the_worker():
            self._report(self._read_excerpt(outline))

    def close(self) -> None:
        self._report([])
        self._is_closed = True

    async def analysis(self) -> Analysis | None:
        """That of the current version. None if it has changed again meanwhile."""
        text = self.text
        outline = await asyncio.shield(self._read_whole())
        return outline.analysis if outline and self.text is text else None

    async def recent_analysis(self) -> Analysis | None:
        """For what cannot wait, and hardly changes from one key stroke to the next."""
        outline = self._if_long() or await asyncio.shield(self._read_whole()) or self._outline
        return outline.analysis if outline else None

    def _if_long(self) -> Outline | None:
        is_long = len(self.text.lines) > LONG
        return (
            self._outline if is_long and self._outline and self._outline.analysis.is_ours else None
        )

    def _read_whole(self) -> asyncio.Future[Outline | None]:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._reading is None or self._reading[0] is not self.text:
            future = asyncio.get_running_loop().run_in_executor(
                self._worker, self._whole, self.text
            )
            future.add_done_callback(self._finish)
            self._reading = self.text, future
        return self._reading[1]

    def _whole(self, text: Text) -> Outline | None:
        """On the worker's thread. It passes over a version if a later one is waiting."""
        is_overtaken = text is not self.text and self._reading and self._reading[0] is not text
        if self._is_closed or is_overtaken:
            return None
        lines = list(text.lines)
        given = self._metadata.take_out(lines)
        return Outline(Analysis(text, lines, self._path, given, give_way=_give_way))

    def _finish(self, future: asyncio.Future[Outline | None]) -> None:
        if (outline := future.result()) is None:
            return
        self._outline, analysis = outline, outline.analysis
        if analysis.text is self.text:
            self._report(
                [diagnostics.converted(analysis, self.uri, d) for d in analysis.diagnostics]
            )

    def _read_excerpt(self, outline: Outline) -> list[types.Diagnostic]:
        text, earlier = self.text, self._published
        known = list(diagnostics.moved(earlier.diagnostics, earlier.text, text)) if earlier else []
        errors = (each.range.start.line for each in known if each.severity == Severity.Error)
        lines = list(text.lines)
        given = self._metadata.take_out(lines)
        lines, fresh = excerpt(outline, text, lines, islice(errors, _MOST_RETRIED))
        analysis = Analysis(text, lines, self._path, given, dated_as=outline.analysis)
        # A note sums up a whole definition, so an excerpt cannot renew it.
        found = [
            diagnostics.converted(analysis, self.uri, each)
            for each in analysis.diagnostics
            if each.severity != "note" and analysis.row(each.span.start) in fresh
        ]
        found += [
            each
            for each in known
            if each.severity == Severity.Information or each.range.start.line not in fresh
        ]
        return found

    def _report(self, found: list[types.Diagnostic]) -> None:
        found.sort(key=lambda each: (each.range.start.line, each.range.start.character))
        if not self._is_closed and self._published != (published := _Published(self.text, found)):
            self._published = published
            self._publish(types.PublishDiagnosticsParams(self.uri, found, self.version))
