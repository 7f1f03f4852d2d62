"""The inferred types, shown where an annotation would stand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lsprotocol import types

from tvmscript.grammar import syntax
from tvmscript.ir.buffer import Buffer
from tvmscript.ir.core import Expr, Type
from tvmscript.lsp.analysis import Analysis
from tvmscript.lsp.descriptions import markup, result_type, shortened
from tvmscript.lsp.names import Binding
from tvmscript.tools.type_format import short_type

_LONGEST = 60


def inlay_hints(analysis: Analysis, within: types.Range) -> list[types.InlayHint]:
    start, end = analysis.offset_at(within.start), analysis.offset_at(within.end)
    bindings = (each for named in analysis.names.bindings.values() for each in named)
    chosen = sorted((b for b in bindings if start <= b.start <= end), key=lambda b: b.start)
    return [hint for binding in chosen for hint in _hints(analysis, binding)]


def _hints(analysis: Analysis, binding: Binding) -> Iterator[types.InlayHint]:
    node = binding.statement
    if type(node) is syntax.Assign and not _states_its_type(node):
        values = [each for each in analysis.values(binding) if isinstance(each, Expr)]
        if found := [each.ty for each in values if each.ty and type(each) is not Buffer]:
            yield _hint(analysis.position(binding.start + len(binding.name)), ": ", found)
    elif type(node) is syntax.FunctionDef and binding.region.function is not node:
        result = None if node.returns else result_type(analysis, node)
        if result is not None:
            last = node.parameters[-1].end if node.parameters else binding.start
            yield _hint(analysis.position(analysis.code.index(")", last) + 1), " -> ", [result])


def _states_its_type(node: syntax.Assign) -> bool:
    """As `n = T.int64()` and `v = T.axis.spatial(...)` do."""
    values = syntax.items_of(node.value)
    return all(
        (type(each) is syntax.Phrase and each.text.endswith("()"))
        or "axis" in syntax.path_of(each)[1:-1]
        for each in values
    )


def _hint(position: types.Position, sign: str, found: Sequence[Type]) -> types.InlayHint:
    label = shortened(" | ".join(map(short_type, found)), _LONGEST)
    tooltip = markup(list(map(repr, found)))
    return types.InlayHint(position, sign + label, types.InlayHintKind.Type, tooltip=tooltip)
