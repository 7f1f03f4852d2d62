"""The protocol's messages, and the function that answers each."""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method
from pygls.protocol.json_rpc import RPCMessage

from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.completion import completion
from tvmscript.lsp.cursor import Cursor, cursor_at
from tvmscript.lsp.definitions import definition
from tvmscript.lsp.garbage import Collector
from tvmscript.lsp.hover import hover
from tvmscript.lsp.inlay_hints import inlay_hints
from tvmscript.lsp.open_files import OpenFile
from tvmscript.lsp.quick_fixes import quick_fixes
from tvmscript.lsp.signatures import signature_help

_files: dict[str, OpenFile] = {}
_worker = ThreadPoolExecutor(1)
_collector = Collector()


class _Protocol(LanguageServerProtocol):
    """The texts are in `_files`, so pygls need not keep its own copies up to date."""

    def handle_message(self, message: RPCMessage) -> None:
        _collector.postpone()
        super().handle_message(message)

    @lsp_method(types.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        item, publish = params.text_document, server.text_document_publish_diagnostics
        _files[item.uri] = OpenFile(item, self.workspace.position_codec, _worker, publish)

    @lsp_method(types.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if file := _files.get(params.text_document.uri):
            file.change(params)

    @lsp_method(types.TEXT_DOCUMENT_DID_CLOSE)
    def lsp_text_document__did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        if file := _files.pop(params.text_document.uri, None):
            file.close()


server = LanguageServer("tvmscript", version("tvmscript"), protocol_cls=_Protocol)


def serve() -> None:
    """Speak the protocol on standard input and output, until the editor leaves."""
    _collector.take_over()
    # While a file is read on the worker's thread, each step of an answer waits this long.
    sys.setswitchinterval(0.0005)
    server.start_io()


async def _analysis(document: types.TextDocumentIdentifier) -> Analysis | None:
    file = _files.get(document.uri)
    return await file.analysis() if file else None


async def _while_typing(
    params: types.CompletionParams | types.SignatureHelpParams,
) -> tuple[Analysis, Cursor, int] | None:
    """A recent reading, what is at the cursor now, and where that is in the reading."""
    if (file := _files.get(params.text_document.uri)) is None:
        return None
    text = file.text
    row, column = text.place(params.position)
    if (analysis := await file.recent_analysis()) is None or not analysis.is_ours:
        return None
    offset = analysis.offset(text.row_near(analysis.text, row), column)
    return analysis, cursor_at(text, row, column), offset


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(params: types.HoverParams) -> types.Hover | None:
    analysis = await _analysis(params.text_document)
    return hover(analysis, params.position) if analysis else None


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
async def _definition(params: types.DefinitionParams) -> types.Location | None:
    analysis = await _analysis(params.text_document)
    return definition(analysis, params.text_document.uri, params.position) if analysis else None


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint] | None:
    analysis = await _analysis(params.text_document)
    return inlay_hints(analysis, params.range) if analysis else None


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix])
)
async def _quick_fixes(params: types.CodeActionParams) -> list[types.CodeAction] | None:
    file = _files.get(params.text_document.uri)
    if file is None or (analysis := await file.analysis()) is None:
        return None
    return quick_fixes(analysis, file.uri, params.range, file.line_end)


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions([".", '"']))
async def _completion(params: types.CompletionParams) -> types.CompletionList | None:
    found = await _while_typing(params)
    return completion(*found) if found else None


@server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, types.SignatureHelpOptions(["(", ","]))
async def _signature_help(params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    found = await _while_typing(params)
    return signature_help(*found) if found else None
