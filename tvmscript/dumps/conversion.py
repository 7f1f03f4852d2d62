"""Rewriting a file for another release, or with its weights elsewhere."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.dumps.encoding import decoded, encoding_of
from tvmscript.dumps.models import is_model, load_model, with_companions
from tvmscript.dumps.parse_time_code import (
    LostCode,
    first_parse_time_code,
    inlined_constant,
    outer_names,
)
from tvmscript.dumps.source_style import (
    ReusedNames,
    WrittenConstants,
    line_end,
    with_source_comments,
)
from tvmscript.dumps.storage import open_dump, weights_writer, write_dump
from tvmscript.dumps.surrounding_code import Surroundings, surroundings
from tvmscript.grammar.reader import new_source
from tvmscript.ir.equality import first_mismatch
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.ir.node import Node
from tvmscript.metadata.releases import HEADER
from tvmscript.metadata.weights import WeightsWriter
from tvmscript.metadata.writing import MetadataWriter
from tvmscript.parser.files import Dating, File, opened
from tvmscript.parser.reading import parsing
from tvmscript.parser.sandbox import Location
from tvmscript.printer import printed
from tvmscript.printer.core import Printer
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.dialects import Dialect, dialect_named
from tvmscript.printer.releases.translation import faithful_dialect, translated
from tvmscript.runtime.files import PathLike, check_output, is_stream


class Conversion(NamedTuple):
    """The new text, the old one's release, and warnings about ambiguous or dropped code."""

    text: str
    dating: Dating
    warnings: list[Diagnostic]


def convert(
    source: PathLike | BinaryIO,
    destination: PathLike | None = None,
    *,
    to: str | None = None,
    dialect: str | None = None,
    weights: bool | None = None,
    standalone: bool | str = False,
    sizes: Mapping[str, int] = {},
    transform: Callable[[Node], Node] | None = None,
) -> Conversion:
    """Rewrite the file `source`, whose release is `dialect` if that is given, for the release `to`.

    The result is read back and compared, and only then written to `destination`, if there is one.
    `weights` says whether large constants go to a file beside that; by default they do if they
    were in one. Comments and other Python in the file are kept. If the destination is `source`
    itself, so are its encoding, line ends and reused names, and a macro or a named constant is an
    error. The release is 0.27 by default.

    An .onnx file is imported, with `sizes` for its free axes, and by default gets a weights file.
    So does the result of a `transform`, such as a pass, which is given the file's one definition.
    That is a new program, so it keeps no comments and cannot take the place of `source`.
    """
    if weights and (destination is None or is_stream(destination)):
        raise IRError("argument-count", "a weights file needs a text file to lie beside")
    if isinstance(source, str | os.PathLike) and is_model(source):
        if destination is not None:
            check_output(destination, with_companions([os.fspath(source)]))
        module = load_model(source, sizes=sizes)
        made = transform(module) if transform else module
        text = _written_anew(made, destination, to, weights, standalone)
        return Conversion(text, Dating("ONNX", "ONNX", []), [])
    if sizes:
        raise IRError("argument-count", "sizes are fixed only in converting an ONNX model")
    target = dialect_named(to or "0.27")
    in_place = not transform and _is_same_file(source, destination)
    if destination is not None and not in_place:
        check_output(destination, _inputs(source))
    with parsing():
        if isinstance(source, str | os.PathLike):
            file = open_dump(source, dialect)
        else:
            piped = new_source(decoded(source.read(), "<stdin>"), "<stdin>")
            file = DumpFile.of(piped, {}, dialect)
        file.read()
        dating, around = file.dating(), surroundings(file)
    if transform:
        if len(file.written) > 1:
            message = f"a file to transform must have one definition, not {len(file.written)}"
            raise IRError("argument-count", message)
        text = _written_anew(transform(file.read()), destination, to, weights, standalone)
        return Conversion(text, dating, dating.doubts)
    if in_place:
        outer = outer_names(file)
        computed = [first_parse_time_code(file, node, outer) for node in file.written.values()]
        _refuse_losses(file, computed, around.losses)
    if weights is None:
        weights = destination is not None and "load_weights" in file.reading.reader.vocabulary()
    writer = weights_writer(destination) if weights else None
    text, encoding = _converted(file, target, around, in_place, standalone, writer), "utf-8"
    if in_place and destination is not None:
        text, encoding = _in_encoding_of(destination, text)

    def compare() -> None:
        names = {"__file__": Location(destination)}
        with parsing():
            _compare(file, new := DumpFile.of(new_source(text, "<converted>"), names), target)
        if in_place:
            _refuse_losses(file, [inlined_constant(file, new, name) for name in file.written], [])

    if destination is None:
        compare()
    else:
        write_dump(destination, [text], writer, compare, encoding)
    return Conversion(text, dating, dating.doubts + around.losses)


def _written_anew(
    module: Node,
    destination: PathLike | None,
    to: str | None,
    weights: bool | None,
    standalone: bool | str,
) -> str:
    target = dialect_named(to or faithful_dialect(module))
    writer = None if weights is False else weights_writer(destination)
    p, (code,) = printed([module], target, [{}])
    text = "".join([*preamble(p, code, True, standalone, writer), code, "\n"])

    def compare() -> None:
        names = {"__file__": Location(destination)}
        with parsing(), closing(DumpFile.of(new_source(text, "<converted>"), names)) as file:
            problem = _difference(module, file.read(), target)
        if problem:
            message = f"the module does not read back: {problem}"
            raise IRError("not-converted", message, "nothing was written")

    if destination is None:
        compare()
    else:
        write_dump(destination, [text], writer, compare)
    return text


