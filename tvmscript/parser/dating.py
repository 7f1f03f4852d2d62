"""Which releases can have written a text, going by what is in it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.reader import Reader
from tvmscript.grammar.syntax import Statement, Syntax
from tvmscript.grammar.tokens import CODE, COMMENT, STRING
from tvmscript.ir.errors import Diagnostic, ScriptError, Span
from tvmscript.metadata.releases import HEADER, LATEST, OLDEST, READ, minor_of, release_named

_OVERRIDE = 'say so with dialect="0.{0}", or with --from 0.{0} on the command line'


class Age(NamedTuple):
    """The releases that a text may be from. It is read as the `latest` of them reads it.

    One that `is_ours` was written for tvmscript. Old spellings in it are still translated, but
    whatever changed its meaning has the newest.
    """

    earliest: int = OLDEST
    latest: int = LATEST
    is_named: bool = False  # The user said so; it is not concluded from spellings.
    is_ours: bool = False

    @staticmethod
    def named(dialect: str) -> Age:
        release = release_named(dialect, READ)
        return Age(release, release, is_named=True)


class _Clue(NamedTuple):
    """A spelling that dates a text: `word`, followed by `pattern`. The text is searched only if
    `word` is among its distinct tokens."""

    word: str
    pattern: str
    age: Age
    place: str = CODE


class _Evidence(NamedTuple):
    age: Age
    span: Span
    # Later releases take it without a word, so it may be left over in a newer program.
    lingers: bool = False


def _keywords(names: str, age: Age) -> list[_Clue]:
    return [_Clue(name, r"=(?!=)", age) for name in names.split()]


def _calls(names: str, age: Age) -> list[_Clue]:
    return [_Clue(name, r"(?= *\()", age) for name in names.split()]


_TO_23, _TO_25, _ONLY_24 = Age(latest=23), Age(latest=25), Age(24, 24)
_ROOT_COMMENT = _Clue("# with T.block", r"""\(["']root["']\):""", _TO_23, COMMENT)
_KEY = _Clue("tir.", r"""[\w.]+(?=["']\s*:)""", _TO_23, STRING)
_VOID = _Clue("dtype", r"""=["']void["']""", _TO_25)
_CLUES = [
    _ROOT_COMMENT,
    *_calls("T.block T.block_attr T.allocate T.allocate_const T.LetStmt", _TO_23),
    *_calls("T.sblock T.sblock_attr T.sblock_alloc_buffer", Age(24)),
    _Clue("T.alloc_buffer", r"""\([^=\n]*?, *["']\w+["'], *["'][\w.]+["']""", _ONLY_24),
    _Clue("T.let", r"(?=[\[ =])", Age(25)),
    *_keywords("s_tir", Age(25)),
    *_keywords("out_sinfo sinfo_args tir_vars is_size_var buffer_type axis_separators", _TO_25),
    *_calls("T.ret", _TO_25),
    _Clue("R.Prim", r"\([^()]*\bvalue *=", _TO_25),
    *_keywords("out_ty ty_args", Age(26)),
    _Clue("R.Any", r"\b", Age(26)),
    _Clue("I.StringType", r"\b", Age(27)),
]
# It is TVM's own package that dates a text: ours has both `tir` and `tirx`.
_IMPORT = re.compile(r"from tvm\.script(?:\.parser)? import [\w, (]*?\b(tirx?)\b")
_OUR_IMPORT = re.compile(r"(?:from|import(?: [\w., ]+,)?)[ \t]+tvmscript\b")
_VERSION = re.compile(r"""tvm_version\\?":\s*\\?"([\w.+]+)""")
_ENDS = 500  # The version is this close to one end of the metadata, which may be huge.


class _Search:
    """Looks for evidence in one text. Other Python in it, strings and comments are none."""

    def __init__(
        self, reader: Reader, statements: list[Statement], definitions: Sequence[Syntax] | None
    ) -> None:
        self.reader, self.text, self.statements = reader, reader.source.text, statements
        self.vocabulary = reader.vocabulary()
        self.definitions = [
            node
            for node in definitions or statements
            if isinstance(node, syntax.Definition) and self._is_marked(node)
        ]
        self.has_version = False  # In its metadata.

    def imports_us(self) -> bool:
        """An import may be inside other Python, such as a `try`."""
        others = [n for n in self.statements if type(n) is not syntax.Assign]
        return "tvmscript" in self.vocabulary and any(
            self.reader.place_of(found.start()) == CODE
            for node in others
            for found in _OUR_IMPORT.finditer(self.text, node.start, node.end)
        )

    def _is_marked(self, node: syntax.Definition) -> bool:
        marks = "".join(self.text[mark.start : mark.end] for mark in node.decorators or ())
        is_ours = len(self.statements) == 1 or any(name in marks for name in syntax.MARKS)
        return is_ours and "dialect" not in marks

    def _span(self, found: re.Match[str]) -> Span:
        return Span(self.reader.source, *found.span())

    def _find(self, clue: _Clue, nodes: Sequence[Syntax]) -> Iterator[re.Match[str]]:
        if clue.word not in self.vocabulary:
            return
        pattern = re.compile(re.escape(clue.word) + clue.pattern)
        for node in nodes:
            for found in pattern.finditer(self.text, node.start, node.end):
                if self._starts_here(clue, found.start()):
                    yield found

    def _starts_here(self, clue: _Clue, at: int) -> bool:
        before = self.text[max(at - 200, 0) : at]
        if clue.place == STRING:
            is_whole = before.endswith(("'", '"'))
        elif clue.pattern.startswith("="):
            is_whole = before.removesuffix("out_").rstrip().endswith(("(", ","))
        else:
            is_whole = not (before[-1:].isalnum() or before.endswith(("_", ".")))
        return is_whole and self.reader.place_of(at) == clue.place

    def evidence(self, is_ours: bool) -> Iterator[_Evidence]:
        yield from self._outside_definitions()
        for clue in _CLUES:
            if found := next(self._find(clue, self.definitions), None):
                yield _Evidence(clue.age, self._span(found))
        members = [m for node in self.definitions for m in (node, *node.body)]
        functions = [node for node in members if type(node) is syntax.FunctionDef]
        marks = [(node, self.text[node.start : node.body[0].start]) for node in functions]
        kernels = [(node, mark) for node, mark in marks if "prim_func" in mark]
        bare = [node for node, mark in kernels if "s_tir" not in mark and not is_ours]
        if found := next(self._find(_Clue("T.sblock", r"\(", _ONLY_24), bare), None):
            yield _Evidence(_ONLY_24, self._span(found), lingers=True)
        relax = [node for node, mark in marks if "prim_func" not in mark]
        relax = relax if "void" in self.vocabulary else []  # Every line has a `dtype`.
        for clue, nodes in ((_KEY, [node for node, _ in kernels]), (_VOID, relax)):
            if found := next(self._find(clue, nodes), None):
                yield _Evidence(clue.age, self._span(found), lingers=True)

    def _outside_definitions(self) -> Iterator[_Evidence]:
        if release := release_in_header(self.text):
            yield _Evidence(Age(release, release), Span(self.reader.source, 0, len(HEADER) + 4))
        start = 0
        for node in self.statements:
            if type(node) is syntax.Assign and type(node.value) is syntax.Call:
                yield from self._assignment(node, node.value)
                if node.end - node.start > _ENDS:
                    yield from self._imports(start, node.start)
                    start = node.end
        yield from self._imports(start, len(self.text))

    def _imports(self, start: int, end: int) -> Iterator[_Evidence]:
        for found in _IMPORT.finditer(self.text, start, end):
            before = self.text[self.text.rfind("\n", 0, found.start()) + 1 : found.start()]
            if before.strip() in ("", "#") and self.reader.place_of(found.start()) != STRING:
                yield _Evidence(_TO_23 if found[1] == "tir" else Age(24), self._span(found))

    def _assignment(self, node: syntax.Assign, call: syntax.Call) -> Iterator[_Evidence]:
        callee = self.text[call.callee.start : call.callee.end].rpartition(".")[2]
        if callee == "TypeVar" and type(node.target) is syntax.Name:
            if any(self._find(_Clue(node.target.name, r"\b(?!\.)", Age()), self.definitions)):
                yield _Evidence(Age(27), Span(self.reader.source, call.start, node.end))
        elif callee in ("load_json", "load_weights"):
            found = version_in_metadata(self.text, node)
            if found and (release := minor_of(found[1])):
                self.has_version = True
                # A build from between two releases may have the spellings of either.
                bounds = (release - ("dev" in found[1]), release)
                earliest, latest = (min(max(n, OLDEST), LATEST) for n in bounds)
                yield _Evidence(Age(earliest, latest), self._span(found))


def version_in_metadata(text: str, node: Syntax) -> re.Match[str] | None:
    """The `tvm_version` of the metadata block that `node` assigns, as the first group."""
    found = _VERSION.search(text, max(node.start, node.end - _ENDS), node.end)
    return found or _VERSION.search(text, node.start, min(node.start + _ENDS, node.end))


def release_in_header(text: str) -> int | None:
    """The release that the first line names, as it does in what we write for an older one."""
    start = text.find("\n") + 1 if text.startswith("#!") else 0  # That line must stay the first.
    opening = text[start : start + len(HEADER) + 8]
    release = minor_of(opening[len(HEADER) :]) if opening.startswith(HEADER) else None
    return release if release in READ else None


def _period(age: Age) -> str:
    if age.earliest == age.latest:
        return f"TVM 0.{age.latest}"
    if age.earliest == OLDEST:
        return f"TVM 0.{age.latest} or earlier"
    return f"TVM 0.{age.earliest} or later"


def age_of(
    reader: Reader,
    statements: list[Statement],
    dialect: str | None,
    is_dump: bool,
    is_ours: bool,
    definitions: Sequence[Syntax] | None = None,
) -> Age:
    """`dialect` settles it. In a dump, what may be left over yields to other evidence. The
    `definitions` to go by are those of the top level, unless they are given."""
    if dialect is not None:
        return Age.named(dialect)
    search = _Search(reader, statements, definitions)
    is_named = bool(release_in_header(reader.source.text))
    is_ours = not is_named and (is_ours or search.imports_us())
    evidence = list(search.evidence(is_ours))
    is_ours &= not search.has_version  # TVM printed it, whatever was added since.
    newest = oldest = _Evidence(Age(), Span(reader.source, 0, 0))
    for found in evidence:
        if found.age.earliest > oldest.age.latest or found.age.latest < newest.age.earliest:
            if found.lingers and (is_dump or is_ours):
                continue
            if is_ours:
                return Age(is_ours=True)
            raise _contradiction(
                found, oldest if found.age.earliest > oldest.age.latest else newest
            )
        newest = max(newest, found, key=lambda each: each.age.earliest)
        oldest = min(oldest, found, key=lambda each: each.age.latest)
    return Age(newest.age.earliest, oldest.age.latest, is_named, is_ours)


def doubt(age: Age, release: int, span: Span, difference: str) -> Diagnostic:
    """The warning for a place whose meaning changed in `release`, in a text of that `age`."""
    message = f"{difference}; nothing dates this text, so it is read as 0.{age.latest} reads it"
    hint = f"if it is from 0.{release - 1} or earlier, {_OVERRIDE.format(release - 1)}"
    return Diagnostic("undated", message, span, hint, severity="warning")


def discarded(age: Age, name: str, span: Span) -> Diagnostic:
    """The error for an assignment that has no effect where the text counts on one."""
    message = (
        f"this would make a new {name} and leave the outer one as it is,"
        f" since the text is spelled as for {_period(age)}"
    )
    hint = (
        'to change it, import from tvmscript.script or give dialect="0.27";'
        f" if it is from 0.{age.latest}, {_OVERRIDE.format(age.latest)}"
    )
    return Diagnostic("discarded-assignment", message, span, hint)


def _contradiction(*pair: _Evidence) -> ScriptError:
    first, second = sorted(pair, key=lambda each: each.span.start)
    message = f"this is from {_period(second.age)}, but line {first.span.line} is not"
    notes = ((f"this is from {_period(first.age)}", first.span),)
    hint = f"respell one of them; or, if it is all from one release, {_OVERRIDE.format('NN')}"
    return ScriptError([Diagnostic("mixed-releases", message, second.span, hint, notes)])
