"""The function behind each command. Each loads on first use, so a command pays only for its own."""

from typing import TYPE_CHECKING

from tvmscript.aliases import late_attributes

if TYPE_CHECKING:
    from tvmscript.dumps import convert
    from tvmscript.tools.array_files import array_format, read_arrays, write_arrays
    from tvmscript.tools.checking import check, examine
    from tvmscript.tools.documents import Document, write_text
    from tvmscript.tools.entry_point import Entry, abridged
    from tvmscript.tools.formatting import format_document
    from tvmscript.tools.functions import with_sizes
    from tvmscript.tools.graph_svg import svg
    from tvmscript.tools.graphs import dot, graph
    from tvmscript.tools.module_info import info
    from tvmscript.tools.precision import distance, quantize, quantize_entry
    from tvmscript.tools.reducer import CommandTest, reduce
    from tvmscript.tools.refusals import examine_for
    from tvmscript.tools.round_trips import roundtrip
    from tvmscript.tools.running import RunError, compile_library, profile, run, trace
    from tvmscript.tools.stages import lower
    from tvmscript.tools.structural_diff import diff, paired
    from tvmscript.tools.upgrading import upgrade
    from tvmscript.tools.value_statistics import summary

__all__ = [
    "CommandTest", "Document", "Entry", "RunError", "abridged", "array_format", "check",
    "examine", "examine_for",
    "compile_library", "convert", "diff", "dot", "format_document", "graph", "info", "lower",
    "paired", "profile", "read_arrays", "reduce", "roundtrip", "run", "summary", "svg", "trace",
    "upgrade", "with_sizes", "write_arrays", "write_text",
    "distance", "quantize", "quantize_entry",
]  # fmt: skip

__getattr__ = late_attributes(
    __name__,
    {
        "dumps": "convert",
        "tools.array_files": "array_format read_arrays write_arrays",
        "tools.checking": "check examine",
        "tools.structural_diff": "diff paired",
        "tools.documents": "Document write_text",
        "tools.graph_svg": "svg",
        "tools.entry_point": "Entry abridged",
        "tools.formatting": "format_document",
        "tools.functions": "with_sizes",
        "tools.graphs": "dot graph",
        "tools.precision": "distance quantize quantize_entry",
        "tools.reducer": "CommandTest reduce",
        "tools.refusals": "examine_for",
        "tools.round_trips": "roundtrip",
        "tools.running": "RunError compile_library profile run trace",
        "tools.stages": "lower",
        "tools.module_info": "info",
        "tools.upgrading": "upgrade",
        "tools.value_statistics": "summary",
    },
)
