"""A dump's text and its weights file, which are written together or not at all."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from tvmscript.dumps.dump_file import DumpFile
from tvmscript.dumps.encoding import decoded
from tvmscript.dumps.models import is_model, load_model
from tvmscript.grammar.reader import new_source
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import Diagnostic, IRError
from tvmscript.ir.module import IRModule
from tvmscript.ir.scalars import describe
from tvmscript.metadata.weights import WeightsWriter
from tvmscript.parser.reading import parsing
from tvmscript.parser.sandbox import Location
from tvmscript.printer import printed
from tvmscript.printer.core import LINE_RULES
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.dialects import dialect_named
from tvmscript.printer.releases.translation import faithful_dialect
from tvmscript.runtime import files
from tvmscript.runtime.files import PathLike


class UndatedWarning(UserWarning):
    """The text names no release of TVM, and releases differ in what `diagnostics` compute."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__(diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def open_dump(
    path: PathLike,
    dialect: str | None = None,
    verify: bool = False,
    extra_vars: Mapping[str, object] | None = None,
    checks: bool = True,
    folds_calls: bool = False,
) -> DumpFile:
    """The file at `path`, ready for its definitions to be read."""
    name = os.fspath(path)
    names = {**(extra_vars or {}), "__file__": Location(os.path.abspath(path), verify)}
    source = new_source(decoded(Path(path).read_bytes(), name), name)
    return DumpFile.of(source, names, dialect, checks, folds_calls)


def load(
    path: PathLike,
    *,
    name: str | None = None,
    dialect: str | None = None,
    verify: bool = False,
    extra_vars: Mapping[str, object] | None = None,
    check_well_formed: bool = True,
) -> IRModule | BaseFunc:
    """The module or function in the file at `path`, as `from_source` would read its text; or the
    model in an .onnx file, with its weights as constants.

    Each tensor of a large weights file is read and checked when it is first used, or now with
    `verify`. Where the result depends on the release and neither the text nor `dialect` tells
    which, there is an `UndatedWarning`.
    """
    if is_model(path):
        return load_model(path, name)
    with parsing():
        file = open_dump(path, dialect, verify, extra_vars, check_well_formed, folds_calls=True)
        with closing(file):
            definition = file.read(name)
    if file.doubts:
        warnings.warn(UndatedWarning(file.doubts), stacklevel=2)
    return definition


def save(
    mod: IRModule | BaseFunc,
    path: PathLike,
    *,
    dialect: str | None = None,
    weights: bool = True,
    standalone: bool | str = False,
) -> None:
    """Write `mod` to `path`, with its large constants in a .safetensors file beside it, or in
    the text if `weights` is off or `path` is a pipe. Wherever this is stopped, the dump there is
    the old one or the new.

    The dialect is by default the latest that holds all of `mod`. See `script` for `standalone`.
    """
    if not isinstance(mod, IRModule | BaseFunc) or type(mod) not in LINE_RULES:
        raise IRError("not-a-module", f"expected a module or a function, not {describe(mod)}")
    p, (code,) = printed([mod], dialect_named(dialect or faithful_dialect(mod)), [{}])
    writer = weights_writer(path) if weights else None
    write_dump(path, [*preamble(p, code, True, standalone, writer), code, "\n"], writer)


def weights_writer(path: PathLike | None) -> WeightsWriter | None:
    """A writer for the weights of the dump at `path`, or None if it is not going to a file."""
    if path is None or files.is_stream(path):
        return None
    files.check_output(path)
    return WeightsWriter(Path(path))


def write_dump(
    path: PathLike,
    pieces: list[str],
    weights: WeightsWriter | None,
    check: Callable[[], None] = lambda: None,
    encoding: str = "utf-8",
) -> None:
    """The text goes last, after `check`. Until it is in place, the dump is still the old one."""

    def write_text() -> None:
        check()
        with files.replacing(path, is_text=True) as scratch, scratch.open("wb") as file:
            file.writelines(piece.encode(encoding) for piece in pieces)

    if is_model(path):
        message = f"{os.fspath(path)} would be taken for another framework's model"
        raise IRError("unsupported", message, "TVMScript goes in a file such as model.py")
    if files.is_stream(path):
        return write_text()
    target = Path(os.path.realpath(path))

    def write_both() -> None:
        files.remove_scratch_of(target)
        if weights:
            weights.save_with(write_text)
        else:
            write_text()

    files.exclusively(target, write_both)
