"""Where each name is bound. This goes by the syntax alone, so it works where reading failed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.lsp.observer import targets_of

_DEFINED = re.compile(r"(?m)(?:^\s*|\s)(?:def|class)\s+")
_STRING = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'")
WORD = re.compile(r"[^\W\d]\w*")


class Region(NamedTuple):
    """Where a name can be seen. `function` is the definition that it lies in."""

    start: int
    end: int
    function: syntax.Definition | None = None
    language: str | None = None  # "Relax", "TIR" or "module"; None in plain Python.


class Binding(NamedTuple):
    name: str
    start: int  # Of the name itself.
    since: int  # Before this offset the name has its earlier meaning.
    statement: Statement
    region: Region


def language_of(node: syntax.Definition) -> str | None:
    path = syntax.path_of(node.decorators[-1]) if node.decorators else []
    if not syntax.is_mark(path):
        return None
    if type(node) is syntax.ClassDef:
        return "module"
    return "Relax" if path[-1] == "function" or path[0] in ("R", "relax") else "TIR"


class Names:
    def __init__(self, text: str, tree: Sequence[Statement]) -> None:
        self._text, self._tree = text, tree
        self.bindings: dict[str, list[Binding]] = defaultdict(list)
        self._block(tree, Region(0, len(text) + 1))

    def resolve(self, name: str, offset: int) -> Binding | None:
        """What `name` refers to at `offset`, which may be where it is bound."""
        candidates = [*self.bindings.get(name, ()), *self._in_expressions(offset)]
        candidates = [each for each in candidates if each.name == name]
        if own := [each for each in candidates if each.start <= offset <= each.start + len(name)]:
            return own[0]
        return _chosen(candidates, offset, self.function_at(offset))

    def visible(self, offset: int) -> Iterator[Binding]:
        function = self.function_at(offset)
        for candidates in self.bindings.values():
            if found := _chosen(candidates, offset, function):
                yield found

    def members(self, node: Statement) -> Iterator[Binding]:
        """What the body of a class binds."""
        return (b for each in self.bindings.values() for b in each if b.region.function is node)

    def statements_at(self, offset: int) -> list[Statement]:
        """The statements that `offset` lies in or follows, from the outermost."""
        found, block = [], self._tree
        while node := next((each for each in reversed(block) if each.start <= offset), None):
            found.append(node)
            blocks = [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node)
            block = [statement for each in blocks for statement in each]
        return found

    def function_at(self, offset: int) -> syntax.Definition | None:
        around = reversed(self.statements_at(offset))
        return next((node for node in around if isinstance(node, syntax.Definition)), None)

    def language_at(self, offset: int) -> str | None:
        """That of the innermost definition of ours around `offset`."""
        around = (n for n in self.statements_at(offset) if isinstance(n, syntax.Definition))
        return next(filter(None, map(language_of, reversed(list(around)))), None)

    def name_start(self, node: syntax.Definition) -> int:
        start = node.decorators[-1].end if node.decorators else node.start
        found = _DEFINED.search(self._text[start : node.body[0].start])
        return start + found.end() if found else start

    def _add(self, name: str, start: int, since: int, node: Statement, region: Region) -> None:
        self.bindings[name].append(Binding(name, start, since, node, region))

    def _block(self, block: Sequence[Statement], region: Region, end: int | None = None) -> None:
        """A statement reaches up to the next one, so that a line being begun lies in it."""
        ends = [*(node.start for node in block[1:]), region.end if end is None else end]
        for node, stop in zip(block, ends):
            if isinstance(node, syntax.Definition):
                self._definition(node, region, stop)
            elif isinstance(node, syntax.Import | syntax.ImportFrom):
                for alias in node.aliases:
                    name = alias.name or syntax.dotted(alias.path).partition(".")[0]
                    start = self._text.rfind(name, alias.start, alias.end) if alias.name else -1
                    self._add(name, max(start, alias.start), node.end, node, region)
            else:
                self._statement(node, region, stop)

    def _statement(self, node: Statement, region: Region, stop: int) -> None:
        blocks = syntax.blocks_of(node)
        is_branch = type(node) is syntax.If and region.language is not None
        is_scope = is_branch or (region.language == "TIR" and bool(blocks))
        inner = region._replace(start=node.start, end=stop) if is_scope else region
        since = node.end + 1 if not blocks else self._text.rfind("\n", 0, blocks[0][0].start)
        for target in targets_of(node):
            for name in _names_in(target):
                self._add(name.name, name.start, since, node, inner)
        for block, end in zip(blocks, [*(each[0].start for each in blocks[1:]), stop]):
            own = inner._replace(start=block[0].start, end=end) if is_branch else inner
            self._block(block, own, end)
        if is_branch:  # After it, a name has the value that the branches agree on.
            for bound in syntax.bound_names(node):
                inside = [b.start for b in self.bindings[bound] if b.start >= node.start]
                self._add(bound, min(inside, default=node.start), node.end, node, region)

    def _definition(self, node: syntax.Definition, outer: Region, stop: int) -> None:
        start = self.name_start(node)
        self._add(node.name, start, node.start, node, outer)
        region = Region(node.start, stop, node, language_of(node))
        for parameter in getattr(node, "parameters", None) or ():
            if parameter.name != syntax.BROKEN:
                at = parameter.start + len(parameter.stars or "")
                self._add(parameter.name, at, node.start, node, region)
        if region.language in ("Relax", "TIR"):
            self._sizes(node, region, start)
        self._block(node.body, region)

    def _sizes(self, node: syntax.Definition, region: Region, start: int) -> None:
        """A name in a signature's string may be a size. It is one if reading gave it a value."""
        seen = {parameter.name for parameter in getattr(node, "parameters", None) or ()}
        for string in _STRING.finditer(self._text, start, node.body[0].start):
            for word in WORD.finditer(self._text, *string.span()):
                if word[0] not in seen and _is_size(word[0]):
                    seen.add(word[0])
                    self._add(word[0], word.start(), node.start, node, region)

    def _in_expressions(self, offset: int) -> Iterator[Binding]:
        """What the lambdas and comprehensions around `offset` bind."""
        for statement in self.statements_at(offset)[-1:]:
            node: Syntax | None = statement
            while node is not None:
                region = Region(node.start, node.end)
                for part in syntax.parts_of(node):
                    if type(part) is syntax.LambdaParameter:
                        start = part.start + len(part.stars or "")
                        yield Binding(part.name, start, node.start, statement, region)
                    elif type(part) is syntax.ForClause:
                        for name in _names_in(part.target):
                            yield Binding(name.name, name.start, node.start, statement, region)
                parts = syntax.parts_of(node)
                node = next((part for part in parts if part.start <= offset <= part.end), None)


def _is_size(word: str) -> bool:
    return not re.fullmatch(r"(?:u?int|b?float)\d\w*|bool|handle|void|T", word)


def _chosen(
    candidates: Sequence[Binding], offset: int, function: syntax.Definition | None
) -> Binding | None:
    """The latest of the innermost. A function also sees what is bound after it, outside."""
    around = [each for each in candidates if each.region.start <= offset < each.region.end]
    seen = [
        each
        for each in around
        if each.since <= offset
        or (each.region.function is not function and each.region.language in (None, "module"))
    ]
    return max(seen, key=lambda b: (b.region.start, b.since <= offset, b.since), default=None)


def _names_in(target: Syntax) -> Iterator[syntax.Name]:
    if type(target) is syntax.Name:
        yield target
    elif isinstance(target, syntax.Tuple | syntax.List | syntax.Starred):
        for part in syntax.parts_of(target):
            yield from _names_in(part)
