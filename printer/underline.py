"""Pointing at parts of the IR in its printed text: with carets below, or with a comment."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tvmscript.ir import tir
from tvmscript.ir.core import Expr, Var
from tvmscript.ir.equality import Key, Mismatch, Step
from tvmscript.ir.errors import IRError, underline
from tvmscript.ir.node import Node, copied
from tvmscript.printer import document, literals
from tvmscript.printer.core import LINE_RULES, Printer
from tvmscript.printer.paths import Path, along, paths_to, with_part
from tvmscript.printer.releases.dialects import Dialect

if TYPE_CHECKING:
    from tvm_ffi.access_path import AccessPath

# Printed text never holds these, because strings escape them.
_OPEN, _CLOSE = "\x02", "\x03"
_MARKED = re.compile(f"{_OPEN}(.*?){_CLOSE}")
_TRIES = 6  # Each takes a printing. After this many, only statements and functions are tried.
_LONGEST_WHOLE, _CONTEXT_LINES, _WIDEST_WHOLE = 60, 3, 160  # Of a text in an error message.
_NOT_VISIBLE = "Note: The underlined object is the nearest visible parent of this path."
# Prints a node with a printer of the given class.
Print: TypeAlias = Callable[[Node, type[Printer]], str]


class _Span(NamedTuple):
    line: int
    start: int
    stop: int


class _Place(NamedTuple):
    """Where a path ends in the text or, unless `is_exact`, the nearest part that holds the end."""

    spans: list[_Span]
    is_exact: bool


def _marking(target: Node, original: Node) -> type[Printer]:
    """A printer that marks `target`, which stands in one place for the `original`."""

    statements = (
        {id(each) for each in tir.statements(target)}
        if isinstance(target, tir.Stmt)
        else {id(target)}
    )

    class Marking(Printer):
        def __init__(self, dialect: Dialect) -> None:
            super().__init__(dialect)
            self.named, self.reuses_open_texts = {}, False

        def text(self, node: object) -> str:
            if node is not target or (self.in_signature and isinstance(node, Expr)):
                return super().text(node)  # In a signature the marks might be quoted.
            return f"{_OPEN}{super().text(original)}{_CLOSE}"

        def define(self, var: Var) -> str:
            name = super().define(var)
            return f"{_OPEN}{name}{_CLOSE}" if var is target else name

        def write(self, node: Node, **options: object) -> None:
            start = len(self.lines)
            super().write(node, **options)
            if id(node) in statements:
                whole = rf"{_OPEN}\g<0>{_CLOSE}"
                self.lines[start:] = [re.sub(r"\S.*", whole, line) for line in self.lines[start:]]

    return Marking


class Text:
    """The text of `root`, in which parts can be found."""

    def __init__(self, root: Node, write: Print) -> None:
        self.root, self._write = root, write
        self.whole = write(root, Printer)
        self.lines = self.whole.split("\n")

    def place(self, steps: Sequence[Step]) -> _Place:
        parts = along(self.root, steps)
        depths = [at for at, part in enumerate(parts) if isinstance(part, Node)][::-1]
        for count, depth in enumerate(depths):
            is_tried = count < _TRIES or type(parts[depth]) in LINE_RULES
            if isinstance(parts[depth], Var) and depth < len(steps):
                continue  # A name says less about its type than the line that defines it.
            if is_tried and (spans := self._spans(steps[:depth], parts[depth])):
                rest = steps[depth:]
                is_exact = len(parts) > len(steps) and (not rest or rest == ("value",))
                return _Place(self._attribute(spans, rest) or spans, is_exact)
        return _Place([], False)

    def _spans(self, steps: Sequence[Step], part: Node) -> list[_Span]:
        """Literals and variables are shared, so a copy takes the place that is meant."""
        copy = copied(part)
        spans = self._marked(lambda: with_part(self.root, steps, copy), copy, part)
        if isinstance(part, Var) and not spans:  # The place defines it, so no copy can stand there.
            return self._marked(lambda: self.root, part, part)[:1]
        return spans

    def _marked(self, root: Callable[[], Node], target: Node, original: Node) -> list[_Span]:
        """Nothing if the marks change the text, as they do where a shorthand takes in the part."""
        try:
            marked = self._write(root(), _marking(target, original))
        except IRError:
            return []
        if marked.replace(_OPEN, "").replace(_CLOSE, "") != self.whole:
            return []
        return [
            _Span(number, found.start() - 2 * count, found.end() - 2 * count - 2)
            for number, line in enumerate(marked.split("\n"))
            for count, found in enumerate(_MARKED.finditer(line))
        ]

    def _attribute(self, within: list[_Span], steps: Sequence[Step]) -> list[_Span]:
        """An attribute is no node, so it is found by its name."""
        for field, step in pairwise(steps):
            if field in ("attrs", "annotations") and isinstance(step, Key):
                key = str(step.key)
                name = rf"(?:\b{re.escape(key)}=|{re.escape(literals.string(key))}: )"
                pattern = re.compile(name + r"(?:\[[^]]*\]|[^,)}]*)")
                for span in within:
                    if found := pattern.search(self.lines[span.line], span.start, span.stop):
                        return [_Span(span.line, *found.span())]
        return []


def decorated(
    text: Text,
    numbered: bool,
    context: int,
    path_to_underline: Sequence[AccessPath] | None = None,
    path_to_annotate: Mapping[AccessPath, str] | None = None,
    obj_to_underline: Sequence[Node] | None = None,
    obj_to_annotate: Mapping[Node, str] | None = None,
) -> str:
    """`text` with what `script` was asked to point at."""
    root = text.root
    given = [Path.from_tvm(root, path) for path in path_to_underline or ()]
    places = [(path, text.place(path.steps)) for path in given]
    for target in obj_to_underline or ():
        found = ((path, text.place(path.steps)) for path in paths_to(root, target))
        places += [(path, place) for path, place in found if place.is_exact]
    notes = [(Path.from_tvm(root, path), note) for path, note in (path_to_annotate or {}).items()]
    notes += [(p, note) for of, note in (obj_to_annotate or {}).items() for p in paths_to(root, of)]
    noted = [(text.place(path.steps), note) for path, note in notes]
    comments = {(place.spans[0].line, note): None for place, note in noted if place.is_exact}
    return _listing(text.lines, places, [*comments], numbered, context)


def _listing(
    lines: list[str],
    places: list[tuple[Path, _Place]],
    comments: Sequence[tuple[int, str]] = (),
    numbered: bool = False,
    context: int = -1,
) -> str:
    carets = [""] * len(lines)
    for line, start, stop in (span for _, place in places for span in place.spans):
        carets[line] = f"{carets[line][:start]:<{start}}{'^' * (stop - start)}{carets[line][stop:]}"
    rows = [*zip(lines, carets)]
    for at, note in sorted(comments, key=lambda comment: -comment[0]):
        code, said = lines[at], note.splitlines()
        if code.endswith(":") or code.lstrip().startswith("@") or len(said) != 1:
            indentation = code.removesuffix(code.lstrip())
            rows[at:at] = [(f"{indentation}# {part}", "") for part in said]
        else:
            rows[at] = f"{rows[at][0]}  # {said[0]}", rows[at][1]
    heading = [
        line
        for path, place in places
        for line in (f"Access path: {path.text}", *[_NOT_VISIBLE] * (not place.is_exact))
    ]
    return "\n".join([*heading, *[""] * bool(heading), *_shown(rows, numbered, context)])


def _shown(rows: list[tuple[str, str]], numbered: bool, context: int) -> Iterator[str]:
    """Each line with its carets, or only those within `context` lines of any carets."""
    marked = [at for at, (_, carets) in enumerate(rows) if carets]
    near = {at + step for at in marked for step in range(-context, context + 1)}
    width = len(str(len(rows)))
    for is_shown, group in groupby(range(len(rows)), lambda at: not near or at in near):
        run = list(group)
        if not is_shown and len(run) > 1:
            yield f"(... {len(run)} lines skipped ...)"
            continue
        for at in run:
            margin, (code, carets) = f"{at + 1:>{width}} " * numbered, rows[at]
            yield margin + code
            if carets:
                yield " " * len(margin) + carets


def _side(root: object, steps: Sequence[Step]) -> str:
    """One side of a difference: all of a short text, and of a long one a few lines."""
    path = Path.of(root, steps)
    parts = along(root, steps)
    outermost = next((at for at, part in enumerate(parts) if isinstance(part, Node)), None)
    try:
        if outermost is None:
            raise IRError("unprintable", "this is no node")
        text = Text(parts[outermost], partial(document, options={"has_sugar": False}))
    except IRError:
        return f"{path.text}:\n{parts[-1]!r:.200}"
    place, lines, context = text.place(steps[outermost:]), text.lines, -1
    if len(lines) > _LONGEST_WHOLE or max(map(len, lines)) > _WIDEST_WHOLE:
        at, start, stop = (place.spans or [_Span(0, 0, 1)])[0]
        lines, context = [underline(line, 0, 0)[0] for line in lines], _CONTEXT_LINES
        lines[at], carets = underline(text.lines[at], start, stop - start)
        place = place._replace(spans=[_Span(at, carets.index("^"), len(carets))])
    return f"{path.text}:\n{_listing(lines, [(path, place)], context=context)}"


def difference(left: object, right: object, found: Mismatch) -> str:
    """The message of `assert_structural_equal`, in TVM's words, which its users' tests match."""
    sides = (_side(root, found.steps) for root in (left, right))
    return "StructuralEqual check failed, caused by lhs at {}\nand rhs at {}".format(*sides)
