"""From a source to its syntax tree, with syntax errors in the language's words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tvmscript.grammar import automaton, syntax
from tvmscript.grammar.outline import Outliner, plain_parameters
from tvmscript.grammar.syntax import Expression, Statement, Syntax
from tvmscript.grammar.tables import TABLES
from tvmscript.grammar.tokens import DEDENT, END, INDENT, MISTAKE, NEWLINE, Lexer, Token
from tvmscript.ir.errors import Diagnostic, ScriptError, Source, Span

MAX_SOURCE_LENGTH = 1 << 31
_LONGEST_WORD = 1 << 16

_WORDS = {
    NEWLINE: "the end of the line",
    END: "the end of the text",
    INDENT: "an indented line",
    DEDENT: "the end of the block",
    "NUMBER": "a number",
    "STRING": "a string",
}
# The tokens that a message may suggest. Operators are left out, since there are so many.
_SUGGESTED = (")", "]", "}", ":", ",", "in", "else", "def")


def new_source(text: str, name: str = "<string>", first_line: int = 1) -> Source:
    """`text` as Python reads it: without a byte order mark, and with "\\n" between lines."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return Source(text.removeprefix("\ufeff"), name, first_line)


class Reader:
    """Parses one source and the phrases in it. `folds_calls` is quicker, for a caller who only
    evaluates the tree."""

    def __init__(self, source: Source, folds_calls: bool = False) -> None:
        if len(source.text) > MAX_SOURCE_LENGTH:
            message = f"a text has at most {MAX_SOURCE_LENGTH:,} characters"
            raise ScriptError([Diagnostic("limit", message, Span(source, 0, 0))])
        self.source = source
        self._lexer = Lexer(source, folds_calls)

    def statements(self) -> list[Statement]:
        """The outermost statements. One that the grammar does not cover, at any depth, is
        `Unreadable` and not an error, because it may be other Python that nothing here uses. A
        marked definition is `Unreadable` as a whole."""
        outliner = Outliner(self.source.text, self.statement)
        return [node for tokens in self._lexer.statements() for node in outliner.read(tokens)]

    def vocabulary(self) -> str:
        """The start of each distinct token and comment of the statements: far less to search.
        Strings in triple quotes, such as a metadata block, are left out."""
        words = [raw[:_LONGEST_WORD] for raw in self._lexer if not raw.startswith('"""')]
        return "\n".join(words)

    def place_of(self, offset: int) -> str:
        return self._lexer.place_of(offset)

    def phrase(self, phrase: syntax.Phrase) -> Expression:
        """What a `Phrase` stands for."""
        return self._values(self._lexer.expression(phrase.text, phrase.start, True))

    def walk(self, *roots: Syntax) -> Iterator[Syntax]:
        """Every node of some trees, and those of each distinct phrase in them."""
        pending, phrases = list(reversed(roots)), set()
        while pending:
            yield (node := pending.pop())
            if not isinstance(node, syntax.Phrase):
                pending += reversed(list(syntax.parts_of(node)))
            elif node.text not in phrases:
                phrases.add(node.text)
                pending += self.inside(node)

    def inside(self, phrase: syntax.Phrase) -> list[Expression]:
        """What a `Phrase` stands for, or nothing if it has a syntax error. Reading reports that."""
        with suppress(ScriptError):
            return [self.phrase(phrase)]
        return []

    def expression(self, text: str, offset: int) -> Expression:
        """The expression in a string that stands at `offset`."""
        return self._values(self._lexer.expression(text.strip(), offset, False))

    def field(self, text: str, string: syntax.Text) -> Expression:
        """The expression in a field of an f-string."""
        found = self.source.text.find("{" + text, string.start, string.end)
        return self.expression(text, found + 1 if found >= 0 else string.start)

    def statement(self, tokens: list[Token]) -> list[Statement]:
        """One outermost statement, or several that share a line."""
        try:
            return automaton.run(tokens, "statement")
        except automaton.UnexpectedToken as stop:
            if stop.token[1] in (",", "/") and (plain := plain_parameters(tokens)) != tokens:
                return Reader.statement(self, plain)
            raise ScriptError([self._diagnose(stop, tokens)]) from None

    def _values(self, tokens: list[Token]) -> Expression:
        try:
            return automaton.run(tokens, "values")
        except automaton.UnexpectedToken as stop:
            raise ScriptError([self._diagnose(stop, tokens)]) from None

    def _diagnose(self, stop: automaton.UnexpectedToken, tokens: list[Token]) -> Diagnostic:
        kind, value, offset = stop.token
        following = next((token[2] for token in tokens if token[2] > offset), offset + 1)
        span = Span(self.source, min(offset, len(self.source.text)), following)
        if kind == MISTAKE:
            return Diagnostic("syntax", str(value), span)
        found = _WORDS.get(kind) or f"`{self.source.text[offset:following].strip():.40}`"
        message = f"expected {_expectation(stop.states)}, but found {found}"
        notes: tuple[tuple[str, Span], ...] = ()
        if (opened := _open_bracket(tokens, offset)) is not None:
            bracket = Span(self.source, opened, opened + 1)
            if bracket.line != span.line:
                notes = (("this bracket is still open", bracket),)
        return Diagnostic("syntax", message, span, notes=notes)


def _expectation(states: list[int]) -> str:
    if automaton.accepts(states, INDENT):
        return "an indented block"
    if automaton.accepts(states, TABLES["literals"]["pass"]):
        return "a statement"
    if automaton.accepts(states, "NUMBER"):
        return "an expression"
    if automaton.accepts(states, NEWLINE):
        return _WORDS[NEWLINE]
    options = [f"`{s}`" for s in _SUGGESTED if automaton.accepts(states, TABLES["literals"][s])]
    if "`in`" in options and automaton.accepts(states, TABLES["literals"]["<"]):  # An operator.
        options.remove("`in`")
    if automaton.accepts(states, "NAME"):
        options.insert(0, "a name")
    return " or ".join(options) or ("`(`" if automaton.accepts(states, "LPAR") else "nothing more")


def _open_bracket(tokens: list[Token], before: int) -> int | None:
    brackets = []
    for _, value, offset in tokens:
        if offset >= before:
            break
        if value in ("(", "[", "{"):
            brackets.append(offset)
        elif value in (")", "]", "}") and brackets:
            brackets.pop()
    return brackets[-1] if brackets else None
