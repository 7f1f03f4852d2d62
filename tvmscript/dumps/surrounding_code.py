"""What a user wrote around a file's definitions, which a conversion keeps."""

from __future__ import annotations

import re
from typing import NamedTuple

from tvmscript.grammar import syntax
from tvmscript.grammar.syntax import Syntax
from tvmscript.grammar.tables import TABLES
from tvmscript.ir.errors import Diagnostic, Span
from tvmscript.metadata.releases import HEADER
from tvmscript.parser.files import File
from tvmscript.printer import OMITTED
from tvmscript.printer.preamble import IMPORTS

# Comments that the printer generates. They are dropped here, since it writes them again.
_PRINTED = rf"""# (?:from (?:tvm|typing)\b[\w.]* import .*|with T\.s?block\("root"\):)|{HEADER}.*"""
_COMMENTS = re.compile(rf"(?m)^(?:{_PRINTED}|{re.escape(OMITTED)})$\n?")
_NAMESPACE = r"(?:ir as I|relax as R|tirx? as T)"
_IMPORTS = re.compile(rf"(?m)^from (tvm|tvmscript)\.script import (?:{_NAMESPACE}(?:, *)?)+ *$\n?")

_OPENING = re.compile(rf"\A(#!.*\n)?((?:(?:#.*)?\n)*(?:{TABLES['patterns']['STRING']})\n)?")


class Surroundings(NamedTuple):
    """`gaps` has the text before each definition, and that after the last. `package` is what the
    file imports TVMScript from, as `standalone` would say it. `losses` has what cannot be kept.
    `opening` is the `#!` line and the docstring, which must stay above the imports."""

    gaps: list[str]
    package: bool | str
    losses: list[Diagnostic]
    opening: tuple[str, str]


def surroundings(file: File) -> Surroundings:
    source = file.reading.reader.source
    gaps, losses, kept_from = [""], [], 0
    definitions = set(map(id, file.written.values()))
    for node in file.statements:
        is_definition = id(node) in definitions
        if is_definition or node in file.superseded or _is_printed_again(file, node):
            gaps[-1] += source.text[kept_from : source.text.rfind("\n", 0, node.start) + 1]
            kept_from = source.text.find("\n", _end(source.text, node)) + 1 or len(source.text)
        if is_definition:
            gaps.append("")
        elif isinstance(node, syntax.Definition) and node in file.superseded:
            message = f"{node.name} is a macro, so is not written out"
            losses.append(_loss(message, Span(source, node.start, node.end)))
    gaps[-1] += source.text[kept_from:]
    package: bool | str = False
    for name, imports in IMPORTS.items():
        if imports in gaps[0]:
            gaps[0], package = gaps[0].replace(imports, ""), name
    if found := next(filter(None, map(_IMPORTS.search, gaps)), None):
        package = package or found[1]
    if package:  # Our own imports have this one, which must come first.
        gaps[0] = gaps[0].replace("from __future__ import annotations\n", "")
    tidied = [_COMMENTS.sub("", _IMPORTS.sub("", gap)).strip("\n") for gap in gaps]
    shebang, docstring = _OPENING.findall(f"{tidied[0]}\n")[0]
    tidied[0] = tidied[0][len(shebang + docstring) :].lstrip("\n")
    return Surroundings(tidied, package, losses, (shebang, docstring))


def _end(text: str, node: Syntax) -> int:
    """An offset on the last line of a statement."""
    while type(node) is not syntax.Assign and (inner := _last_block(node)):
        node = inner[-1]
    return node.end - 1 if text[node.end - 1] != "\n" else node.end - 2


def _last_block(node: Syntax) -> list[Syntax] | None:
    return getattr(node, "otherwise", None) or getattr(node, "body", None)


def _is_printed_again(file: File, node: Syntax) -> bool:
    """Whether `node` is the metadata, or declares a size."""
    if type(node) is not syntax.Assign or type(node.value) is not syntax.Call:
        return False
    callee, text = node.value.callee, file.reading.reader.source.text
    name = text[callee.start : callee.end].rpartition(".")[2]
    if name == "TypeVar" and type(node.target) is syntax.Name:
        use = re.compile(rf"\b{node.target.name}\b(?!\.)")
        return any(use.search(text, each.start, each.end) for each in file.written.values())
    return name in ("load_json", "load_weights") and syntax.name_of(node.target) == "metadata"


def _loss(message: str, span: Span) -> Diagnostic:
    return Diagnostic("not-kept", message, span, severity="warning")
