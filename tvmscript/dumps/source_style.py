"""Keeping the source's style when printing it again: reused names, literals and comments."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Hashable
from contextlib import suppress

from tvmscript.dumps.parse_time_code import parts_of, text_of
from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tokens import end_of_definition
from tvmscript.ir.data import TensorData
from tvmscript.ir.errors import ScriptError
from tvmscript.ir.relax import Constant
from tvmscript.metadata.writing import MetadataWriter
from tvmscript.parser.files import File
from tvmscript.printer.comments import with_comments
from tvmscript.printer.names import Names

_LINE_WIDTH = 100
_FORMS = (syntax.Subscript, syntax.Call, syntax.Phrase)
_COMMENT_OR_DOCSTRING = re.compile(r"""#|^\s*["']""", re.MULTILINE)
_LITERAL = re.compile(r"(?:\w+\.)+const\([^#]*$")


class ReusedNames(Names):
    """Lets a name be bound again, as in `x = f(x)`. Reading the text back shows if that is safe."""

    def define(self, var: Hashable, hint: str) -> str:
        name = super().define(var, hint)
        self._taken.discard(name)
        return name


class WrittenConstants:
    """Replaces the printer's `MetadataWriter`, so that literals are spelled as in `definition`.
    Other constants go to `new_metadata`."""

    def __init__(self, file: File, definition: Syntax, new_metadata: MetadataWriter) -> None:
        here, self._new_metadata = file.evaluator(), new_metadata
        self._texts: dict[Hashable, str] = {}
        for node in parts_of(file, definition):
            if not isinstance(node, _FORMS):
                continue
            text = text_of(file, node)
            if _LITERAL.match(text):
                with suppress(ScriptError):  # It uses names from inside the definition.
                    self._texts.setdefault(_key(here.evaluate(node)), _on_one_line(text))

    def reference(self, value: Constant | TensorData) -> str:
        return self._texts.get(_key(value)) or self._new_metadata.reference(value)


def _key(constant: object) -> Hashable:
    """A literal is found by its elements."""
    return getattr(constant, "value", constant)


def _on_one_line(text: str) -> str:
    """Numbers in brackets, spaced as the printer would, whatever lines they were on."""
    packed = re.sub(r",(?=\])|,(?=\)$)", "", "".join(text.replace("\\\n", "").split()))
    return packed.replace(",", ", ").replace("'", '"')


def with_source_comments(file: File, definition: Syntax, code: str, keeps_layout: bool) -> str:
    """`code` with the comments and docstrings of `definition`. With `keeps_layout` it has its blank
    lines too, and is wrapped if that was."""
    text = file.reading.reader.source.text
    start = text.rfind("\n", 0, definition.start) + 1
    old = textwrap.dedent(text[start : end_of_definition(text, start)])
    if not (keeps_layout or _COMMENT_OR_DOCSTRING.search(old)):
        return code
    is_wrapped = keeps_layout and max(map(len, old.split("\n"))) <= _LINE_WIDTH
    return with_comments(old, code, _LINE_WIDTH if is_wrapped else sys.maxsize)


def line_end(text: str) -> str:
    """The line ending that the first line of `text` uses."""
    found = re.search(r"\r\n?|\n", text)
    return found[0] if found else "\n"
