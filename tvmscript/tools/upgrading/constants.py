"""The metadata block of a dump. No release reads the constants that the one before it wrote."""

from __future__ import annotations

from bisect import bisect

from tvmscript.grammar import syntax
from tvmscript.grammar.strings import unquote
from tvmscript.ir.core import StringImm
from tvmscript.ir.errors import IRError
from tvmscript.metadata.reading import Metadata
from tvmscript.metadata.writing import MetadataWriter
from tvmscript.parser.dating import version_in_metadata
from tvmscript.tools.upgrading.port import Port, string_of
from tvmscript.tools.upgrading.sites import Site


def port_constants(port: Port) -> None:
    blocks = [
        node
        for node, site in port.each(syntax.Assign)
        if syntax.name_of(node.target) == "metadata"
        and site.frame.path(node.value) == "tvm.ir.load_json"
    ]
    uses: list[list[Site]] = [[] for _ in blocks]
    starts = [block.start for block in blocks]
    for node, site in port.each(syntax.Subscript):
        table = node.value.value if type(node.value) is syntax.Subscript else None
        if syntax.name_of(table) == "metadata" and (position := bisect(starts, node.start)):
            uses[position - 1].append(site)  # Each dump of a log has its own.
    for block, its_uses in zip(blocks, uses):
        found = version_in_metadata(port.patch.text, block)
        if found and not found[1].startswith(f"0.{port.target}."):
            try:
                _rewrite(port, block, its_uses)
            except IRError as error:
                port.leave(block.target, f"the constants cannot be rewritten: {error.message}")


def _rewrite(port: Port, block: syntax.Assign, uses: list[Site]) -> None:
    text = next(iter(getattr(block.value, "arguments", None) or ()), None)
    if type(text) is not syntax.Text:
        raise IRError("bad-metadata", "they are not written out")
    old, new = (
        Metadata("".join(unquote(piece)[1] for piece in text.pieces)),
        MetadataWriter(port.target),
    )
    spellings = []
    for node, _, frame in uses:
        assert type(node) is syntax.Subscript and type(node.value) is syntax.Subscript
        entry = old[string_of(node.value.key) or ""][getattr(node.key, "value", -1)]
        if isinstance(entry, StringImm):
            spellings.append(
                f"R.str({entry.value!r})" if frame.language == "R" else repr(entry.value)
            )
        else:
            spellings.append(repr(entry) if isinstance(entry, str) else new.reference(entry))
    statement = "".join(new.statement())
    port.patch.rewrite(text, statement[statement.index('"""') : statement.rindex(")")])
    for use, spelling in zip(uses, spellings):
        port.patch.rewrite(use.node, spelling)
