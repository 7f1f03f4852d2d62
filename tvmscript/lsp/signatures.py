"""The parameters of the call that is being typed."""

from __future__ import annotations

from itertools import accumulate

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.lsp import descriptions
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.cursor import Cursor


def signature_help(analysis: Analysis, cursor: Cursor, offset: int) -> types.SignatureHelp | None:
    if (call := cursor.call) is None or cursor.place == "comment":
        return None
    value = next(iter(analysis.meanings(call.path, offset)), None)
    node = descriptions.definition_at(descriptions.binding_of(analysis, call.path, offset))
    if type(node) is syntax.FunctionDef and analysis.names.language_at(offset):
        listed, result = descriptions.written_signature(analysis, node)
        parameters = [(each.name, each.stars or "") for each in node.parameters or ()]
    elif (found := descriptions.parameters_of(value)) is not None:
        listed, result = list(map(str, found)), ""
        stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "="}
        parameters = [(each.name, stars.get(each.kind.name, "")) for each in found]
    else:
        return None
    opening, units = f"{'.'.join(call.path)}(", analysis.text.codec.client_num_units
    starts = accumulate((units(each) + len(", ") for each in listed), initial=units(opening))
    prose = descriptions.explanation(value)
    signature = types.SignatureInformation(
        f"{opening}{', '.join(listed)}){result}",
        descriptions.markup([], prose) if prose else None,
        [types.ParameterInformation((at, at + units(each))) for at, each in zip(starts, listed)],
        _active(parameters, call.keywords),
    )
    return types.SignatureHelp([signature], 0, signature.active_parameter)


def _active(parameters: list[tuple[str, str]], keywords: list[str]) -> int:
    """The parameter that takes the last argument. Past the end, it marks none."""
    for at, (name, stars) in enumerate(parameters):
        if keywords[-1]:
            if name == keywords[-1] or stars == "**":
                return at
        elif not any(keywords) and (stars == "*" or (not stars and at == len(keywords) - 1)):
            return at
    return len(parameters)