def _converted(
    file: File,
    target: Dialect,
    around: Surroundings,
    in_place: bool,
    standalone: bool | str,
    writer: WeightsWriter | None,
) -> str:
    p, codes = _printed_in_source_style(file, target) if in_place else _printed(file, target)
    codes = [
        with_source_comments(file, *pair, in_place) for pair in zip(file.written.values(), codes)
    ]
    above = preamble(
        p, "\n".join(codes), True, standalone or around.package, writer, around.gaps[0]
    )
    below = [f"{code}\n\n\n{gap}" if gap else code for code, gap in zip(codes, around.gaps[1:])]
    header = [above.pop(0)] if above[0].startswith(HEADER) else []
    shebang, docstring = around.opening
    return "".join([shebang, *header, docstring, *above, "\n\n\n".join(below), "\n"])


def _refuse_losses(file: File, computed: list[LostCode | None], others: list[Diagnostic]) -> None:
    """Raise if converting in place would lose any of the user's code."""
    source, hint = file.reading.reader.source, "convert to another file, which leaves this as it is"
    losses = [
        Diagnostic("not-kept", f"converting would lose {what}", Span(source, node.start, node.end))
        for node, what in filter(None, computed)
    ]
    if losses or others:
        raise ScriptError([loss._replace(severity="error", hint=hint) for loss in others + losses])


def _in_encoding_of(path: PathLike, text: str) -> tuple[str, str]:
    """`text` with the byte order mark and the line ends of the file at `path`, and its encoding."""
    with open(path, "rb") as start:
        encoding = encoding_of(start.read(4))
    with open(path, encoding=encoding, newline="") as file:
        first = file.readline()
    return "\ufeff" * first.startswith("\ufeff") + text.replace("\n", line_end(first)), encoding


def _printed_in_source_style(file: File, target: Dialect) -> tuple[Printer, list[str]]:
    metadata, options = MetadataWriter(target.release), list[dict[str, object]]()
    with parsing():
        for name, node in file.written.items():
            options.append({"metadata": WrittenConstants(file, node, metadata)})
            if not file.reading.is_dump and _may_reuse_names(file.read(name), target):
                options[-1]["names"] = ReusedNames()
    p, codes = _printed(file, target, options)
    p.metadata = metadata
    return p, codes


def _may_reuse_names(node: Node, target: Dialect) -> bool:
    try:
        p, (code,) = printed([node], target, [{"names": ReusedNames()}])
        again = opened("".join([*preamble(p, code, True), code]), "<converted>").read()
    except (IRError, ScriptError):
        return False
    return first_mismatch(node, again) is None


def _is_same_file(source: PathLike | BinaryIO, destination: PathLike | None) -> bool:
    if destination is None or not isinstance(source, str | os.PathLike):
        return False
    is_file = os.path.exists(destination) and not is_stream(destination)
    return is_file and os.path.samefile(source, destination)


def _inputs(source: PathLike | BinaryIO) -> list[PathLike | int]:
    if isinstance(source, str | os.PathLike):
        return [source]
    with suppress(OSError, AttributeError):  # A stream in memory has no descriptor.
        return [source.fileno()]
    return []


def _located(file: File, name: str, error: IRError) -> ScriptError:
    node = file.written[name]
    span = Span(file.reading.reader.source, node.start, node.end)
    return ScriptError([Diagnostic(error.code, error.message, span, error.hint)])


def _printed(
    file: File, target: Dialect, extras: Sequence[Mapping[str, object]] = ()
) -> tuple[Printer, list[str]]:
    nodes = {name: file.read(name) for name in file.written}
    # Other Python may use these names.
    options: list[dict[str, object]] = [{"title": n.name} for n in file.written.values()]
    for own, extra in zip(options, extras):
        own.update(extra)
    try:
        return printed(list(nodes.values()), target, options)
    except IRError as error:
        culprit = next((name for name in nodes if _is_unprintable(nodes[name], target)), None)
        raise _located(file, culprit or next(iter(nodes)), error) from None


def _is_unprintable(node: Node, target: Dialect) -> bool:
    try:
        printed([node], target, [{}])
    except IRError:
        return True
    return False


def _difference(old: Node, new: Node, target: Dialect) -> str | None:
    found = first_mismatch(old, new) and first_mismatch(
        translated(old, target), translated(new, target)
    )
    return f"it differs at {found.path}: {found.reason}" if found else None


def _compare(before: File, after: File, target: Dialect) -> None:
    for name, new_name in zip(before.written, after.written, strict=True):
        try:
            problem = _difference(before.read(name), after.read(new_name), target)
        except ScriptError as error:
            problem = error.diagnostics[0].message
        if problem:
            message = f"{name} does not read back from TVM 0.{target.release}'s dialect: {problem}"
            raise _located(before, name, IRError("not-converted", message, "nothing was written"))
