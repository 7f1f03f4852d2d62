"""A dump's text and its weights file, which are written together or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeAlias

from tvmscript.grammar.reader import new_source
from tvmscript.ir.core import BaseFunc
from tvmscript.ir.errors import Diagnostic, IRError, ScriptError, Span
from tvmscript.ir.module import IRModule
from tvmscript.ir.scalars import describe
from tvmscript.metadata.weights import WeightsWriter
from tvmscript.parser.evaluator import parsing
from tvmscript.parser.files import File, opened
from tvmscript.parser.sandbox import Location
from tvmscript.printer import printed
from tvmscript.printer.core import LINE_RULES
from tvmscript.printer.preamble import preamble
from tvmscript.printer.releases.dialects import dialect_named
from tvmscript.printer.releases.translation import faithful_dialect
from tvmscript.runtime.files import replacing

PathLike: TypeAlias = str | os.PathLike[str]


def decoded(data: bytes, name: str) -> str:
    """The text of the file called `name`, which is UTF-8."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        source = new_source(data[: error.start].decode(), name)
        place = Span(source, len(source.text), len(source.text))
        message = f"this file is not UTF-8 text: it has the byte {data[error.start]:#04x}"
        raise ScriptError([Diagnostic("encoding", message, place, "save it as UTF-8")]) from None


def open_dump(
    path: PathLike,
    dialect: str | None = None,
    verify: bool = False,
    extra_vars: Mapping[str, Any] | None = None,
    checks: bool = True,
) -> File:
    """The file at `path`, ready for its definitions to be read."""
    name = os.fspath(path)
    names = {**(extra_vars or {}), "__file__": Location(os.path.abspath(path), verify)}
    return opened(decoded(Path(path).read_bytes(), name), name, dialect, names, checks)


def load(
    path: PathLike,
    *,
    name: str | None = None,
    dialect: str | None = None,
    verify: bool = False,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
) -> Any:
    """The module or function in the file at `path`, as `from_source` would read its text.

    A weights file beside it is mapped, not read. A large one is checked by samples, unless
    `verify` asks for every byte to be.
    """
    with parsing():
        return open_dump(path, dialect, verify, extra_vars, check_well_formed).read(name)


def save(
    mod: IRModule | BaseFunc,
    path: PathLike,
    *,
    dialect: str | None = None,
    weights: bool = True,
    standalone: bool | str = False,
) -> None:
    """Write `mod` to `path`, with its large constants in a .safetensors file beside it, or in
    the text if `weights` is off. If this fails, what was there before still loads.

    The dialect is by default the latest that holds all of `mod`. See `script` for `standalone`.
    """
    if not isinstance(mod, IRModule | BaseFunc) or type(mod) not in LINE_RULES:
        raise IRError("not-a-module", f"expected a module or a function, not {describe(mod)}")
    p, (code,) = printed([mod], dialect_named(dialect or faithful_dialect(mod)), [{}])
    writer = WeightsWriter(Path(path)) if weights else None
    write_dump(path, [*preamble(p, code, True, standalone, writer), code, "\n"], writer)


def write_dump(
    path: PathLike,
    pieces: list[str],
    weights: WeightsWriter | None,
    check: Callable[[], None] = lambda: None,
) -> None:
    """The text goes last, after `check`. Until it is in place, the dump is still the old one."""
    with weights.installed() if weights else nullcontext(), replacing(path) as scratch:
        check()
        with scratch.open("wb") as file:
            file.writelines(piece.encode() for piece in pieces)
