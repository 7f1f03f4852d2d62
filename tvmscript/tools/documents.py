"""A text as a user saved it, and the definitions in it."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.dumps.encoding import decoded, encoding_of
from tvmscript.grammar.reader import new_source
from tvmscript.ir.errors import Diagnostic
from tvmscript.metadata.omitted import OmittedMetadata, new_origin
from tvmscript.parser.reading import parsing
from tvmscript.parser.sandbox import Location
from tvmscript.runtime.files import PathLike, replacing
from tvmscript.tools.functions import Definition
from tvmscript.tools.notebooks import Notebook


class Document:
    """The text is read, never executed. `name` is for messages, `dialect` names its release, and
    `path` is its location: without one, no weights file is opened.

    Where a dump was printed without its constants, each is an `ir.Omitted`. One is equal to
    another only within a document and those that `with_text` makes of it."""

    def __init__(
        self,
        text: str,
        name: str = "<string>",
        dialect: str | None = None,
        path: str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        self.text, self.name, self.dialect, self.path = text, name, dialect, path
        self.encoding, self.source = encoding, new_source(text, name)
        self.origin = new_origin()
        self.notebook: Notebook | None = None  # Then `text` is its code.

    @classmethod
    def of_bytes(
        cls, data: bytes, name: str, dialect: str | None = None, path: str | None = None
    ) -> Document:
        text = decoded(data, name)
        notebook = Notebook(text, name) if name.endswith(".ipynb") else None
        code = notebook.code if notebook else text
        return cls(code, name, dialect, path, encoding_of(data))._of(notebook)

    def _of(self, notebook: Notebook | None) -> Document:
        if notebook is not None:
            self.notebook = notebook
            self.source = self.source._replace(cells=notebook.cells_in(self.source.text))
        return self

    def contents(self, text: str) -> str:
        """What to write to the file so that it holds `text`, an edit of this document's."""
        return self.notebook.with_code(text) if self.notebook else text

    @classmethod
    def read(cls, path: PathLike, dialect: str | None = None) -> Document:
        data = Path(path).read_bytes()
        return cls.of_bytes(data, os.fspath(path), dialect, os.path.abspath(path))

    def with_text(self, text: str, dialect: str | None = None) -> Document:
        if text == self.text and dialect is None:
            return self
        edited = Document(text, self.name, dialect or self.dialect, self.path, self.encoding)
        edited.origin = self.origin
        return edited._of(self.notebook)

    @cached_property
    def file(self) -> DumpFile:
        with parsing():
            file = DumpFile.of(self.source, {"__file__": Location(self.path)}, self.dialect)
        file.reading.omitted = OmittedMetadata(self.origin)
        return file

    @property
    def doubts(self) -> list[Diagnostic]:
        """The warnings about the definitions that have been read."""
        return self.file.doubts

    @property
    def release(self) -> str | None:
        """The release of TVM that the text is read as, or None if it is written for tvmscript."""
        age = self.file.reading.age
        return None if age.is_ours else f"0.{age.latest}"

    def definition(self, name: str | None = None) -> Definition:
        """The module or function called `name`, or else the last one."""
        with parsing():
            return self.file.read(name)

    def definitions(self, name: str | None = None) -> dict[str, Definition]:
        """The modules and functions called `name`, or else all. See `DumpFile` for their keys."""
        self.definition(name)  # Raises if there is none.
        return {key: self.definition(key) for key in self.file.keys(name)}


def write_text(path: PathLike, text: str, encoding: str = "utf-8") -> None:
    """Write the whole of `text`, with its own line ends, or leave the file as it was."""
    with replacing(path, is_text=True) as scratch:
        scratch.write_bytes(text.encode(encoding))
