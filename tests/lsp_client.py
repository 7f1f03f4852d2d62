"""An editor for tests: pygls's client, talking to `tvmscript lsp` in another process."""

import asyncio
import re
import sys
from itertools import count

from lsprotocol import types
from pygls.lsp.client import LanguageClient

_numbers = count()


class Editor:
    def __init__(self, encoding="utf-16"):
        self.loop, self.encoding, self.published = asyncio.new_event_loop(), encoding, {}
        self.wait(self._start())

    async def _start(self):
        self.client = LanguageClient("test", "1")

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def _(params):
            self.published[params.uri].put_nowait(params)

        await self.client.start_io(sys.executable, "-m", "tvmscript", "lsp")
        general = types.GeneralClientCapabilities(position_encodings=[self.encoding])
        params = types.InitializeParams(types.ClientCapabilities(general=general))
        self.capabilities = (await self.client.initialize_async(params)).capabilities
        self.client.initialized(types.InitializedParams())

    def wait(self, work):
        return self.loop.run_until_complete(asyncio.wait_for(work, 60))

    def open(self, text, uri=None):
        return Buffer(self, uri or f"file:///project/model{next(_numbers)}.py", text)

    def close(self):
        self.wait(self.client.shutdown_async(None))
        self.client.exit(None)
        self.wait(self.client.stop())
        self.loop.close()


class Buffer:
    """A place is given as text that occurs in the buffer, with | for the cursor."""

    def __init__(self, editor, uri, text):
        self.editor, self.client = editor, editor.client
        self.uri, self.text, self.version = uri, text, 1
        self.id = types.TextDocumentIdentifier(uri)
        editor.published[uri] = asyncio.Queue()
        item = types.TextDocumentItem(uri, "python", 1, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.receive()

    def receive(self):
        """The first diagnostics of the current version."""
        while (
            got := self.editor.wait(self.editor.published[self.uri].get())
        ).version != self.version:
            pass
        self.diagnostics = list(got.diagnostics)
        return self.diagnostics

    def settle(self):
        """Those of the whole text: an answer about the current version comes after them."""
        self.ask("hover", types.HoverParams, types.Position(0, 0))
        while not self.editor.published[self.uri].empty():
            self.receive()
        return self.diagnostics

    def _units(self, text):
        if self.editor.encoding == "utf-8":
            return len(text.encode())
        return len(text.encode("utf-16-le")) // 2

    def position(self, offset):
        *lines, last = re.split(r"\r\n|\r|\n", self.text[:offset])
        return types.Position(len(lines), self._units(last))

    def offset(self, position):
        start = [0, *(end.end() for end in re.finditer(r"\r\n|\r|\n", self.text))][position.line]
        return next(
            n for n in count(start) if self._units(self.text[start:n]) >= position.character
        )

    def at(self, place):
        return self.position(self.text.index(place.replace("|", "")) + place.index("|"))

    def shown(self, span):
        return self.text[self.offset(span.start) : self.offset(span.end)]

    def replace(self, old, new):
        start = self.text.index(old)
        return self.splice(start, start + len(old), new)

    def splice(self, start, end, new):
        span = types.Range(self.position(start), self.position(end))
        self.text, self.version = self.text[:start] + new + self.text[end:], self.version + 1
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(self.version, self.uri),
                [types.TextDocumentContentChangePartial(span, new)],
            )
        )
        return self.receive()

    def ask(self, feature, params, position):
        request = getattr(self.client, f"text_document_{feature}_async")
        return self.editor.wait(request(params(text_document=self.id, position=position)))

    def errors(self):
        return [(each.code, self.shown(each.range)) for each in self.diagnostics]

    def hover(self, place):
        found = self.ask("hover", types.HoverParams, self.at(place))
        return found and found.contents.value

    def completion(self, place):
        found = self.ask("completion", types.CompletionParams, self.at(place))
        return {item.label: item for item in found.items} if found else {}

    def signature(self, place):
        """The label, and the parameter that is marked."""
        found = self.ask("signature_help", types.SignatureHelpParams, self.at(place))
        if found is None:
            return None
        (signature,) = found.signatures
        marked = signature.parameters[found.active_parameter :][:1]
        return signature.label, "".join(signature.label[slice(*each.label)] for each in marked)

    def definition(self, place):
        return self.ask("definition", types.DefinitionParams, self.at(place))

    def _everything(self):
        return types.Range(types.Position(0, 0), self.position(len(self.text)))

    def with_hints(self):
        params = types.InlayHintParams(self.id, self._everything())
        text = self.text
        hints = self.editor.wait(self.client.text_document_inlay_hint_async(params))
        for at, label in sorted(((self.offset(h.position), h.label) for h in hints), reverse=True):
            text = text[:at] + label + text[at:]
        return text

    def fixes(self):
        context = types.CodeActionContext(self.diagnostics)
        params = types.CodeActionParams(self.id, self._everything(), context)
        return self.editor.wait(self.client.text_document_code_action_async(params))

    def apply(self, action):
        (edit,) = action.edit.changes[self.uri]
        return self.splice(
            self.offset(edit.range.start), self.offset(edit.range.end), edit.new_text
        )
