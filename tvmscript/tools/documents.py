"""A text as a user saved it, and the definitions in it."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from tvmscript.dumps.storage import decoded
from tvmscript.grammar.reader import Reader, new_source
from tvmscript.parser.evaluator import Reading, parsing
from tvmscript.parser.files import File
from tvmscript.parser.sandbox import Location
from tvmscript.runtime.files import replacing


class Document:
    """The text is read, never executed. `name` is for messages, `dialect` names its release, and
    `path` is where it lies: without one, no weights file is opened."""

    def __init__(
        self, text: str, name: str = "<string>", dialect: str | None = None, path: str | None = None
    ) -> None:
        self.text, self.name, self.dialect, self.path = text, name, dialect, path
        self.source = new_source(text, name)
        self.extra_vars = {"__file__": Location(path)}

    @classmethod
    def read(cls, path: str | os.PathLike[str], dialect: str | None = None) -> Document:
        name = os.fspath(path)
        return cls(decoded(Path(path).read_bytes(), name), name, dialect, os.path.abspath(path))

    def with_text(self, text: str) -> Document:
        return self if text == self.text else Document(text, self.name, self.dialect, self.path)

    @cached_property
    def file(self) -> File:
        with parsing():
            return File(Reading(Reader(self.source)), self.extra_vars, self.dialect)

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
