"""Between the bytes of a file and its text."""

from __future__ import annotations

import json
import re

from tvmscript.grammar.reader import new_source
from tvmscript.ir.errors import Diagnostic, ScriptError, Span

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_COLOURED_LINE = re.compile(rf"(?m)^\ufeff?(?:{_COLOUR.pattern})+[@#]")


def encoding_of(data: bytes) -> str:
    """The codec for a file that starts with `data`. It keeps a byte order mark as the text's first
    character, so that the text encodes to the same bytes again."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # These would drop the mark, and forget the order.
        encoding += "-le" if data[0] == 0xFF else "-be"
    return encoding


def decoded(data: bytes, name: str) -> str:
    """The text of the file called `name`, without the colours of one that `show` printed."""
    if data.startswith(b"\x7fELF"):
        message, hint = "this is a compiled library", "open it with tvmscript.runtime.load_module"
        raise ScriptError([Diagnostic("encoding", message, Span(new_source("", name), 0, 0), hint)])
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        source = new_source(data[: error.start].decode(encoding), name)
        place = Span(source, len(source.text), len(source.text))
        message = f"this file is not UTF-8 or UTF-16 text: it has the byte {data[error.start]:#04x}"
        raise ScriptError([Diagnostic("encoding", message, place, "save it as UTF-8")]) from None
    return _COLOUR.sub("", text) if "\x1b" in text and _COLOURED_LINE.search(text) else text
