"""What a dump refers to but does not hold, because it was printed without its metadata."""

from __future__ import annotations

from tvmscript.ir.core import Expr, Type
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.ir.node import Node, ignored, node
from tvmscript.ir.traversal import walk

CODE = "missing-metadata"
HINT = "print the dump with script(show_meta=True)"


@node
class Omitted(Expr):
    """`metadata[key][position]` of a text that has no metadata: most often a constant tensor.

    It has no value, so nothing can mistake it for one. `origin` tells one text from another,
    since the same place in two dumps may hold different things.
    """

    key: str
    position: int
    origin: int
    ty: Type
    span: Span | None = ignored(default=None)
    is_closed = True

    def error(self) -> IRError | ScriptError:
        """For whatever needs the value."""
        message = "this value is needed, but the text was printed without its metadata"
        if self.span is None:
            return IRError(CODE, message, HINT)
        return ScriptError([Diagnostic(CODE, message, self.span, HINT)])


def omitted_in(root: Node | tuple[Node, ...]) -> list[Omitted]:
    return [part for part in walk(root) if type(part) is Omitted]


def require_values(root: Node | tuple[Node, ...]) -> None:
    """Raise if anything in `root` was left out of its text."""
    for part in omitted_in(root):
        raise part.error()
