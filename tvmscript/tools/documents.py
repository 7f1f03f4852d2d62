"""A text as a user saved it, and the definitions in it."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from tvmscript.grammar.reader import Reader, new_source
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.parser.evaluator import Reading, parsing
from tvmscript.parser.files import File
from tvmscript.runtime.files import replacing


class Document:
    """`name` is for messages. The text is read, never executed."""

    def __init__(self, text: str, name: str = "<string>") -> None:
        self.text, self.name = text, name
        self.source = new_source(text, name)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Document:
        return cls.decode(Path(path).read_bytes(), os.fspath(path))

    @classmethod
    def decode(cls, data: bytes, name: str) -> Document:
        try:
            return cls(data.decode(), name)
        except UnicodeDecodeError as error:
            source = new_source(data[: error.start].decode(), name)
            place = Span(source, len(source.text), len(source.text))
            message = f"this file is not UTF-8 text: it has the byte {data[error.start]:#04x}"
            raise ScriptError(
                [Diagnostic("encoding", message, place, "save it as UTF-8")]
            ) from None

    @cached_property
    def file(self) -> File:
        with parsing():
            return File(Reading(Reader(self.source)), {})

    def definition(self, name: str | None = None) -> Any:
        """The module or function called `name`, or else the last one."""
        with parsing():
            return self.file.read(name)

    def definitions(self, name: str | None = None) -> dict[str, Any]:
        """The module or function called `name`, or else all of them."""
        self.definition(name)
        return {each: self.definition(each) for each in ([name] if name else self.file.definitions)}


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write the whole of `text` as UTF-8, with its own line ends, or leave the file as it was."""
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())
