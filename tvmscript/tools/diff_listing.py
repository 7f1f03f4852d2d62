"""A module as lines of canonical text, with its variables and constants told apart from the rest.

Comparing these compares structure, for every kind of node that the printer knows.
"""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from tvmscript.ir.data import TensorData
from tvmscript.ir.module import IRModule
from tvmscript.ir.node import Node
from tvmscript.ir.omitted import Omitted
from tvmscript.ir.relax import Binding, Constant
from tvmscript.printer import code_of
from tvmscript.printer.core import Printer
from tvmscript.printer.names import Names, identifier
from tvmscript.printer.relax_expressions import scalar_text
from tvmscript.printer.wrapping import bracketed_items
from tvmscript.tools.type_format import short_type

# Marks a hole in the printed text. It is an identifier, since dimensions in a signature are printed
# inside strings, and it is random, so that no user's text contains it.
_MARK = f"m{os.urandom(6).hex()}"
_HOLE = re.compile(rf"{_MARK}(\d+)_")
_BLOCK_NAME = re.compile(r'(?<=T\.sblock\()"(?:[^"\\]|\\.)*"')
_IGNORED_LINE = re.compile(r"\s*(?:$|#|\w+ = TypeVar\(|cls = Module$)")


class Hole(NamedTuple):
    """A placeholder in a line for a variable or, with `data`, for a constant."""

    text: str
    data: TensorData | None = None
    binding: Binding | None = None


class Line(NamedTuple):
    pieces: tuple[str, ...]  # What stands around the holes.
    holes: tuple[int, ...]  # Positions in the listing's `holes`.


class _Marks(Names):
    def __init__(self, holes: list[Hole]) -> None:
        super().__init__()
        self.holes = holes
        self.binding: Binding | None = None

    def define(self, var: Hashable, hint: str) -> str:
        super().define(var, hint)  # The printer would make a second `h` into `h_1`.
        self.holes.append(Hole(identifier(hint), None, self.binding))
        self.of[var] = f"{_MARK}{len(self.holes) - 1}_"
        return self.of[var]


class Listing(Printer):
    """`functions` has each function's parameters and other lines; under "", the module's own."""

    def __init__(self, module: IRModule) -> None:
        super().__init__()
        self.holes: list[Hole] = []
        self.names = self._marks = _Marks(self.holes)
        self.annotates_all = False  # Or one changed shape would change every line after it.
        self.functions: dict[str, tuple[list[Line], list[Line]]] = {}
        code_of(self, module)
        self.functions[""] = [], _lines(self.lines[2:])

    def write(self, node: Node, **options: Any) -> None:
        start = len(self.lines)
        self._marks.binding = node if isinstance(node, Binding) else None
        super().write(node, **options)
        if "name" in options:
            decorator, signature, *body = self.lines[start:]
            head, params, tail = bracketed_items(signature)
            heading = [decorator, f"{head.partition('def')[0]}def (...{tail}"]
            self.functions[options["name"]] = _lines(params, "        "), _lines(heading + body)
            del self.lines[start:]

    def text(self, node: object) -> str:
        if type(node) is Omitted:  # Its number shifts when an earlier one is added.
            return "<omitted>"
        if type(node) is Constant and not scalar_text(node.value):
            data, shown = node.value, short_type(node.ty)
        elif type(node) is TensorData:
            data, shown = node, f"{node.dtype}{list(node.shape)}"
        else:
            return super().text(node)
        self.holes.append(Hole(f"<constant {shown}>", data))
        return f"{_MARK}{len(self.holes) - 1}_"

    def template(self, line: Line) -> tuple[str, ...]:
        """What two lines share if they differ only in names and in the elements of constants."""
        constants = [self.holes[at].text for at in line.holes if self.holes[at].data is not None]
        return (_BLOCK_NAME.sub("", line.pieces[0]), *line.pieces[1:], *constants)

    def shown(self, line: Line, values: Mapping[int, str] = {}) -> str:
        """`values` has the text for some holes, in place of their names."""
        names = [*(values.get(at, self.holes[at].text) for at in line.holes), ""]
        return "".join(piece + name for piece, name in zip(line.pieces, names))[4:]


def _lines(texts: list[str], indent: str = "") -> list[Line]:
    split = (_HOLE.split(indent + text) for text in texts if not _IGNORED_LINE.match(text))
    return [Line(tuple(parts[::2]), tuple(map(int, parts[1::2]))) for parts in split]
