"""Going to where a name is bound, or to the declaration of one of TVMScript's own."""

from __future__ import annotations

import inspect
from pathlib import Path

from lsprotocol import types

from tvmscript.ir.core import Expr
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.descriptions import binding_of
from tvmscript.lsp.hover import name_at


def definition(analysis: Analysis, uri: str, position: types.Position) -> types.Location | None:
    if (found := name_at(analysis, position)) is None:
        return None
    path, offset, _ = found
    values = analysis.meanings(path, offset)
    if binding := binding_of(analysis, path, offset):
        if not (values or binding.region.language or analysis.names.language_at(offset)):
            return None  # Plain Python is for its own server.
        return types.Location(uri, analysis.range(binding.start, binding.start + len(binding.name)))
    if not values or isinstance(values[0], Expr):
        return None
    function = getattr(values[0], "rule", values[0])
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    if code is None:
        return None
    start = types.Position(code.co_firstlineno - 1, 0)
    return types.Location(Path(code.co_filename).resolve().as_uri(), types.Range(start, start))
