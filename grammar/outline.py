"""The outline of Python that the grammar does not cover, so that TVMScript inside it is found.

Such a statement is taken apart by its indentation. Each part that the grammar does cover is parsed,
and each other part is `Unreadable`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from itertools import pairwise, takewhile

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Statement
from tvmscript.grammar.tokens import DEDENT, END, INDENT, NEWLINE, Token, literal
from tvmscript.ir.errors import ScriptError

MAX_DEPTH = 100  # Python's own limit on levels of indentation.
_CLAUSE = re.compile(r"(?:elif|else|except|finally)\b")
_BRACKETS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


def is_marked(tokens: list[Token]) -> bool:
    """Whether these are the tokens of a definition that has one of our decorators, and holds no
    method in Python."""
    if tokens[0][1] != "@" or any(token[1] == ("I", ("pyfunc",)) for token in tokens):
        return False
    for before, (kind, value, _) in pairwise(takewhile(_is_no_header, tokens)):
        if before[1] == "@" and isinstance(value, str | tuple):
            path = [value] if isinstance(value, str) else [value[0], *value[1]]
            if kind in ("NAME", "DOTTED") and syntax.is_mark(path):
                return True
    return False


def _is_no_header(token: Token) -> bool:
    return token[1] not in ("def", "class")


class Outliner:
    """`parse` gives the tree of one statement's tokens, or raises its syntax error."""

    def __init__(self, text: str, parse: Callable[[list[Token]], list[Statement]]) -> None:
        self._text, self._parse = text, parse

    def read(self, tokens: list[Token], depth: int = 0) -> list[Statement]:
        """One statement, or several that share a line."""
        try:
            return self._parse(tokens)
        except ScriptError as caught:
            error = caught.with_traceback(None)
        start, end = tokens[0][2], tokens[-1][2]
        if is_marked(tokens) or depth == MAX_DEPTH:
            return [syntax.Unreadable(start, end, error, _defined(tokens)[:1], [])]
        headers, cut = _without_blocks(tokens)
        blocks = {block[0][2]: self._block(block, depth + 1) for block in cut}
        defined = _defined(headers)
        try:
            return _filled(self._parse(headers), blocks)
        except ScriptError as caught:
            error = caught.with_traceback(None)
        if defined and len(blocks) == 1:
            # It is a scope of its own all the same, and any name in its header may be a parameter.
            name, *others = defined
            parameters = [syntax.Parameter(start, start, None, each, None, None) for each in others]
            unknown: list[syntax.Expression] = [syntax.Name(start, start, syntax.BROKEN)]
            return [
                syntax.FunctionDef(start, end, unknown, name, parameters, None, *blocks.values())
            ]
        names = defined[:1] or list(_bound(headers))
        return [syntax.Unreadable(start, end, error, names, list(blocks.values()))]

    def _block(self, tokens: list[Token], depth: int) -> list[Statement]:
        return [node for statement in self._split(tokens) for node in self.read(statement, depth)]

    def _split(self, block: list[Token]) -> Iterator[list[Token]]:
        """The statements of a block."""
        first = line = depth = 0
        for at, ((kind, _, offset), following) in enumerate(pairwise(block), 1):
            depth += (kind == INDENT) - (kind == DEDENT)
            if depth or kind not in (NEWLINE, DEDENT) or following[0] == INDENT:
                continue
            is_decorator, line = block[line][1] == "@", at
            if not is_decorator and not _CLAUSE.match(self._text, following[2]):
                yield [*block[first:at], (END, None, offset)]
                first = at
        yield [*block[first:], (END, None, block[-1][2])]


def _without_blocks(tokens: list[Token]) -> tuple[list[Token], list[list[Token]]]:
    """A statement with `pass` in the place of each of its blocks, and those blocks."""
    headers: list[Token] = []
    blocks: list[list[Token]] = []
    depth = 0
    for token, following in pairwise(tokens):
        depth -= token[0] == DEDENT
        (blocks[-1] if depth > 0 else headers).append(token)
        if token[0] == INDENT:
            if depth == 0:
                headers += [literal("pass", following[2]), (NEWLINE, None, following[2])]
                blocks.append([])
            depth += 1
    # A bracket that is never closed leaves its block open too.
    headers += [(DEDENT, None, tokens[-1][2])] * (depth > 0) + tokens[-1:]
    return headers, [block for block in blocks if block]


def _filled(statements: list[Statement], blocks: dict[int, list[Statement]]) -> list[Statement]:
    """Put each block back in the place of its `pass`."""
    pending = list(statements)
    while pending:
        node = pending.pop()
        for body in [node.body] if isinstance(node, syntax.Definition) else syntax.blocks_of(node):
            if type(body[0]) is syntax.Pass and body[0].start in blocks:
                body[:] = blocks[body[0].start]
            else:
                pending += body
    return statements


def plain_parameters(tokens: list[Token]) -> list[Token]:
    """Without the `/` that ends positional parameters, and with a name after a bare `*`."""
    plain: list[Token] = []
    openers: list[object] = [None]  # What started each open list: "def", "lambda" or a bracket.
    for token in tokens:
        value = token[1]
        if openers[-1] in ("def", "lambda"):
            before = [each[1] for each in plain[-2:]]
            if value in (",", ")", ":") and before == [",", "/"]:
                del plain[-2:]
            elif value == "," and before in (["(", "*"], [",", "*"], ["lambda", "*"]):
                plain.append(("NAME", "__", token[2]))
        if value in ("(", "[", "{", "lambda"):
            openers.append("def" if len(plain) > 1 and plain[-2][1] == "def" else value)
        elif openers[1:] and (value in (")", "]", "}") or (value, openers[-1]) == (":", "lambda")):
            openers.pop()
        plain.append(token)
    return plain


def _defined(tokens: list[Token]) -> list[str]:
    """For a `def` or a `class`, its name and the other names of its header."""
    if tokens[0][1] != "@" and all(map(_is_no_header, tokens[:2])):
        return []
    start = next((at for at, token in enumerate(tokens) if not _is_no_header(token)), len(tokens))
    header = takewhile(lambda token: token[0] != NEWLINE, tokens[start:])
    return list(dict.fromkeys(str(value) for kind, value, _ in header if kind == "NAME"))


def _bound(tokens: list[Token]) -> Iterator[str]:
    """The names that lines of Python may bind or change; "*" for an import of any."""
    targets: list[str] = []
    depth, opener = 0, None
    for (kind, value, _), (next_kind, following, _) in pairwise(tokens):
        depth += _BRACKETS.get(str(value), 0)
        if kind == NEWLINE or value in (";", "in"):
            targets, opener = [], None
        elif value in ("import", "for", "as"):
            opener = value
        elif opener == "import" and value == "*":
            yield "*"
        elif kind == "NAME" and opener and following != "as":
            yield str(value)
        elif kind == "NAME" and (next_kind == "AUGMENT" or following in ("=", ",", ":", "[", ")")):
            targets.append(str(value))
        elif depth == 0 and (value == "=" or kind == "AUGMENT"):
            yield from targets
            targets = []
